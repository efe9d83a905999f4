"""A small network that scores whole allocations, to screen a search's changes before they are evaluated."""

import time

import numpy as np

from haps_kg.models.targets import Floats
from haps_kg.planning.problem import Schedule

_HIDDEN, _BATCH, _SCREENED, _RATE = 32, 16, 256, 0.003


class Network:
    """One hidden layer over an embedding of each task's option, trained by Adam as the search goes."""

    def __init__(self, inputs: int, chance: np.random.Generator) -> None:
        self.parts = [chance.normal(0, 0.05, (inputs, _HIDDEN)), chance.normal(0, 0.05, _HIDDEN)]
        self.moments = [[np.zeros_like(part), np.zeros_like(part)] for part in self.parts]

    def scores(self, codes: np.ndarray) -> Floats:
        return np.asarray(np.tanh(self.parts[0][codes].sum(axis=1)) @ self.parts[1])

    def learn(self, codes: np.ndarray, scores: Floats) -> None:
        hidden = np.tanh(self.parts[0][codes].sum(axis=1))
        misses = hidden @ self.parts[1] - scores
        misses -= misses.mean()  # only the order matters
        first = np.zeros_like(self.parts[0])
        np.add.at(first, codes, (misses[:, None] * self.parts[1] * (1 - hidden**2))[:, None])
        for part, slope, (mean, square) in zip(self.parts, (first, misses @ hidden), self.moments, strict=True):
            mean += 0.1 * (slope - mean)
            square += 0.01 * (slope**2 - square)
            part -= _RATE * mean / (np.sqrt(square) + 1e-8)


def climb(start: Schedule, seconds: float, seed: int, screened: bool) -> Schedule:
    """Hill climbing by two changes at a time. The same but for the network, so that the two compare."""
    problem, chance, ends, best = start.problem, np.random.default_rng(seed), time.perf_counter() + seconds, start
    sizes = np.array([len(options) for options in problem.options])
    offsets, network = sizes.cumsum() - sizes, Network(sizes.sum(), chance)
    while time.perf_counter() < ends:
        tried = np.tile(best.choices, (_SCREENED if screened else _BATCH, 1))
        for _ in range(2):
            tasks = chance.integers(len(sizes), size=len(tried))
            tried[np.arange(len(tried)), tasks] = chance.integers(sizes[tasks])
        if screened:  # half by the network, and half by chance, for it to learn from
            tried = np.vstack([tried[network.scores(tried + offsets).argsort()[: _BATCH // 2]], tried[: _BATCH // 2]])
        plans = [problem.schedule(choices) for choices in tried.tolist()]
        if screened:
            network.learn(tried + offsets, np.array([plan.score for plan in plans]))
        best = min([*plans, best], key=lambda plan: plan.score)
    return best
