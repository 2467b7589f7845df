"""From manifests to the server."""
