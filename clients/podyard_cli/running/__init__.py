"""From `podyard run`'s flags to a pod or a job, and its output back."""
