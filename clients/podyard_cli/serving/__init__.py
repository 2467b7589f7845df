"""Runs a server or an agent in the foreground, with its log and its files in PODYARD_HOME."""
