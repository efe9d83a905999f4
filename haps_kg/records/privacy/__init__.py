"""Pseudonyms, and forgetting a user."""
