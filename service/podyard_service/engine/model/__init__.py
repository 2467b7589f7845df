"""What the engine knows of one pod, node, job or other object."""
