"""Pods, nodes and other objects coming, changing and going."""
