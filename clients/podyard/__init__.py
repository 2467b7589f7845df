"""The Python SDK for Podyard."""
