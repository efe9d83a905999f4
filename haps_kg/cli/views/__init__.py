"""How each result is laid out for a person. JSON and CSV always give every column as it is."""
