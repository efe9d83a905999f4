"""Snapshots, transactions, locks and the cache. It knows no model or planner."""
