"""Executions in the forms that other programs read."""
