"""Site descriptions, and whether a job fits them."""
