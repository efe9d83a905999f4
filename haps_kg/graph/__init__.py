"""The knowledge graph: its definitions, checks and store. Only this package imports the RDF libraries."""
