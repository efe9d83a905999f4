"""Indicators that follow from a job's others, and from the facts of its site."""
