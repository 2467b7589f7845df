"""Podyard alone, at ten times the size that Kubernetes supports."""
