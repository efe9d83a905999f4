"""A history model's answers to some questions, with all that they rest on."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Self

import numpy as np

from haps_kg.models.history.calibration import Calibration
from haps_kg.models.history.curves import Curves
from haps_kg.models.history.description import Description
from haps_kg.models.history.shortfall import Shortfall
from haps_kg.models.targets import Floats, Ints


class Basis(IntEnum):
    """What shows that a limit keeps the risk."""

    NOTHING = 0
    CALIBRATED = 1  # past jobs of its group
    RELATIVES = 2  # the number of its own finished relatives


@dataclass
class Advice:
    """For each question. The model fills it in step by step."""

    description: Description
    curves: Curves
    risk: float
    estimate: Floats
    limit: Floats
    wanted: Floats  # the limit, before the partition's cap
    basis: Ints
    calibrations: list[Calibration]
    shortfall: Shortfall | None = None

    @classmethod
    def of(cls, description: Description, curves: Curves, estimate: Floats, risk: float) -> Self:
        count = len(estimate)
        limit, wanted = np.full((2, count), np.nan)
        unchecked = [Calibration(None, 0, 0)] * count
        return cls(description, curves, risk, estimate, limit, wanted, np.zeros(count, np.int64), unchecked)

    @property
    def asked(self) -> Floats:
        return self.description.found.request

    @property
    def cap(self) -> Floats:
        found = self.description.found
        return found.questions[found.among.target.cap or "time_cap"]
