"""Terms, the vocabulary, SPARQL, SHACL and the reasoner. It knows no store."""
