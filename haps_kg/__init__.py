"""What to ask SLURM for, and where a job can run. These names are the whole public interface."""

from haps_kg.api import KnowledgeGraph
from haps_kg.errors import HapsError, NoAnswer
from haps_kg.results import Table

__all__ = ["HapsError", "KnowledgeGraph", "NoAnswer", "Table"]
