"""Results put into words and pictures."""
