"""Limits for the processes of a pipeline, and the configs that set them."""
