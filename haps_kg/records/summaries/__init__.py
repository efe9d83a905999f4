"""Monthly summaries in the graph, from which research questions are answered without reading every job."""
