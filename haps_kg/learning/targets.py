"""What is predicted, and what each past job shows of it."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from haps_kg.quantities import MIB

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]

REQUEST = ("time_limit_s", "memory_limit_bytes", "cpus", "nodes", "gpus", "gpu_type")


def _own_levels(*asked: str) -> tuple[tuple[str, ...], ...]:
    """Ways in which jobs are alike, from the closest to the loosest. All but the last are within one user's."""
    within = ("name", *REQUEST), ("family", "cpus", *asked), ("family",), asked or ("cpus",), ()
    return *(("user", *fields) for fields in within), REQUEST


_QUEUE_LEVELS = (
    ("user", "partition", *REQUEST),
    ("partition", *REQUEST),
    ("user",),
    ("partition", "cpus", "gpus"),
    ("partition",),
    (),
)


@dataclass(frozen=True)
class Target:
    name: str
    estimate: str  # the answer's columns
    limit: str | None
    asked: str | None  # the request's column
    cap: str | None  # the partition's own limit
    floor: float  # smaller uses are not told apart
    levels: tuple[tuple[str, ...], ...]

    def hidden(self, no_name: bool, no_request: bool) -> frozenset[str]:
        """The fields to do without when a question leaves out the job's name, or its request for this target."""
        name = ("name", "family") if no_name and any("name" in level for level in self.levels) else ()
        return frozenset([*name, *([self.asked] if no_request and self.asked else [])])


TIME = Target(
    "time", "predicted_runtime_s", "advised_time_limit_s", "time_limit_s", "time_cap", 1, _own_levels("time_limit_s")
)
MEMORY = Target(
    "memory",
    "predicted_memory_bytes",
    "advised_memory_limit_bytes",
    "memory_limit_bytes",
    "memory_cap",
    MIB,
    _own_levels("memory_limit_bytes"),
)
ENERGY = Target("energy", "predicted_energy_j", None, None, None, 1, _own_levels())
WAIT = Target("wait", "predicted_wait_s", None, None, None, 10, _QUEUE_LEVELS)
TARGETS = {target.name: target for target in (TIME, MEMORY, ENERGY, WAIT)}


@dataclass(frozen=True)
class Outcomes:
    """For each job of a history. Nothing here may be used before the instant `known`, except `begun`."""

    value: Floats
    settled: Flags  # it ran its course; otherwise the value is only a lower bound
    at_limit: Flags  # it died at the limit that its user set, so any lower limit would have killed it too
    known: Floats  # infinite for a job that has not ended
    begun: Floats  # when the quantity began to run like a clock; NaN for those that do not
    seen_until: Floats  # for a job last seen running, when that was


def outcomes(jobs: pd.DataFrame, target: Target) -> Outcomes:
    completed, cause = jobs.state.eq("COMPLETED"), jobs.cut_cause
    whole = completed & ~cause.isin(["time", "memory"])
    known, begun, at_limit = jobs.ended, jobs.ended * np.nan, whole & False
    seen_until = (jobs.started + jobs.runtime_s.fillna(0)).where(jobs.ended.isna())
    if target is TIME:
        value, begun = jobs.runtime_s.where(jobs.runtime_s > 0), jobs.started
        at_limit = cause.eq("time") & ~(value < 0.98 * jobs.time_limit_s)
        settled = whole | at_limit
    elif target is MEMORY:
        at_limit = cause.eq("memory") & jobs.original_memory_limit_bytes.isna()
        # A sampled peak can miss the moment of the kill, but the need was above the limit.
        value = jobs.memory_bytes.mask(at_limit, np.fmax(jobs.memory_bytes, jobs.memory_limit_bytes))
        settled = whole & jobs.memory_quality.ne("partial")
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
        at_limit=at_limit.to_numpy(bool),
        known=known.fillna(np.inf).to_numpy(float),
        begun=begun.to_numpy(float),
        seen_until=seen_until.fillna(np.inf).to_numpy(float),
    )
