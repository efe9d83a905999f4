"""Time limits for an array's pending tasks, from those that have started."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from haps_kg.models.scoring import fewest_jobs
from haps_kg.quantities import counted, round_time, show_duration

_MARGIN = 1.3
_HORIZON = 2  # times the span of the indices that have run
_WORTH_IT = 0.8
# Tasks that end almost at once may have had nothing to do, and the last of a limit saves too little to bet on that.
_LEAST_SHARE = 0.05
_STEP = 1.2  # between limits, so that few updates are needed


@dataclass(frozen=True)
class Task:
    index: int
    started: float
    elapsed_s: float
    state: str


@dataclass(frozen=True)
class Lowering:
    limits: dict[int, int]  # by index; only those worth lowering
    reason: str


def _growth(indices: np.ndarray, times: np.ndarray, ahead: np.ndarray) -> np.ndarray:
    """By how much time may have grown so many indices on. A trend too slight to be seen yet is allowed for."""
    spread = indices - indices.mean()
    slope = spread @ np.log(times) / (spread @ spread)
    misses = np.log(times) - np.log(times).mean() - slope * spread
    error = math.sqrt(misses @ misses / max(len(times) - 2, 1) / (spread @ spread))
    # What has been seen compounds; what only might be there adds up.
    seen, possible = max(slope, 0), max(2 * error + min(slope, 0), 0)
    return np.asarray(np.exp(np.minimum(seen * ahead, 50)) * (1 + possible * ahead))


def advise(tasks: Sequence[Task], pending: dict[int, int], asked_s: float, risk: float) -> Lowering:
    """`pending` has each waiting task's limit now, and `asked_s` is the limit that the array was submitted with."""
    if any(task.state == "TIMEOUT" for task in tasks):
        return Lowering({}, "a task ran out of time")
    # The first tasks to finish are the shortest. Only those that began before every task still running are a
    # fair sample; the others show no more than how long a task can be.
    cut = min((task.started for task in tasks if task.state == "RUNNING"), default=math.inf)
    fair = [task for task in tasks if task.state == "COMPLETED" and task.started < cut]
    if len(fair) < (fewest := max(fewest_jobs(risk), 3)):
        return Lowering(
            {},
            f"a risk of {risk * 100:g}% takes {fewest} completed tasks that began before every running one, "
            f"and there {'is' if len(fair) == 1 else 'are'} {len(fair)}",
        )
    indices, times = np.array([(task.index, max(task.elapsed_s, 1)) for task in fair], float).T
    longest = max(times.max(), *(task.elapsed_s for task in tasks))
    waiting = np.array(sorted(pending))
    ahead, behind = np.maximum(waiting - indices.max(), 0), np.maximum(indices.min() - waiting, 0)
    # A wide spread so far means a long tail still unseen.
    needs = _MARGIN * longest * math.sqrt(longest / np.median(times))
    needs *= _growth(indices, times, ahead) * _growth(-indices, times, behind)
    needs = np.maximum(needs, _LEAST_SHARE * asked_s)
    near = ahead + behind <= _HORIZON * (np.ptp(indices) + 1)
    # Lowering is final, so a few tasks must not decide for a great many, of which the running ones have proved
    # nothing yet. The lowest indices start first.
    near &= near.cumsum() <= len(fair) - sum(task.state == "RUNNING" for task in tasks)
    limits = {
        int(index): round_time(60 * _STEP ** math.ceil(math.log(max(need / 60, 1), _STEP)))
        for index, need in zip(waiting[near], needs[near], strict=True)
    }
    worth = {index: limit for index, limit in limits.items() if limit <= _WORTH_IT * pending[index]}
    far = f"; {counted((~near).sum(), 'task')} too far from them to judge yet" if not near.all() else ""
    return Lowering(
        worth, f"{counted(len(fair), 'task')} took {show_duration(times.min())} to {show_duration(times.max())}{far}"
    )
