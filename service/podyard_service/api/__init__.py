"""The gRPC surface: authentication, admission and the servicers."""
