"""Tracked jobs that wait to be collected, and what it takes to submit one again."""
