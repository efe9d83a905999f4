"""From the rows of each format to records."""
