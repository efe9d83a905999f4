"""The laws, and CatBoost on what one of them misses, weighted by how each did on configurations held out from it."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from haps_kg.models.campaign.inputs import ALLOCATION, Points
from haps_kg.models.campaign.laws import KINDS, Evidence, Law
from haps_kg.models.campaign.settings import SETTINGS
from haps_kg.models.targets import Flags, Floats

SIMPLE = ("level",)
_UNDER_TREES = "stiff sum"
_FOLDS = 4
# A mean and a variance for each point.
Guess = tuple[Floats, Floats]


def _tree_inputs(points: Points) -> Floats:
    return np.hstack([points.numbers, points.levels])


def _trees(law: Law, rows: Flags) -> Any:
    """None where the law leaves nothing to learn."""
    from catboost import CatBoostRegressor

    points = law.evidence.points[rows]
    misses = law.evidence.values[rows] - law.predict(points)[0]
    if np.ptp(misses) < 1e-6 or not np.ptp(_tree_inputs(points), axis=0).any():
        return None
    booster = CatBoostRegressor(
        iterations=100, depth=4, learning_rate=0.1, border_count=32, random_seed=0, thread_count=1,
        allow_writing_files=False, verbose=False,
    )  # fmt: skip
    return booster.fit(_tree_inputs(points), misses)


def _corrected(guess: Guess, trees: Any, points: Points) -> Guess:
    return guess[0] + (0 if trees is None else trees.predict(_tree_inputs(points), thread_count=1)), guess[1]


def _largest(evidence: Evidence) -> Flags:
    """The top quarter by allocation, or by inputs where that never varied. None with too few to spare."""
    allocation = [index for index, name in enumerate(evidence.axes) if name in ALLOCATION]
    numbers = evidence.points.numbers[:, allocation] if allocation else evidence.points.numbers
    size = (numbers[:, None] > numbers[None]).sum(axis=(1, 2))
    held = size >= np.quantile(size, 0.75)
    held = held if (~held).sum() >= 3 else size > np.quantile(size, 0.75)
    return np.asarray(held & (len(size) >= SETTINGS.fewest_for_largest))


def mixed(guesses: list[Guess], weights: Floats) -> Guess:
    """`weights` has a row for each guess. Where the guesses disagree, that is doubt too."""
    means, variances = np.array(guesses).transpose(1, 0, 2)
    mean = (weights * means).sum(axis=0)
    return mean, (weights * (variances + (means - mean) ** 2)).sum(axis=0)


@dataclass(frozen=True)
class HeldOut:
    """The blend's guesses for each configuration from the others, and for the largest from the smaller."""

    each: Guess
    largest: Flags
    beyond: Guess


@dataclass(frozen=True)
class Blend:
    laws: list[Law]
    trees: Any
    within: Floats  # a weight for each law, and then for the trees, inside the range of the runs
    beyond: Floats

    @classmethod
    def fit(cls, evidence: Evidence, kinds: tuple[str, ...] = KINDS) -> tuple[Self, HeldOut]:
        largest, count = _largest(evidence), len(evidence.values)
        laws = [Law.fit(kind, evidence) for kind in kinds]
        smaller = [Law.fit(kind, evidence.only(~largest)) for kind in kinds] if largest.any() else laws
        each, beyond = [law.left_out() for law in laws], [law.predict(evidence.points[largest]) for law in smaller]
        everything, trees = np.ones(count, bool), None
        if count >= SETTINGS.fewest_for_trees and _UNDER_TREES in kinds:
            base = kinds.index(_UNDER_TREES)
            trees = _trees(laws[base], everything)
        if trees is not None:
            each.append(_folded(laws[base], each[base]))
            fewer = _trees(smaller[base], everything[~largest]) if largest.any() else None
            beyond.append(_corrected(beyond[base], fewer, evidence.points[largest]))
        near = np.array([np.abs(mean - evidence.values).mean() for mean, _ in each]) + 0.005
        far = np.array([np.abs(mean - evidence.values[largest]).sum() for mean, _ in beyond]) / max(largest.sum(), 1)
        # Past the last run, a law that bends has only that run to go by.
        caution = np.array([0.5 if kind in ("power", "sum") else 1 for kind in kinds] + [0.5] * (trees is not None))
        weights = near**-4, caution / near / (far + 0.02)
        within, outside = (weight / weight.sum() for weight in weights)
        held = HeldOut(mixed(each, within[:, None]), largest, mixed(beyond, outside[:, None]))
        return cls(laws, trees, within, outside), held

    def predict(self, points: Points, outside: Floats) -> Guess:
        """`outside` goes from 0, within the range of the runs, to 1."""
        guesses = [law.predict(points) for law in self.laws]
        if self.trees is not None:
            base = next(guess for guess, law in zip(guesses, self.laws, strict=True) if law.kind == _UNDER_TREES)
            guesses.append(_corrected(base, self.trees, points))
        return mixed(guesses, self.within[:, None] * (1 - outside) + self.beyond[:, None] * outside)


def _folded(law: Law, left_out: Guess) -> Guess:
    folds, mean = np.random.default_rng(0).permutation(len(left_out[0])) % _FOLDS, left_out[0].copy()
    for fold in range(_FOLDS):
        held = folds == fold
        mean[held] = _corrected((mean[held], mean[held]), _trees(law, ~held), law.evidence.points[held])[0]
    return mean, left_out[1]
