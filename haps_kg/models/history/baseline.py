"""The baseline: a job will use about what the most similar jobs used. It needs no training."""

import numpy as np

from haps_kg.models.history.description import Description
from haps_kg.models.history.inputs import median
from haps_kg.models.targets import Floats

# Before similar jobs show their own spread, it is taken to be this, in natural logarithms, on the weight of two jobs.
_PRIOR_SPREAD = 0.5
_FADING = 0.95


def chances(description: Description, amounts: Floats) -> Floats:
    """For each amount, the chance of using more: the similar jobs' own shares, smoothed, with a tail for the unseen."""
    values, new = description.closest, description.kinds_known[:, None] > 0
    values = np.where(new, description.other_kinds, values) if new.any() else values
    logs = np.log(values).astype(np.float32)
    known = ~np.isnan(logs)
    count = known.sum(axis=1)
    weights = (known * _FADING ** np.arange(logs.shape[1])).astype(np.float32)
    spread = np.nan_to_num(median(np.abs(logs - median(logs)[:, None])))
    spread = (count * spread + 2 * _PRIOR_SPREAD) / (count + 2)
    width = (0.4 * spread * np.maximum(count, 1) ** -0.2).astype(np.float32)
    wanted = np.log(amounts).astype(np.float32)
    gaps = (np.nan_to_num(logs)[:, None, :] - wanted[:, :, None]) / (2 * width[:, None, None])
    seen = ((1 + np.tanh(gaps)) / 2 @ weights[:, :, None])[:, :, 0] / np.maximum(weights.sum(axis=1), 1)[:, None]
    # The next of n + 1 similar jobs is the largest with chance 1 / (n + 1); by how much, only their spread can hint.
    beyond = np.exp(-np.maximum(wanted - np.fmax.reduce(logs, axis=1)[:, None], 0) / (2 * spread[:, None]))
    novel = 1 / (count[:, None] + 1)
    return (1 - novel) * seen + novel * np.nan_to_num(beyond, nan=1)  # type: ignore[no-any-return]
