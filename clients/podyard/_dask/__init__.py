"""The parts of `podyard.dask`."""
