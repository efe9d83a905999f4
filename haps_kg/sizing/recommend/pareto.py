"""The candidates that no other beats on time, cost and energy at once."""

import numpy as np
import pandas as pd

# Closer than this is within any model's error, so such candidates are not listed apart.
_SAME, _SAME_IF_BORROWED = 1.03, 1.25
MOST_ROWS = 30  # a longer Pareto front is listed in wider steps


def aim(candidates: pd.DataFrame, minimise: str) -> "pd.Series[float]":
    return candidates.energy * candidates.time if minimise == "edp" else candidates[minimise]


def meters(candidates: pd.DataFrame) -> "pd.Series[str]":
    """Energies compare only where this is equal. Two sites' unknown scopes need not be alike."""
    return candidates.scope.mask(candidates.scope == "unknown", "unknown at " + candidates.site)


def front(candidates: pd.DataFrame, minimise: str, most: int = MOST_ROWS) -> list[int]:
    """Best first, and borrowed ones last. A candidate is beaten only by one that is at least as well founded."""
    keys = candidates.assign(borrowed=candidates.doubt >= 2, aim=aim(candidates, minimise))
    ordered = keys.sort_values(["borrowed", "aim", "doubt", "cost", "time", "energy"])
    time, cost, energy, doubt = ordered[["time", "cost", "energy", "doubt"]].to_numpy(float).T
    meter, same = pd.factorize(meters(ordered))[0], _SAME
    while True:
        left, kept = np.ones(len(ordered), bool), list[int]()
        while left.any() and len(kept) < most:
            kept.append(best := int(left.argmax()))
            slack = np.where((doubt >= 2) & (doubt[best] < 2), max(same, _SAME_IF_BORROWED), same)
            on_energy = np.isnan(energy) | ((meter == meter[best]) & (energy[best] <= slack * energy))
            left &= ~((time[best] <= slack * time) & (cost[best] <= slack * cost) & on_energy & (doubt[best] <= doubt))
            left[best] = False
        if not left.any() or same > 10:
            return [int(index) for index in ordered.index[kept]]
        same **= 1.5
