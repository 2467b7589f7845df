"""The engine's records: what it knows of one pod, node, job, queue or other object."""
