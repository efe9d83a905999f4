"""Choosing a site and an allocation for a run."""
