"""The gRPC contract: modules generated from proto/podyard/v1 by `make stubs`."""
