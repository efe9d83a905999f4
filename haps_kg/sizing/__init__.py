"""Answers to the question of what to ask for."""
