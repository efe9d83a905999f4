"""A monthly summary is declared by a comment before a SELECT of a research question. All else follows from it."""
