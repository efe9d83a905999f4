"""Which risk level keeps a risk within a group, going by how each would have done on jobs that the model never saw."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa

from haps_kg.models import scoring
from haps_kg.models.history import scores
from haps_kg.models.history.columns import combined
from haps_kg.models.history.curves import MOST_CHANCE_PER_LEVEL, RISK_LEVELS
from haps_kg.models.history.groups import Group
from haps_kg.models.history.similar import SimilarJobs
from haps_kg.models.targets import Flags, Floats, Ints

WINDOW = 6000
# A calm spell must not talk the model into limits that it believes far riskier than was asked.
_BOLDEST = 10
# Lost work may be this many times the risk: heavy jobs are few, so their share is noisy.
_WORK_ALLOWANCE = 1.8
_STANDARD_ERRORS = 0.5
# One pipeline's run can give a group a hundred jobs, and show little of the next kind to join it.
_FEWEST_BURSTS = 10


@dataclass(frozen=True)
class Calibration:
    level: int | None  # None if no level can be shown to keep the risk
    jobs: int  # how many it was checked on
    killed: int


def careful_level(risk: float) -> int:
    """The boldest at which the model itself gives no job more than twice the risk. Most get far less."""
    return min(int((2 * risk < MOST_CHANCE_PER_LEVEL * RISK_LEVELS).sum()), len(RISK_LEVELS) - 1)


class Trial:
    """Past jobs, in order, with the limits that each risk level would have given them, and what then happened."""

    def __init__(self, table: pa.Table) -> None:
        self.table = table
        self._last: Tally | None = None
        self._jobs = {name: table[name].to_numpy() for name in table.column_names}
        self._limits = np.column_stack([self._jobs.pop(f"limit_{level}") for level in range(len(RISK_LEVELS))])
        self._kills = scoring.kills(
            self._limits, *(self._jobs[name][:, None] for name in ("asked", "value", "at_limit"))
        )

    @classmethod
    def of(cls, among: SimilarJobs, rows: Ints, limits: Floats, groups: Ints) -> Self:
        seen, submitted = among.outcomes, among.submitted[rows]
        facts = ("value", "settled", "at_limit", "known", "begun", "seen_until")
        columns = {name: getattr(seen, name)[rows] for name in facts} | {
            "submitted": submitted,
            "group": groups,
            "asked": scores.requests(among, rows),
            "work": scores.work(among, rows),
            "cpus": among.jobs.cpus.fillna(1).to_numpy(float)[rows],
            "burst": pd.factorize(combined(among.keys(["user", "kind"], rows), (submitted // 86400).astype(np.int64)))[
                0
            ],
        }
        return cls(pa.table(columns | {f"limit_{level}": column for level, column in enumerate(limits.T)}))

    def calibration(self, now: float, risk: float, group: int) -> Calibration:
        """With only what was known before `now`. What was last asked is kept, since a service asks it again."""
        if (tally := self._last) is None or (tally.now, tally.risk) != (now, risk):
            tally = self._last = self._tally(now, risk)
        return tally.calibration(group)

    def _tally(self, now: float, risk: float) -> "Tally":
        end = int(np.searchsorted(self._jobs["submitted"], now))
        recent = slice(max(end - WINDOW, 0), end)
        jobs, limits = {name: column[recent] for name, column in self._jobs.items()}, self._limits[recent]
        ended, watched = jobs["known"] < now, np.minimum(now, jobs["seen_until"]) - jobs["begun"]
        # A running job is counted once it has run past the limit. So that early finishers do not flatter the
        # figure, one that has ended is not counted until it would have, too.
        outlived = watched[:, None] > limits
        counted = np.where(ended[:, None], jobs["settled"][:, None] & ~(watched[:, None] <= limits), outlived)
        killed = counted & np.where(ended[:, None], self._kills[recent], True)
        work = np.where(ended, jobs["work"], jobs["cpus"] * np.nan_to_num(watched))
        # What even the most careful level lost could not have been foreseen, and rules out no level.
        lost = work @ killed
        allowed = (lost <= np.maximum(_WORK_ALLOWANCE * risk * (work @ counted), lost[-1])) & (
            _BOLDEST * risk >= RISK_LEVELS
        )
        bursts, which = np.unique(jobs["burst"] * len(Group) + jobs["group"], return_inverse=True)
        order = np.argsort(which, kind="stable")
        firsts = np.searchsorted(which[order], np.arange(len(bursts)))
        sums = (np.add.reduceat(flags[order], firsts, dtype=np.int32) if end else flags for flags in (counted, killed))
        return Tally(now, risk, bursts % len(Group), next(sums), next(sums), allowed)


@dataclass(frozen=True)
class Tally:
    """A row for each burst, which is a day's jobs of one user, kind and group, and a column for each risk level."""

    now: float
    risk: float
    groups: Ints
    jobs: Ints
    killed: Ints
    allowed: Flags  # the levels that lost little enough work, over all groups
    _found: dict[int, Calibration] = field(default_factory=dict)

    def _shown(self, chosen: Flags) -> tuple[Flags, Ints, Ints]:
        """The levels that these bursts show to keep the risk, with their jobs and kills at each level."""
        jobs, killed = self.jobs[chosen].sum(axis=0), self.killed[chosen].sum(axis=0)
        # Kills come in bursts, so the uncertainty is that of bursts, not of jobs.
        excess = self.killed[chosen] - self.jobs[chosen] * (killed / np.maximum(jobs, 1))
        bound = (killed + 1) / (jobs + 1) + _STANDARD_ERRORS * np.sqrt((excess**2).sum(axis=0)) / np.maximum(jobs, 1)
        return (bound <= self.risk + 1e-9) & self.allowed, jobs, killed

    def calibration(self, group: int) -> Calibration:
        return self._found.get(group) or self._found.setdefault(group, self._boldest(group))

    def _boldest(self, group: int) -> Calibration:
        """The boldest level that the group's own jobs show to be safe.

        A small group cannot show much, so it is held to the careful levels. Among those it may take one that is safe
        over all groups, if its own jobs did not die too often there.
        """
        own, jobs, killed = self._shown(self.groups == group)
        overall, _, _ = self._shown(self.groups >= 0)
        careful = np.arange(len(RISK_LEVELS)) >= careful_level(self.risk)
        varied = group == Group.ROUTINE or (self.jobs[self.groups == group, -1] > 0).sum() >= _FEWEST_BURSTS
        if not (safe := (own & (careful | varied)) | (overall & careful & (killed <= self.risk * jobs))).any():
            return Calibration(None, int(jobs[-1]), int(killed[-1]))
        level = int(safe.argmax())
        return Calibration(level, int(jobs[level]), int(killed[level]))
