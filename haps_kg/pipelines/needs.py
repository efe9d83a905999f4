"""What the tasks of a process have shown of their memory, time and CPUs."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from haps_kg.ingest.formats.snakemake import sampled_for
from haps_kg.models.history import baseline
from haps_kg.models.history.doubts import ABOVE_A_BOUND, ABOVE_A_KILL
from haps_kg.models.history.outcomes import outcomes
from haps_kg.models.targets import MEMORY, Flags, Floats, Ints, Target
from haps_kg.pipelines.processes import Process
from haps_kg.quantities import GIB
from haps_kg.rdf.vocabulary import PIPELINE, SNAKEMAKE
from haps_kg.slurm.states import UNFINISHED
from haps_kg.sources import input_size

FEWEST_TASKS = 3
TOO_FEW, SPREAD = f"fewer than {FEWEST_TASKS} tasks were measured", "its tasks run on several nodes, or under srun"
_ENGINE_SAMPLING_S = 1
_MOST_SLOWDOWN = 1.015
# A formula needs this many tasks, over sizes this many times apart, and must leave at most this share of the spread.
_FEWEST_SIZES, _LEAST_RANGE, _MOST_LEFT = 5, 1.5, 0.5


@dataclass(frozen=True)
class Line:
    """An amount that follows the size of a task's input."""

    base: float
    per_byte: float

    def at(self, sizes: Floats) -> Floats:
        return self.base + self.per_byte * sizes


@dataclass(frozen=True)
class Needs:
    """Of one target, with an entry for each task that has shown it."""

    values: Floats
    runtimes: Floats
    sizes: Floats
    doubt: str | None  # why they cannot justify a lower limit
    usual_spread: float = baseline.PRIOR_SPREAD  # of the pipeline's processes

    def line(self) -> Line | None:
        """The line that input size gives, where it explains the use."""
        sizes, values = self.sizes, self.values
        if len(sizes) < _FEWEST_SIZES or not sizes.max() > _LEAST_RANGE * sizes.min():
            return None
        # Each miss counts in proportion to the task's own use, or the largest tasks would decide alone.
        per_byte, base = np.polyfit(sizes, values, 1, w=1 / values)
        line = Line(base, per_byte) if base > 0 else Line(values.min() / 100, float(values.sum() / sizes.sum()))
        explains = per_byte > 0 and np.log(values / line.at(sizes)).std() < _MOST_LEFT * np.log(values).std()
        return line if explains else None


def _unrounded(peaks: Floats) -> Floats:
    """A trace in human units shows 2.149 GiB as 2.1 GB."""
    tenths = peaks / GIB * 10
    return np.where((peaks >= GIB) & (np.abs(tenths - np.round(tenths)) < 1e-7), peaks + GIB / 20, peaks)


def _with_kills(value: Floats, done: Flags, killed: Flags, names: Ints) -> tuple[Floats, Flags]:
    """Each task's need, and which attempts were never done again. A kill counts with its retry, or else alone."""
    most, bounds = np.full((2, names.max() + 1), np.nan)
    np.fmax.at(most, names[done], value[done])
    np.fmax.at(bounds, names[killed], value[killed])
    ended, largest = ~done & np.isnan(most[names]), np.fmax.reduce(most)
    retried = np.where((value == most[names]) & (value < bounds[names]), ABOVE_A_BOUND * bounds[names], value)
    raised = np.where(killed & ~(value < largest), ABOVE_A_KILL, ABOVE_A_BOUND) * value
    return np.where(done, retried, np.where(ended & (killed | (value > largest)), raised, np.nan)), ended


def of(process: Process, target: Target, sampling_interval_s: float) -> Needs:
    tasks = process.tasks
    if target is not MEMORY:  # a trace can show a task that was stopped with no time, and one that ran with 0
        at_limit = tasks.time_limit_s.where(tasks.cut_cause.eq("time"))
        tasks = tasks.assign(runtime_s=np.fmax(tasks.runtime_s.clip(lower=1), at_limit))
    seen = outcomes(tasks, target, _ENGINE_SAMPLING_S if process.pipeline else sampling_interval_s)
    done = seen.settled & ~seen.killed
    # In accounting, all the jobs of a Snakemake run have one name.
    names = pd.factorize(tasks.name.where(tasks[PIPELINE].notna()).fillna(tasks.execution))[0]
    values, ended = _with_kills(_unrounded(seen.value) if target is MEMORY else seen.value, done, seen.killed, names)
    doubt = None
    if (tasks.nodes > 1).any() or (target is MEMORY and tasks.memory_quality.eq("partial").all()):
        doubt = SPREAD
    elif (ended & seen.killed & np.isnan(values)).any():
        doubt = "a task was killed, at a limit that is not known"
    elif (done & ~seen.brief).sum() < FEWEST_TASKS:
        doubt = "its tasks ended too soon to be measured" if done.sum() >= FEWEST_TASKS else TOO_FEW
    elif (tasks.state.isin([*UNFINISHED, "CANCELLED"]) & ended).sum() > done.sum():
        doubt = "most of its tasks did not finish, and the first to do so are the smallest"
    runtimes = tasks.runtime_s.fillna(tasks.runtime_s.median()).fillna(1).clip(lower=1)
    columns = np.array([values, runtimes, tasks[input_size.COLUMN]], np.float64)[:, ~np.isnan(values)]
    return Needs(columns[0], columns[1], columns[2], doubt)


def busy_cores(process: Process) -> "pd.Series[float]":
    """Of each completed task that measured it."""
    tasks = process.completed
    by_benchmark = process.engine == SNAKEMAKE and process.pipeline
    watched = sampled_for(tasks.runtime_s) if by_benchmark else tasks.runtime_s
    return (tasks.cpu_time_s / watched.where(watched > 0)).dropna()


def cpus(process: Process) -> int | None:
    """The fewest that would hardly have slowed its tasks. None where too few show that."""
    busy = busy_cores(process)
    tasks = process.completed.loc[busy.index]
    if len(busy) < FEWEST_TASKS or (tasks.nodes > 1).any():
        return None
    counts = np.arange(1, min(np.ceil(busy.max()), process.cpus or 4096) + 2)

    def enough(rows: "pd.Index[int]") -> int:
        runtimes, used = tasks.runtime_s[rows].to_numpy(), np.fmin(busy[rows].to_numpy(), tasks.cpus[rows].to_numpy())
        slowed = np.maximum(used / counts[:, None], 1) @ runtimes
        return int(counts[np.argmax(slowed <= _MOST_SLOWDOWN * runtimes.sum())])

    # Tasks that were given fewer could keep fewer busy, so each tuning would otherwise lower the count again.
    needed = max(map(enough, busy.groupby(tasks.cpus.fillna(0)).groups.values()))
    return min(needed, process.cpus or needed)
