"""What SLURM's backfill scheduler does with --time-min."""

from enum import StrEnum


class Backfill(StrEnum):
    """The time limit of a job that the backfill scheduler starts. A site's version and settings decide it."""

    MINIMUM = "minimum"  # exactly its --time-min, however long the gap is
    GAP = "gap"  # as much of its --time as the gap holds
    SOFT = "soft"  # its whole --time; only the scheduler's plan uses --time-min

    @property
    def meaning(self) -> str:
        return {
            Backfill.MINIMUM: "No --time-min is advised here, since a backfilled job may get no more than that.",
            Backfill.GAP: "A job that starts in a gap gets as long as the gap, and at least its --time-min.",
            Backfill.SOFT: "The scheduler plans with --time-min, and the job still gets its whole --time.",
        }[self]

    def honours(self, meant_for: str | None) -> bool:
        """Whether a --time-min that was chosen for that kind of site is as safe here as it was meant to be."""
        return self is Backfill.SOFT or (self is Backfill.GAP and meant_for == Backfill.GAP)
