"""How far above an estimate a limit must be, going by the misses on runs that were held out."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from haps_kg.models.scoring import fewest_jobs
from haps_kg.models.targets import Floats

# The model's own spread is trusted as much as this many held-out configurations.
_TRUST = 6


@dataclass(frozen=True)
class Margins:
    """Misses are in the model's own standard deviations."""

    misses: list[float]  # of each run, with its configuration held out
    configurations: int
    largest_misses: list[float]  # of the largest configurations, from the smaller

    def multiple(self, risk: float, outside: Floats) -> Floats:
        """Student's t, scaled by the misses; and with enough of them, never less than they would have needed."""
        near, far = _size(self.misses, self.configurations), _size(self.largest_misses, len(self.largest_misses))
        multiple = stdtrit(min(self.configurations + 1, 12), 1 - risk) * near
        if self.shows(risk):
            multiple = max(multiple, sorted(self.misses)[math.ceil((1 - risk) * (len(self.misses) + 1) - 1e-9) - 1])
        return np.asarray(multiple * (1 + outside * max(far / near - 1, 0)))

    def shows(self, risk: float) -> bool:
        return len(self.misses) >= fewest_jobs(risk)


def _size(misses: list[float], count: int) -> float:
    square = float(np.mean(np.minimum(np.square(misses), 25))) if misses else 0
    return math.sqrt((count * square + _TRUST) / (count + _TRUST))
