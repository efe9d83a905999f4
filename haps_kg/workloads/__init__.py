"""Characterising workloads from Roofline telemetry."""
