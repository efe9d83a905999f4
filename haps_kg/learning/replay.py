"""Replaying a history: each job is answered with what was known when it was submitted, with periodic refits."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from haps_kg.learning import training
from haps_kg.learning.model import Model
from haps_kg.learning.predictor import Predictor
from haps_kg.learning.recall import Ints, Recall
from haps_kg.learning.targets import Floats


@dataclass(frozen=True)
class Replay:
    rows: Ints
    estimate: Floats
    low: Floats
    limit: Floats
    methods: list[str]  # which answered, after each refit


def replay(recall: Recall, start: float, risk: float, advance: Callable[[float], None]) -> Replay:
    total, first = len(recall.submitted), int(np.searchsorted(recall.submitted, start))
    rows = np.arange(first, total)
    estimate, low, limit = np.full((3, len(rows)), np.nan)
    result = Replay(rows, estimate, low, limit, [])
    model: Model | None = None
    at = first
    while at < total:
        advance((at - first) / len(rows))
        _, model = training.contest(recall, recall.submitted[at], model, thorough=False)
        end = min(training.due_at(at) if model else at + max(at // 20, 1), total)
        if model:
            answers = Predictor(recall, model).answer(recall.jobs.iloc[at:end], risk)
            part = slice(at - first, end - first)
            result.estimate[part], result.low[part], result.limit[part] = answers.estimate, answers.low, answers.limit
            result.methods.append(model.method)
        at = end
    return result
