"""A server or an agent in the foreground."""
