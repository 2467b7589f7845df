"""Filling a new engine: from the database, or from a dump of a cluster."""
