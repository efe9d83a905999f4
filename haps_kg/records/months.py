"""The records by the month that their jobs ended in, so that a question about one month reads only that."""

import numpy as np

from haps_kg.records.selection import Scan, Selection
from haps_kg.slurm.states import UNFINISHED
from haps_kg.store.snapshot import Snapshot

# In place of a month: the jobs with no end on record, and those of an array or an id that spans months.
ANY = "any"


def of(seconds: np.ndarray) -> np.ndarray:
    return seconds.astype("datetime64[s]").astype("datetime64[M]")


def index(snapshot: Snapshot) -> tuple[dict[str, Selection], tuple[float, float] | None]:
    """By names such as 2026-03, oldest first; with the first and the last end on record."""
    scan = Scan(snapshot, "ended", "state")
    ended, is_open, families = scan.records.ended.to_numpy(), scan.records.state.isin(UNFINISHED), scan.families
    is_dated, numbers = ~np.isnan(ended), of(np.nan_to_num(ended)).astype(float)
    # A record of an unfinished job says nothing of its end; any other with no end leaves its month open.
    first, last = np.full(len(families), np.inf), np.full(len(families), -np.inf)
    np.minimum.at(first, families, np.where(is_dated, numbers, np.where(is_open, np.inf, -np.inf)))
    np.maximum.at(last, families, np.where(is_dated, numbers, np.where(is_open, -np.inf, np.inf)))
    own = np.where(first == last, first, np.inf)[families]
    found = {
        ANY if number == np.inf else str(np.datetime64(int(number), "M")): scan.rows(own == number)
        for number in np.unique(own).tolist()
    }
    return found, (float(ended[is_dated].min()), float(ended[is_dated].max())) if is_dated.any() else None
