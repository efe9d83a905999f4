"""The pipeline from a source to a transaction, and the converters of its cells."""
