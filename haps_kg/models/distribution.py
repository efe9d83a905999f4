"""What jobs may need, as a distribution for each. Every kind of model gives one, and `limits` chooses from it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from haps_kg.models.targets import Floats, Ints


@dataclass(frozen=True)
class Distribution:
    """A row for each job: ascending amounts, and the chance that the job needs more than each."""

    amounts: Floats
    chances: Floats
    ceiling: Floats | None = None  # the most that a job can use, such as its request; NaN where there is none

    @property
    def top(self) -> Floats:
        largest = self.amounts[:, -1]
        return largest if self.ceiling is None else np.where(np.isnan(self.ceiling), largest, self.ceiling)

    def _pieces(self) -> tuple[Floats, Floats]:
        """The distribution as points and their weights: one below each amount, and one at the top."""
        amounts = self.amounts
        between = np.sqrt(amounts[:, 1:] * amounts[:, :-1])
        points = np.hstack([amounts[:, :1] / 1.5, between, self.top[:, None]])
        weights = -np.diff(self.chances, axis=1, prepend=1, append=0)
        return points, np.maximum(weights, 0)

    def estimate(self) -> Floats:
        """The amount whose ratio to the true use, smaller over larger, is expected to be nearest to 1."""
        points, weights = self._pieces()
        below = np.cumsum(weights * points, axis=1) / points
        above = (_summed_from_the_top(weights / points) - weights / points) * points
        return one_of_each_row(points, (below + above).argmax(axis=1))

    def overruns(self) -> Floats:
        """By how much each amount is expected to be passed. A job that stays within it counts as 0."""
        points, weights = self._pieces()
        needs_above = _summed_from_the_top(weights * points)[:, 1:]
        return np.asarray(needs_above - self.amounts * self.chances)

    def least_where(self, allowed: np.ndarray) -> Floats:
        """The least of each job's amounts that is allowed; NaN if there is none."""
        least = one_of_each_row(self.amounts, allowed.argmax(axis=1))
        return np.where(allowed.any(axis=1), least, np.nan)

    def passed_with(self, chance: float) -> Floats:
        """The least amount that is passed with at most this chance; NaN if there is none."""
        return self.least_where(self.chances <= chance)


def one_of_each_row(matrix: NDArray[Any], columns: Ints) -> NDArray[Any]:
    """`columns` has one for each row, and may have more axes before that one."""
    return np.asarray(matrix[np.arange(len(matrix)), columns])


def _summed_from_the_top(matrix: Floats) -> Floats:
    return np.cumsum(matrix[:, ::-1], axis=1)[:, ::-1]
