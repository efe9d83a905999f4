"""What SLURM's backfill scheduler does with --time-min."""

from enum import StrEnum


class Backfill(StrEnum):
    """The time limit of a job that the backfill scheduler starts. A site's version and settings decide it."""

    MINIMUM = "minimum"  # exactly its --time-min, however long the gap is
    GAP = "gap"  # as much of its --time as the gap holds
    SOFT = "soft"  # its whole --time; only the scheduler's plan uses --time-min
