"""Checks of what callers send, before the engine sees it."""
