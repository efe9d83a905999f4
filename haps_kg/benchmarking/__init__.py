"""Continuous benchmarking: running benchmarks, their maturity, and lasting changes."""
