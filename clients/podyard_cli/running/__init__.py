"""The steps of `podyard run`: read its flags, submit a pod or a job, and show its output."""
