"""How far above its estimate a run may go, going by the misses on runs that were held out."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from haps_kg.models.campaign.settings import SETTINGS
from haps_kg.models.scoring import fewest_jobs
from haps_kg.models.targets import Floats


@dataclass(frozen=True)
class Margins:
    """Misses are in the model's own standard deviations."""

    misses: list[float]  # of each run, with its configuration held out
    configurations: int
    largest_misses: list[float]  # of the largest configurations, from the smaller

    def multiples(self, chances: Floats, outside: Floats) -> Floats:
        """The miss that is passed with each chance, in a row for each run.

        It is Student's t, scaled by the misses; and with enough of them, never less than their own quantile.
        """
        near = _size(self.misses, self.configurations)
        far = _size(self.largest_misses, len(self.largest_misses))
        assumed = stdtrit(min(self.configurations + 1, SETTINGS.most_freedom), 1 - chances) * near
        ordered = sorted(self.misses)
        seen = [
            ordered[math.ceil((1 - chance) * (len(ordered) + 1) - 1e-9) - 1] if self.shows(chance) else 0
            for chance in chances
        ]
        return np.outer(1 + outside * max(far / near - 1, 0), np.maximum(assumed, seen))

    def shows(self, risk: float) -> bool:
        return len(self.misses) >= fewest_jobs(risk)


def _size(misses: list[float], count: int) -> float:
    square = float(np.mean(np.minimum(np.square(misses), SETTINGS.wildest_miss**2))) if misses else 0
    return math.sqrt((count * square + SETTINGS.trust) / (count + SETTINGS.trust))
