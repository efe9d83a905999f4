"""Placing a workflow across sites, and choosing the runs that teach most."""
