"""A model of one target at one site: the simple method alone, or CatBoost with it."""

import json
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from haps_kg.learning import features, like_jobs
from haps_kg.learning.curves import Curves, Stakes, ladder
from haps_kg.learning.exceedance import Exceedance
from haps_kg.learning.recall import Description, Recall
from haps_kg.learning.targets import MEMORY, TIME, WAIT, Flags, Floats, Target
from haps_kg.quantities import MIB

_CHUNK = 2000
_LIKE_WEIGHT = 0.5  # the most that the simple method counts for, beside CatBoost
# A wait is given as the range between these chances of a longer one.
WAIT_RANGE = (0.9, 0.1)


@dataclass(frozen=True)
class Advice:
    """For each question, before calibration picks a rung. NaN where there is no evidence."""

    estimate: Floats
    low: Floats
    rungs: Floats

    @classmethod
    def joined(cls, parts: list[Self]) -> Self:
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))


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


def sizes(jobs: pd.DataFrame, runtimes: Floats, target: Target) -> tuple[Floats, Floats]:
    """Each job's reservation of the target over time, and its CPU work."""
    cpus, limit = jobs.cpus.fillna(1).to_numpy(float), jobs.time_limit_s.to_numpy(float)
    if target is not MEMORY:
        return cpus * limit, cpus * limit
    runtimes = np.fmin(runtimes, limit)
    return jobs.memory_limit_bytes.to_numpy(float) * jobs.nodes.fillna(1).to_numpy(float) * runtimes, cpus * runtimes


def _log_odds(chances: Floats) -> Floats:
    chances = np.clip(chances, 1e-3, 1 - 1e-3)
    return np.log(chances / (1 - chances))


def _least_limit(description: Description) -> Floats:
    """No limit goes below what the last like job used, nor below what one that did not finish has already shown."""
    likes = description.levels[1]
    shown = np.fmax(np.where(likes.bound_age > likes.age, np.nan, likes.bound), likes.longest_running)
    beyond = ~(shown <= np.fmax.reduce(likes.values, axis=1))
    least = np.fmax(1.05 * likes.values[:, 0], np.where(beyond, 1.25 * shown, np.nan))
    # A name never seen may be any of the user's programs, or a larger one.
    stranger = 1.5 * np.fmax.reduce(description.levels[3].values, axis=1)
    return np.fmax(least, np.where(description.levels[2].count == 0, stranger, np.nan))


def _rounded_up(amounts: Floats, target: Target) -> Floats:
    """To what a person would write: whole minutes, or memory in steps of 1 to 2% and at least 16 MiB."""
    if target is MEMORY:
        step = np.maximum(16 * MIB, 2 ** (np.floor(np.log2(amounts)) - 6))
        return np.asarray(np.ceil(amounts / step) * step)
    return np.ceil(amounts / 60) * 60 if target is TIME else np.ceil(amounts)


@dataclass(frozen=True)
class Model:
    target: Target
    setting: Setting
    exceedance: Exceedance | None = None

    @property
    def method(self) -> str:
        return "catboost" if self.exceedance else "like-jobs"

    def simple(self) -> "Model":
        """The simple method learnt from no job, so every job is a fair test of it."""
        return Model(self.target, replace(self.setting, trained_until=0))

    def curves(self, description: Description) -> Curves:
        amounts = features.candidates(description, *self.setting.span)
        chances = like_jobs.chances(description, amounts)
        if self.exceedance:
            # A long series of like jobs knows its own shape better than trees that were fitted to everyone's.
            count = description.levels[1].count[:, None] * (self.target is not WAIT)
            weight = _LIKE_WEIGHT * count / (count + 20)
            odds = weight * _log_odds(chances) + (1 - weight) * _log_odds(self.exceedance.chances(description, amounts))
            chances = 1 / (1 + np.exp(-odds))
        return Curves(amounts, chances, description.asked)

    def _stakes(self, description: Description) -> Stakes:
        reservation, work = sizes(description.questions, description.runtimes, self.target)
        # Most heavy jobs that get killed have a name that was seldom seen, so their work counts for more.
        novelty = 1 + 2.5 / (1 + description.levels[2].count)
        # Square roots, so that large jobs take more of the risk, but not all of it.
        relative = (
            np.sqrt(np.nan_to_num(size / typical, nan=1))
            for size, typical in ((reservation, self.setting.typical_reservation), (work, self.setting.typical_work))
        )
        return Stakes(next(relative), next(relative), novelty, self.target is TIME)

    def _has_grounds(self, description: Description) -> Flags:
        """Others' jobs can suggest an estimate, but only the user's own can justify a limit."""
        levels = description.levels
        if self.exceedance:
            return levels[-2].count > 0
        # The simple method cannot judge how far a user's other jobs speak for this one.
        return (levels[1].count > 0) | (description.questions.name.notna().to_numpy(bool) & (levels[2].count > 0))

    def advise(self, description: Description) -> Advice:
        curves, levels = self.curves(description), description.levels
        amounts = curves.amounts if self.target is WAIT else np.fmax(curves.amounts, _least_limit(description)[:, None])
        rungs = ladder(curves, self._stakes(description), _rounded_up(amounts, self.target))
        if self.target is not WAIT:
            rungs[~self._has_grounds(description)] = np.nan
        blind = np.all([level.count == 0 for level in levels], axis=0)
        estimate = np.maximum(np.round(curves.estimate()), 1)
        low = np.fmin(curves.passed_with(WAIT_RANGE[0]), estimate)
        return Advice(np.where(blind, np.nan, estimate), np.where(blind, np.nan, low), rungs)

    def advise_all(self, recall: Recall, questions: pd.DataFrame, hidden: frozenset[str]) -> Advice:
        chunks = range(0, max(len(questions), 1), _CHUNK)
        return Advice.joined([self.advise(recall.describe(questions.iloc[i : i + _CHUNK], hidden)) for i in chunks])

    def save(self, folder: Path) -> None:
        folder.mkdir()
        (folder / "model.json").write_text(json.dumps({"features": features.VERSION, **asdict(self.setting)}))
        if self.exceedance:
            self.exceedance.save(folder / "exceedance.cbm")

    @classmethod
    def load(cls, folder: Path, target: Target, method: str) -> "Model":
        """Raises OSError or ValueError if its files are damaged, or were made for other inputs."""
        try:
            saved = json.loads((folder / "model.json").read_text())
            if saved.pop("features") != features.VERSION:
                raise ValueError("it was made by another version")
            setting = Setting(**saved)
        except (KeyError, TypeError, AttributeError):
            raise ValueError("model.json is not a model's") from None
        return cls(
            target, setting, Exceedance.load(folder / "exceedance.cbm", target) if method == "catboost" else None
        )
