"""The graph in a SPARQL 1.1 server. The records, from which it is made, stay in the store's folder."""
