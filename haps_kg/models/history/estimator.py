"""From a description of jobs to an estimate and a limit at each risk level: the baseline alone, or CatBoost with it."""

import json
import math
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from haps_kg.models.history import baseline, inputs
from haps_kg.models.history.columns import Columns
from haps_kg.models.history.curves import RISK_LEVELS, Curves, KillCosts, limits_by_level
from haps_kg.models.history.description import Description
from haps_kg.models.history.exceedance import Exceedance
from haps_kg.models.history.groups import Group
from haps_kg.models.history.retention import first_recent
from haps_kg.models.history.similar import OWN, RELATIVES, SAME_REQUEST, SimilarJobs
from haps_kg.models.targets import MEMORY, TIME, WAIT, Flags, Floats, Ints, Target
from haps_kg.quantities import LEAST_MEMORY, MIB
from haps_kg.store import disk

_BASELINE_WEIGHT = 0.25  # the most that it counts for, beside CatBoost
# A job counts as its size to this power, so that large jobs take more of the risk, but not all of it.
_POWER = 0.65
# A user has too few kinds of job to show a small chance, so past what they show a new kind's need has a long tail.
_NEW_KIND_MARGINS = np.maximum(0.02 / RISK_LEVELS, 1) ** 0.25
EVERY_LEVEL = np.arange(len(RISK_LEVELS))[None]
_HELD_OUT = 0.15
MOST_TESTED = 4000


@dataclass(frozen=True)
class Setting:
    """What a model keeps of the history that it was made from."""

    trained_until: float  # jobs from then on are fair tests of it
    stride: int  # of which every so many are used for calibration
    span: tuple[float, float]  # the range of the target's values
    has_names: bool
    has_requests: bool
    typical_reservation: float
    typical_work: float

    @classmethod
    def of(cls, among: SimilarJobs, now: float) -> Self:
        count = int(np.searchsorted(among.submitted, now))
        recent_count = count - first_recent(count)
        held = recent_count - int(recent_count * (1 - _HELD_OUT))
        jobs, ended = among.jobs.iloc[:count], among.outcomes.known[:count] < now
        values = among.outcomes.value[:count][ended & among.outcomes.settled[:count]]
        recent = jobs.iloc[-max(held, 50) :]
        runtimes = np.where(ended, jobs.runtime_s, np.nan)[-len(recent) :]
        reservation, work = (
            float(size[size > 0].mean()) if (size > 0).any() else 1.0
            for size in _sizes(Columns.of(recent), runtimes, among.target)
        )
        return cls(
            trained_until=float(among.submitted[count - held]),
            stride=math.ceil(held / MOST_TESTED),
            span=(float(np.quantile(values, 0.01)), float(2 * values.max())),
            has_names=bool(recent.name.notna().mean() > 0.5),
            has_requests=bool(among.target.asked and recent[among.target.asked].notna().mean() > 0.2),
            typical_reservation=reservation,
            typical_work=work,
        )


def _sizes(jobs: Columns, runtimes: Floats, target: Target) -> tuple[Floats, Floats]:
    """Each job's reservation of the target over time, and its CPU work."""
    cpus, limit = np.nan_to_num(jobs["cpus"], nan=1), jobs["time_limit_s"]
    if target is not MEMORY:
        return cpus * limit, cpus * limit
    runtimes = np.fmin(runtimes, limit)
    return jobs["memory_limit_bytes"] * np.nan_to_num(jobs["nodes"], nan=1) * runtimes, cpus * runtimes


def _log_odds(chances: Floats) -> Floats:
    chances = np.clip(chances, 1e-3, 1 - 1e-3)
    return np.log(chances / (1 - chances))


def rounded_up(amounts: Floats, target: Target) -> Floats:
    """To what a person would write: whole minutes, or memory in steps of 1 to 2% and at least 16 MiB."""
    amounts = np.minimum(amounts, 2**60)
    if target is MEMORY:
        step = np.maximum(16 * MIB, 2 ** (np.floor(np.log2(amounts)) - 6))
        return np.asarray(np.maximum(np.ceil(amounts / step) * step, LEAST_MEMORY))
    return np.ceil(amounts / 60) * 60 if target is TIME else np.ceil(amounts)


