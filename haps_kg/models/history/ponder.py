"""Ponder's way of sizing a task's memory (Lehmann et al. 2024), for comparison in backtests."""

import numpy as np

from haps_kg.models.targets import Floats
from haps_kg.quantities import MIB

_FEWEST, _LEAST_CORRELATION, _LEAST_OFFSET = 5, 0.3, 128 * MIB
_OVERSHOOT_WEIGHT = 0.1  # in the line's loss, against 1 for a prediction that is too low


def _spread(a: Floats, b: Floats, weights: Floats) -> tuple[Floats, Floats, Floats]:
    """Each row's weighted means, and their covariance."""
    total = weights.sum(axis=1, keepdims=True)
    mean_a, mean_b = ((weights * values).sum(axis=1, keepdims=True) / total for values in (a, b))
    return mean_a, mean_b, (weights * (a - mean_a) * (b - mean_b)).sum(axis=1, keepdims=True) / total


def sized(size: Floats, sizes: Floats, peaks: Floats) -> tuple[Floats, Floats]:
    """An estimate and a limit for each task, from a row of earlier tasks' sizes and peaks. NaN keeps the request."""
    known = ~np.isnan(sizes + peaks) * 1.0
    x, y, count = np.nan_to_num(sizes), np.nan_to_num(peaks), known.sum(axis=1)
    least, most, largest = np.fmin.reduce(peaks, axis=1), np.fmax.reduce(peaks, axis=1), np.fmax.reduce(sizes, axis=1)
    with np.errstate(all="ignore"):
        correlation = _spread(x, y, known)[2] / np.sqrt(_spread(x, x, known)[2] * _spread(y, y, known)[2])
        weights = known
        for _ in range(8):
            mean_x, mean_y, covariance = _spread(x, y, weights)
            slope = covariance / _spread(x, x, weights)[2]
            misses = y - mean_y - slope * (x - mean_x)
            weights = known * np.where(misses > 0, 1, _OVERSHOOT_WEIGHT)
        line = np.maximum((mean_y + slope * (size[:, None] - mean_x))[:, 0], least)
        line = np.where(size < largest, np.minimum(line, most), np.maximum(line, most))
        apart = np.abs(x - size[:, None]) * known
        near = known * (1 - apart / apart.max(axis=1, keepdims=True) + np.maximum(1 - count[:, None] / 10, 0) / 100)
        unbiased = 1 - (near**2).sum(axis=1) / near.sum(axis=1) ** 2
        offset = np.fmax(2 * np.sqrt(_spread(misses, misses, near)[2][:, 0] / unbiased), _LEAST_OFFSET)
    linear = (count >= _FEWEST) & (correlation[:, 0] > _LEAST_CORRELATION) & ~np.isnan(line)
    flat = np.where(((~np.isnan(peaks)).sum(axis=1) >= _FEWEST) | (size < largest), most, np.nan)
    return np.where(linear, line, flat), np.where(linear, line + offset, flat + _LEAST_OFFSET)
