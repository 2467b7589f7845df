"""Podyard and other schedulers on the same workloads, side by side: `python -m benchmarks`."""
