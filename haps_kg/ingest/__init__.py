"""Map, validate, merge and commit records."""
