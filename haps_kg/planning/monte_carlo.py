"""What a plan may come to, by drawing run times and waits many times over."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from haps_kg.models.targets import Floats
from haps_kg.planning.problem import Schedule

DRAWS = 4000
_SHARED = 0.5  # of a model's variance, that which errs the same way for every task of its application at a site


@dataclass(frozen=True)
class Draws:
    """A row for each task, and a column for each draw."""

    starts: Floats
    ends: Floats
    core_hours: Floats


def replayed(plan: Schedule, waits: Floats, runtimes: Floats) -> Floats:
    """Each task's end, where it waits for its inputs and for the tasks whose nodes it takes. `plan` is traced."""
    ends = np.zeros_like(runtimes)
    for task, option in enumerate(plan.placed):
        for parent in plan.problem.parents[task]:
            ends[task] = np.maximum(ends[task], ends[parent] + plan.problem.transfer(plan.placed[parent], option.site))
        for other in plan.behind[task]:
            ends[task] = np.maximum(ends[task], ends[other])
        ends[task] += waits[task] + runtimes[task]
    return ends


def draw(plan: Schedule, seed: int) -> Draws:
    chance, shared = np.random.default_rng(seed), dict[Hashable, Floats]()
    waits, runtimes, costs = np.zeros((3, len(plan.placed), DRAWS))
    for task, option in enumerate(plan.placed):
        answer, (common, own, queue) = option.answer, chance.standard_normal((3, DRAWS))
        common = shared.setdefault((answer.application, option.site), common)
        factor = np.exp(option.spread * (_SHARED**0.5 * common + (1 - _SHARED) ** 0.5 * own))
        runtimes[task] = (answer.predicted_runtime_s or 0) * factor
        costs[task] = (answer.predicted_core_hours or 0) * factor
        if answer.wait_high_s:  # the range holds four jobs in five
            low, high = np.log([answer.wait_low_s or 1, answer.wait_high_s])
            waits[task] = np.exp((low + high) / 2 + (high - low) / 2 / 1.28 * queue)
    ends = replayed(plan, waits, runtimes)
    return Draws(ends - runtimes, ends, costs)
