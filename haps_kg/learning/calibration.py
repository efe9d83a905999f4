"""Which rung of the ladder keeps a risk, going by how each would have done on jobs that the model never saw."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from haps_kg.learning import scoring
from haps_kg.learning.curves import RUNGS
from haps_kg.learning.recall import Ints, Recall
from haps_kg.learning.targets import Floats

WINDOW = 6000
# A calm spell must not talk the model into limits that it believes far riskier than was asked.
_BOLDEST = 6
# Lost work may be this many times the risk: heavy jobs are few, so their share is noisy.
_WORK_ALLOWANCE = 1.8
_STANDARD_ERRORS = 0.5


def fewest_jobs(risk: float) -> int:
    """With no kill among n jobs, the next one's risk is still 1 / (n + 1)."""
    return math.ceil(1 / risk - 1e-9) - 1


@dataclass(frozen=True)
class Calibration:
    rung: int | None  # None if no rung can be shown to keep the risk
    jobs: int  # how many it was checked on
    killed: int


class Trial:
    """Past jobs, in order, with the limits that each rung would have given them."""

    def __init__(self, recall: Recall, rows: Ints, rungs: Floats) -> None:
        seen, self._rungs = recall.outcomes, rungs
        self._submitted, self._known, self._begun = recall.submitted[rows], seen.known[rows], seen.begun[rows]
        self._settled, self._value, self._seen_until = seen.settled[rows], seen.value[rows], seen.seen_until[rows]
        self._asked, self._work = scoring.requests(recall, rows), scoring.work(recall, rows)
        self._cpus = recall.jobs.cpus.fillna(1).to_numpy(float)[rows]
        self._kills = scoring.kills(rungs, self._asked[:, None], self._value[:, None], seen.at_limit[rows, None])
        days = (self._submitted // 86400).astype(np.uint64)
        self._bursts = pd.factorize(recall.keys(["user"])[rows] * np.uint64(100_003) + days)[0]

    def calibrate(self, now: float, risk: float) -> Calibration:
        """Uses only what was known before `now`."""
        end = int(np.searchsorted(self._submitted, now))
        at = slice(max(end - WINDOW, 0), end)
        ended, rungs = self._known[at] < now, self._rungs[at]
        watched = np.minimum(now, self._seen_until[at]) - self._begun[at]
        # A running job is counted once it has run past the limit. So that early finishers do not flatter the
        # figure, one that has ended is not counted until it would have, too.
        outlived = watched[:, None] > rungs
        counted = np.where(ended[:, None], self._settled[at, None] & ~(watched[:, None] <= rungs), outlived)
        killed = counted & np.where(ended[:, None], self._kills[at], True)
        jobs, kills = counted.sum(axis=0), killed.sum(axis=0)
        if not jobs.any():
            return Calibration(None, 0, 0)
        # Kills come in bursts, so the uncertainty is that of users' days, not of jobs.
        excess = (
            pd.DataFrame(killed - counted * (kills / np.maximum(jobs, 1))).groupby(self._bursts[at]).sum().to_numpy()
        )
        bound = (kills + 1) / (jobs + 1) + _STANDARD_ERRORS * np.sqrt((excess**2).sum(axis=0)) / np.maximum(jobs, 1)
        work = np.where(ended, self._work[at], self._cpus[at] * np.nan_to_num(watched))
        safe = (
            (bound <= risk + 1e-9)
            & (work @ killed <= _WORK_ALLOWANCE * risk * (work @ counted))
            & (_BOLDEST * risk >= RUNGS)
        )
        rung = int(safe.argmax())
        return (
            Calibration(rung, int(jobs[rung]), int(kills[rung]))
            if safe.any()
            else Calibration(None, int(jobs.max()), 0)
        )
