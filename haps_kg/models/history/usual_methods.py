"""The usual ways to predict, for a backtest to be read against."""

import numpy as np

from haps_kg.models.history import ponder
from haps_kg.models.history.found import find
from haps_kg.models.history.inputs import median
from haps_kg.models.history.similar import DEPTH, OWN, SAME_REQUEST, SimilarJobs
from haps_kg.models.history.timelines import taken
from haps_kg.models.targets import MEMORY, WAIT, Floats, Ints
from haps_kg.sources import input_size

# For each job: an estimate, the bottom of a range, and a limit or the top of the range.
Guess = tuple[Floats, Floats, Floats]
_CHUNK = 10_000


def guesses(among: SimilarJobs, rows: Ints) -> dict[str, Guess]:
    parts = [_of(among, some) for some in np.split(rows, range(_CHUNK, len(rows), _CHUNK))]
    joined = {name: np.hstack([part[name] for part in parts]) for name in parts[0]}
    if among.target.asked and among.jobs[among.target.asked].take(rows).isna().all():
        del joined["request"]
    return {name: (estimate, low, limit) for name, (estimate, low, limit) in joined.items()}


def _percentile(values: Floats, share: float) -> Floats:
    """Of each row's known values; the nearest of them."""
    last = np.maximum((~np.isnan(values)).sum(axis=1) - 1, 0)
    return np.asarray(np.sort(values, axis=1)[np.arange(len(values)), np.round(share * last).astype(int)])


def _of(among: SimilarJobs, rows: Ints) -> dict[str, Guess]:
    found, none = find(among, among.columns.take(rows)), np.full(len(rows), np.nan)
    if among.target is WAIT:
        waits = found.levels[-2].values
        return {"partition's median": (median(waits), _percentile(waits, 0.1), _percentile(waits, 0.9))}
    asked, similar = found.asked, found.levels[SAME_REQUEST].values[:, :DEPTH]
    two, peaks = median(found.levels[OWN].values[:, :2]), taken(among.outcomes.value, found.relatives)
    methods = {"request": (asked, asked)} if among.target.asked else {}
    methods |= {
        "last 2": (two, 2 * two),
        "similar jobs": (median(similar[:, :5]), 1.2 * np.fmax.reduce(similar, axis=1)),
    }
    if among.target.limit:
        methods["95th percentile"] = median(peaks), _percentile(peaks, 0.95)
    if among.target is MEMORY:
        sizes = found.past(input_size.COLUMN, found.relatives)
        methods["Ponder"] = ponder.sized(found.questions[input_size.COLUMN], sizes, peaks)
    return {
        name: (np.fmin(estimate, asked), none, np.fmin(limit, asked)) for name, (estimate, limit) in methods.items()
    }
