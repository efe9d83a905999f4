"""How answers did against what jobs then used."""

import numpy as np

from haps_kg.learning.recall import Ints, Recall
from haps_kg.learning.targets import MEMORY, Flags, Floats

Figures = dict[str, float | None]


def closeness(estimate: Floats, used: Floats) -> Floats:
    """The smaller over the larger: 1 is exact, and 0.5 is out by a factor of two either way. No answer scores 0."""
    return np.nan_to_num(np.minimum(estimate, used) / np.maximum(estimate, used))


def kills(limit: Floats, asked: Floats, used: Floats, at_limit: Flags) -> Flags:
    """Whether a lowered limit would have killed the job. Any lowering kills one that died at its own."""
    return ~(limit >= asked) & ((limit < used) | (at_limit & (limit < asked)))


def work(recall: Recall, rows: Ints) -> Floats:
    """CPU-seconds."""
    jobs = recall.jobs
    return np.nan_to_num(jobs.cpus.to_numpy(float)[rows], nan=1) * np.nan_to_num(jobs.runtime_s.to_numpy(float)[rows])  # type: ignore[no-any-return]


def requests(recall: Recall, rows: Ints) -> Floats:
    column = recall.target.asked
    return recall.jobs[column].to_numpy(float)[rows] if column else np.full(len(rows), np.nan)


def score(recall: Recall, rows: Ints, estimate: Floats, limit: Floats | None = None) -> Figures:
    """Over those of the rows that ran their course. A job with no answer keeps its request."""
    judged = recall.outcomes.settled[rows]
    rows = rows[judged]
    used, asked = recall.outcomes.value[rows], requests(recall, rows)
    figures: Figures = {"jobs": len(rows), "accuracy": None, "killed": None, "killed_work": None, "saved": None}
    if not len(rows):
        return figures
    figures["accuracy"] = float(closeness(np.where(np.isnan(estimate[judged]), asked, estimate[judged]), used).mean())
    if limit is None or np.isnan(limit := np.fmin(limit[judged], asked)).all():
        return figures
    killed, spent = kills(limit, asked, used, recall.outcomes.at_limit[rows]), work(recall, rows)
    figures["killed"] = float(killed.mean())
    figures["killed_work"] = float((spent * killed).sum() / spent.sum()) if spent.any() else None
    # A killed job is charged its whole attempt, and then a rerun at its first request.
    spare = np.maximum(asked - used, 0)
    waste = np.where(killed, limit + spare, np.maximum(limit - used, 0)) + 0 * asked
    held = np.nan_to_num(recall.jobs["runtime_s" if recall.target is MEMORY else "cpus"].to_numpy(float)[rows], nan=1)
    if total := np.nansum(held * spare):
        figures["saved"] = float(1 - np.nansum(held * waste) / total)
    return figures
