"""The usual ways to predict, for a backtest to be read against."""

import numpy as np

from haps_kg.learning import features, scoring
from haps_kg.learning.recall import DEPTH, Ints, Recall
from haps_kg.learning.targets import WAIT, Floats

# For each job: an estimate, the bottom of a range, and a limit or the top of the range.
Guess = tuple[Floats, Floats, Floats]


def baselines(recall: Recall, rows: Ints) -> dict[str, Guess]:
    parts = [_of(recall, rows[first : first + 10_000]) for first in range(0, len(rows), 10_000)]
    return {name: tuple(np.concatenate([part[name][i] for part in parts]) for i in range(3)) for name in parts[0]}  # type: ignore[misc]


def _of(recall: Recall, rows: Ints) -> dict[str, Guess]:
    levels = recall.describe(recall.jobs.iloc[rows]).levels
    if recall.target is WAIT:
        waits = np.sort(levels[-2].values, axis=1)
        last = np.maximum((~np.isnan(waits)).sum(axis=1) - 1, 0)
        low, high = (waits[np.arange(len(rows)), np.round(share * last).astype(int)] for share in (0.1, 0.9))
        return {"partition's median": (features.median(waits), low, high)}
    asked, like = scoring.requests(recall, rows), levels[1].values[:, :DEPTH]
    two, none = features.median(levels[-2].values[:, :2]), np.full(len(rows), np.nan)
    guesses = {
        "last 2": (two, 2 * two),
        "like jobs": (features.median(like[:, :5]), 1.2 * np.fmax.reduce(like, axis=1)),
    }
    capped = {
        name: (np.fmin(estimate, asked), none, np.fmin(limit, asked)) for name, (estimate, limit) in guesses.items()
    }
    return ({} if np.isnan(asked).all() else {"request": (asked, none, asked)}) | capped