@dataclass(frozen=True)
class Estimator:
    setting: Setting
    exceedance: Exceedance | None = None

    def without_trees(self) -> "Estimator":
        """The baseline learns from no job, so every job is a fair test of it."""
        return Estimator(replace(self.setting, trained_until=0))

    def curves(self, description: Description) -> Curves:
        amounts = inputs.candidates(description, *self.setting.span)
        if self.exceedance and description.found.among.target is WAIT:
            return Curves(amounts, self.exceedance.chances(description, amounts), description.found.asked)
        chances = baseline.chances(description, amounts)
        if self.exceedance:
            # A long series of similar jobs knows its own shape better than trees that were fitted to everyone's.
            count = (description.levels[SAME_REQUEST].count + description.kinds_known)[:, None]
            weight = _BASELINE_WEIGHT * count / (count + 20)
            odds = weight * _log_odds(chances) + (1 - weight) * _log_odds(self.exceedance.chances(description, amounts))
            chances = 1 / (1 + np.exp(-odds))
        return Curves(amounts, chances, description.found.asked)

    def estimates(self, description: Description, curves: Curves) -> Floats:
        blind = np.all([level.count == 0 for level in description.levels], axis=0)
        return np.where(blind, np.nan, np.maximum(np.round(curves.estimate()), 1))

    def limits(self, description: Description, curves: Curves, levels: Ints = EVERY_LEVEL) -> Floats:
        """For each question and each of its risk levels, by their places. NaN keeps the request."""
        target, doubts = description.found.among.target, description.doubts
        amounts = np.fmax(curves.amounts, doubts.floor[:, None]) if doubts else curves.amounts
        limits = limits_by_level(curves, self._costs(description), rounded_up(amounts, target), RISK_LEVELS[levels])
        if doubts:
            first = doubts.group == Group.FIRST
            margins = np.broadcast_to(_NEW_KIND_MARGINS[levels], limits.shape)[first]
            raised = np.maximum(limits[first], rounded_up(np.fmax(doubts.floor[first, None], 1) * margins, target))
            limits[first] = np.where(raised >= curves.asked[first, None], np.nan, raised)
            limits[np.isinf(doubts.floor) | ~self._has_grounds(description)] = np.nan
        return limits

    def _costs(self, description: Description) -> KillCosts:
        target, setting = description.found.among.target, self.setting
        reservation, work = _sizes(description.found.questions, description.runtimes, target)
        # Most heavy jobs that get killed have a name that was seldom seen, so their work counts for more.
        novelty = 1 + 2.5 / (1 + description.levels[RELATIVES].count)
        reservation, work = (
            np.nan_to_num(size / typical, nan=1) ** _POWER
            for size, typical in ((reservation, setting.typical_reservation), (work, setting.typical_work))
        )
        return KillCosts(reservation, work, novelty, target is TIME)

    def _has_grounds(self, description: Description) -> Flags:
        """Others' jobs can suggest an estimate, but only the user's own can justify a limit."""
        levels, named = description.levels, description.found.questions.has("name")
        if self.exceedance:
            return levels[OWN].count > 0
        # The baseline cannot judge how far a user's other jobs speak for this one.
        return (
            (levels[SAME_REQUEST].count > 0) | (named & (levels[RELATIVES].count > 0)) | (description.kinds_known > 0)
        )

    def save(self, folder: Path) -> None:
        disk.make_folder(folder)
        (folder / "model.json").write_text(json.dumps({"features": inputs.VERSION, **asdict(self.setting)}))
        if self.exceedance:
            self.exceedance.save(folder / "exceedance.cbm")

    @classmethod
    def load(cls, folder: Path) -> Self:
        try:
            saved = json.loads((folder / "model.json").read_text())
            if saved.pop("features") != inputs.VERSION:
                raise OtherVersion("it was made by another version")
            setting = Setting(**saved)
        except (KeyError, TypeError, AttributeError):
            raise ValueError("model.json is not a model's") from None
        trees = folder / "exceedance.cbm"
        return cls(setting, Exceedance.load(trees) if trees.exists() else None)


class OtherVersion(ValueError):
    """The model is whole, but its trees read other inputs than this version gives."""
