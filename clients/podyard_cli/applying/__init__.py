"""The steps of `podyard apply`: read manifests, compare them with the server, and send them."""
