"""Alembic migrations of the Podyard database."""
