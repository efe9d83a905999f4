"""Readers, one a format, from bytes to tables of text. They know no RDF."""
