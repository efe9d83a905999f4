"""Whether a job fits a place, and the findings that say so."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum


class Verdict(StrEnum):
    FITS = "fits"
    UNSURE = "unsure"
    NO = "no"

    @property
    def rank(self) -> int:
        """0 is the best."""
        return _RANKS[self]


_RANKS = {verdict: rank for rank, verdict in enumerate(Verdict)}
FITS, UNSURE, NO = Verdict


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    return max(verdicts, key=_RANKS.__getitem__, default=FITS)


@dataclass(frozen=True)
class Finding:
    verdict: Verdict  # FITS for a mere remark
    reason: str
    measure: str | None = None
    need: float | None = None
    limit: float | None = None  # as much as surely fits
    holder: str | None = None
