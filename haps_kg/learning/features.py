"""The classifier's inputs: one row for each pair of a job and a candidate amount, with amounts relative to it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from haps_kg.learning.recall import DEPTH, Description, Likes
from haps_kg.learning.targets import Floats, Target

# Raised whenever the inputs change, so that an older model is not given inputs that it cannot read.
VERSION = 1

Matrix = NDArray[np.float32]

_GRID = np.linspace(0, 1, 18, endpoint=False)
_NEAR_REQUEST = np.array([0.5, 0.65, 0.8, 0.9, 0.96, 0.995])
_FADING = (0.85 ** np.arange(DEPTH)).astype(np.float32)


def median(values: Floats | Matrix) -> Floats:
    """Of each row's known values; many times faster than numpy's own."""
    ordered, count = np.sort(values, axis=1), np.maximum((~np.isnan(values)).sum(axis=1), 1)
    rows = np.arange(len(values))
    return (ordered[rows, (count - 1) // 2] + ordered[rows, count // 2]) / 2  # type: ignore[no-any-return]


def closest(description: Description, levels: int | None = None) -> Floats:
    """The values of each question's closest level that has any, among the first `levels`."""
    values = description.levels[0].values.copy()
    for level in description.levels[1:levels]:
        empty = np.isnan(values[:, 0])
        values[empty, : level.values.shape[1]] = level.values[empty]
    return values


def candidates(description: Description, lowest: float, highest: float) -> Floats:
    """Ascending amounts up to the request: spread over the whole range, and close together where like jobs ended."""
    like, own = closest(description)[:, :DEPTH], description.levels[-2].values
    most = np.fmax.reduce(like, axis=1)
    top = np.where(np.isnan(description.asked), np.fmax(highest, 4 * most), description.asked)
    bottom = np.minimum(lowest, top / 4)
    anchors = [
        (like[:, 0], (0.8, 0.96, 1.04, 1.2)),
        (like[:, 1], (0.96, 1.04)),
        (median(like[:, :5]), (0.7, 0.9, 0.98, 1.02, 1.1, 1.4)),
        (most, (1.02, 1.1, 1.25, 1.5, 2, 3)),
        (np.fmin.reduce(like, axis=1), (0.9,)),
        (median(like), (1,)),
        (own[:, 0], (0.9, 1.1)),
    ]
    near = np.hstack([value[:, None] * factors for value, factors in anchors])
    # An anchor that is missing or out of range makes the grid finer instead.
    filler = bottom[:, None] * (top / bottom)[:, None] ** ((np.arange(near.shape[1]) + 0.5) / near.shape[1])
    near = np.where((near < top[:, None]) & (near > 0), near, filler)
    grid = bottom[:, None] * (top / bottom)[:, None] ** _GRID
    return np.sort(np.hstack([grid, top[:, None] * _NEAR_REQUEST, near]), axis=1)


def _count_above(values: Floats | Matrix, amounts: Matrix) -> Matrix:
    counts = np.zeros(amounts.shape, np.uint8)
    for column in values.astype(np.float32).T:
        counts += column[:, None] > amounts
    return counts.astype(np.float32)


def _level(likes: Likes, amounts: Matrix, clocked: bool) -> tuple[list[Any], list[Any], list[Any]]:
    """Amounts to set against the candidate, plain facts, and the shares of like jobs that went past the candidate."""
    values = likes.values[:, :DEPTH].astype(np.float32)
    most, least = np.fmax.reduce(values[:, :5], axis=1), np.fmin.reduce(values[:, :5], axis=1)
    relative = [
        values[:, 0], values[:, 1], likes.latest, median(likes.values[:, :5]), most, np.fmax.reduce(values, axis=1),
        np.fmin.reduce(values, axis=1), likes.bound,
    ]  # fmt: skip
    plain = [
        np.minimum(likes.count, 200), likes.age, likes.at_limit / likes.ended, likes.bound_age / likes.age,
        likes.unresolved, likes.gap, most / least,
    ]  # fmt: skip
    above, known = values[:, None, :] > amounts[:, :, None], ~np.isnan(values)
    shares = [above @ _FADING / (known @ _FADING)[:, None], _count_above(values, amounts) / known.sum(axis=1)[:, None]]
    if clocked:
        # Counting only jobs begun at least that long ago keeps the short ones, which end first, from misleading.
        passed = _count_above(np.fmin(likes.reached, likes.watched), amounts)
        shares.append(passed / _count_above(likes.watched, amounts))
        relative.append(likes.longest_running)
    return relative, plain, shares


def pairs(description: Description, amounts: Floats, target: Target) -> tuple[Matrix, list[int]]:
    """The inputs, a row for each job and amount; and for each column, the level that it is about, or -1."""
    jobs, amounts32 = description.questions, amounts.astype(np.float32)
    facts = [
        jobs[name].to_numpy(float)
        for name in ("time_limit_s", "memory_limit_bytes", "cpus", "nodes", "gpus", "memory_cap")
    ]
    facts += [jobs.array_task_id.notna().to_numpy(float), np.full(len(jobs), float("name" in description.hidden))]
    rescaled, like = description.rescaled, closest(description)
    with np.errstate(all="ignore"):
        groups: list[tuple[int, tuple[list[Any], list[Any], list[Any]]]] = [
            (-1, ([description.asked, np.ones(len(jobs)), jobs[target.cap or "time_cap"].to_numpy(float)], facts, [])),
            *enumerate(_level(likes, amounts32, target.name in ("time", "wait")) for likes in description.levels),
        ]
        for level, values, more in (
            (len(description.levels) - 2, rescaled, [rescaled[:, 0], median(rescaled[:, :5])]),
            (0, like, [median(like)]),
        ):
            share = _count_above(values, amounts32) / (~np.isnan(values)).sum(axis=1)[:, None]
            groups.append((level, ([*more, np.fmax.reduce(values, axis=1)], [], [share])))
    relative, plain, shares = ([column for _, kinds in groups for column in kinds[kind]] for kind in range(3))
    matrix = np.empty((len(relative) + len(plain) + len(shares), *amounts.shape), np.float32)
    logs = np.log(np.maximum(np.array(relative, np.float32), np.float32(1e-3)))
    np.subtract(logs[:, :, None], np.log(amounts32), out=matrix[: len(relative)])
    matrix[len(relative) : len(relative) + len(plain)] = np.array(plain, np.float32)[:, :, None]
    matrix[len(relative) + len(plain) :] = shares
    levels = [level for kind in range(3) for level, kinds in groups for _ in kinds[kind]]
    return matrix.reshape(len(matrix), amounts.size).T, levels
