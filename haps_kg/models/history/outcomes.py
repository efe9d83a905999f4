"""What each past job shows of a target."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from haps_kg.models.targets import ENERGY, MEMORY, TIME, Flags, Floats, Target


@dataclass(frozen=True)
class Outcomes:
    """For each job of a history. Nothing here may be used before the instant `known`, except `begun`."""

    value: Floats
    settled: Flags  # it ran its course; otherwise the value is only a lower bound
    killed: Flags  # for want of this target
    at_limit: Flags  # and at the limit that its user set, so any lower limit would have killed it too
    brief: Flags  # it ended between two samples of its memory, so the value may be far below its peak
    known: Floats  # infinite for a job that has not ended
    begun: Floats  # when the quantity began to run like a clock; NaN for those that do not
    seen_until: Floats  # for a job last seen running, when that was

    @property
    def can_judge(self) -> Flags:
        """Whether a limit can be held against it: it ran its course, or it was killed at a known limit."""
        return self.settled | (self.killed & ~np.isnan(self.value))

    @property
    def least_need(self) -> Floats:
        """A killed job needed more than it had, so that same limit kills it too."""
        return np.where(self.killed & ~self.settled, np.nextafter(self.value, np.inf), self.value)


def outcomes(jobs: pd.DataFrame, target: Target, sampling_interval_s: float) -> Outcomes:
    completed, killed = jobs.state.eq("COMPLETED"), jobs.cut_cause.eq(target.name)
    whole = completed & ~jobs.cut_cause.isin(["time", "memory"])
    known, begun, at_limit, brief = jobs.ended, jobs.ended * np.nan, killed, whole & False
    seen_until = (jobs.started + jobs.runtime_s.fillna(0)).where(jobs.ended.isna())
    if target is TIME:
        value, begun = jobs.runtime_s.where(jobs.runtime_s > 0), jobs.started
        # One that shows as FAILED may have stopped for a reason of its own, so it is only a lower bound.
        at_limit = killed & ~(value < 0.98 * jobs.time_limit_s) & jobs.state.ne("FAILED")
        settled = whole | at_limit
    elif target is MEMORY:
        at_limit = killed & ~(jobs.memory_granted < jobs.memory_limit_bytes)
        # A sampled peak can miss the moment of the kill, but the need was above the limit.
        value = jobs.memory_bytes.mask(killed, np.fmax(jobs.memory_bytes, jobs.memory_granted))
        settled, brief = whole & jobs.memory_quality.ne("partial"), jobs.runtime_s < sampling_interval_s
    elif target is ENERGY:
        value, settled = jobs.energy_j.where(jobs.energy_scope != "shared"), whole
    else:
        timed = jobs.queued_for.notna() | jobs.started.isna()
        known, begun = jobs.started.fillna(jobs.ended), jobs.submitted.where(timed)
        value, settled = (known - jobs.submitted).where(timed), jobs.queued_for.notna()
        seen_until = pd.Series(jobs.submitted.max(), jobs.index).where(known.isna())
    return Outcomes(
        value=value.clip(lower=target.floor).where(known.notna()).to_numpy(float),
        settled=(settled & value.notna() & known.notna()).to_numpy(bool),
        killed=killed.to_numpy(bool),
        at_limit=at_limit.to_numpy(bool),
        brief=brief.to_numpy(bool),
        known=known.fillna(np.inf).to_numpy(float),
        begun=begun.to_numpy(float),
        seen_until=seen_until.fillna(np.inf).to_numpy(float),
    )
