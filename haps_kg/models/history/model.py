"""A history model: calibrated answers for one target, for `predict`, `backtest` and `train`'s test alike."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from haps_kg.models.history import exceedance, explanation, remarks, retention
from haps_kg.models.history.advice import Advice, Basis
from haps_kg.models.history.calibration import WINDOW, Trial, careful_level
from haps_kg.models.history.columns import Columns
from haps_kg.models.history.description import Description, describe, in_chunks
from haps_kg.models.history.estimator import Estimator, Setting, rounded_up
from haps_kg.models.history.kinds import with_kinds
from haps_kg.models.history.shortfall import shortfall
from haps_kg.models.history.similar import OWN, RELATIVES, SimilarJobs
from haps_kg.models.scoring import fewest_jobs
from haps_kg.models.site_limits import within_cap
from haps_kg.models.targets import ENERGY, WAIT, Floats, Ints

# A wait is given as the range between these chances of a longer one.
WAIT_RANGE = (0.9, 0.1)


@dataclass(frozen=True)
class Past:
    """A site's jobs, as they were known at an instant."""

    among: SimilarJobs
    now: float
    # Gives the trial for questions that leave out these columns, where `among` is not the whole history.
    trials: Callable[[frozenset[str]], Trial] | None = None

    @property
    def first_recent(self) -> int:
        """Older jobs are evidence for later ones, but lack their own, so nothing is learnt or tested on them."""
        return retention.first_recent(int(np.searchsorted(self.among.submitted, self.now)))


@dataclass(frozen=True)
class Forecast:
    """The limit is the request where that was kept, and for a wait, the top of its range."""

    estimate: Floats
    low: Floats
    limit: Floats
    group: Ints
    own_jobs: Floats  # how many of the user's have shown the target
    said: list[list[str]]
    first: Advice | None  # all that the first question's answer rests on

    def remarks(self, index: int) -> list[str]:
        return self.said[index]


def calibration_lag(jobs: int) -> int:
    """How many of a history's newest jobs `train` lets a calibration lack."""
    return min(jobs, retention.RECENT_JOBS) // 500


class HistoryModel:
    def __init__(self, past: Past, estimator: Estimator) -> None:
        self.past, self.estimator, self.among, self.target = past, estimator, past.among, past.among.target
        self._trials: dict[frozenset[str], Trial] = {}

    @classmethod
    def fit(cls, evidence: Past) -> Self:
        """With CatBoost, if there are enough jobs. The newest are left out, to test and calibrate it."""
        setting = Setting.of(evidence.among, evidence.now)
        trees = exceedance.fit(evidence.among, evidence.first_recent, setting.trained_until, setting.span)
        return cls(evidence, Estimator(setting, trees)) if trees else cls.baseline(evidence)

    @classmethod
    def baseline(cls, evidence: Past) -> Self:
        return cls(evidence, Estimator(Setting.of(evidence.among, evidence.now)).without_trees())

    @property
    def method(self) -> str:
        return "catboost" if self.estimator.exceedance else "like-jobs"

    @cached_property
    def features(self) -> list[str]:
        """Those declared that it reads, and that any job has."""
        read = {name for level in self.among.levels for name in level} | {"array_task_id"}
        read |= {"application", "partition"} if "kind" in read else set()
        declared = self.among.features.by_column
        return [column for column in declared if column in read and self.among.jobs[column].notna().any()]

    def hidden(self, no_name: bool, no_request: bool) -> frozenset[str]:
        """A question is short of a field only where jobs have it; a request is no clue where they have none."""
        setting = self.estimator.setting
        return self.among.hidden(no_name and setting.has_names, no_request or not setting.has_requests)

    def ways(self, questions: Columns) -> dict[frozenset[str], Ints]:
        """The questions by what they leave unsaid."""
        optional, request = () if self.target is WAIT else self.among.features.of_the_work, self.target.asked
        ways: dict[frozenset[str], list[Ints]] = {}
        for rows, said in questions.by_what_they_have(["name", request or "submitted", *optional]):
            hidden = self.hidden("name" not in said, bool(request) and request not in said) | (set(optional) - said)
            ways.setdefault(hidden, []).append(rows)
        return {hidden: np.sort(np.concatenate(parts)) for hidden, parts in ways.items()}

    def usual_ways(self) -> set[frozenset[str]]:
        """What questions are likely to leave unsaid: the name or the request, and features as the last job did."""
        [latest] = self.ways(self.among.columns.take(slice(-1, None)))
        lacking = latest & set(self.among.features.of_the_work)
        return {self.hidden(no_name, no_request) | lacking for no_name in (False, True) for no_request in (False, True)}

    def _described(self, questions: Columns) -> Iterator[tuple[Ints, Description]]:
        for hidden, chosen in self.ways(questions).items():
            for at in in_chunks(chosen):
                yield at, describe(self.among, questions.take(at), hidden)

    def estimate(self, questions: pd.DataFrame) -> Floats:
        estimates = np.full(len(questions), np.nan)
        for at, description in self._described(Columns.of(with_kinds(questions))):
            estimates[at] = self.estimator.estimates(description, self.estimator.curves(description))
        return estimates

    def tried(self, hidden: frozenset[str], first: float, last: float) -> Trial:
        """The jobs that can calibrate answers between two instants, asked about in the same way as those."""
        setting = self.estimator.setting
        start, before, end = map(int, np.searchsorted(self.among.submitted, [setting.trained_until, first, last]))
        rows = np.arange(start, end, setting.stride)
        rows = rows[rows >= max(before - WINDOW * setting.stride, retention.first_recent(before))]
        limits, groups = [], []
        for at in in_chunks(rows):
            description = describe(self.among, self.among.columns.take(at), hidden)
            limits.append(self.estimator.limits(description, self.estimator.curves(description)))
            groups.append(description.groups)
        return Trial.of(self.among, rows, np.concatenate(limits), np.concatenate(groups))

    def advice(self, questions: Columns, risk: float) -> Iterator[tuple[Ints, Advice]]:
        """`questions` are in order of `submitted`, and each is answered with what was known then."""
        now = questions["submitted"]
        # Outcomes are taken into the calibration at intervals, as they would be by a `train` after each ingest.
        interval = max(calibration_lag(int(np.searchsorted(self.among.submitted, now[:1].sum()))), 1)
        as_of = now[np.arange(len(now)) // interval * interval]
        for at, description in self._described(questions):
            curves, hidden = self.estimator.curves(description), description.found.hidden
            advice = Advice.of(description, curves, self.estimator.estimates(description, curves), risk)
            if self.target is not ENERGY:
                if hidden not in self._trials:
                    trials = self.past.trials
                    self._trials[hidden] = trials(hidden) if trials else self.tried(hidden, now[0], now[-1])
                self._set_limits(advice, self._trials[hidden], as_of[at])
            if self.target.asked:
                self._hold_to_request(advice)
            yield at, advice

    def _set_limits(self, advice: Advice, trial: Trial, as_of: Floats) -> None:
        description, risk = advice.description, WAIT_RANGE[1] if self.target is WAIT else advice.risk
        asked = list(zip(as_of.tolist(), description.groups.tolist(), strict=True))
        found = {(now, group): trial.calibration(now, risk, group) for now, group in sorted(set(asked))}
        advice.calibrations = [found[key] for key in asked]
        shown = np.array([one.level is not None for one in advice.calibrations])
        levels = np.array([careful_level(risk) if one.level is None else one.level for one in advice.calibrations])
        limits, fewest = self.estimator.limits(description, advice.curves, levels[:, None])[:, 0], fewest_jobs(risk)
        advice.limit[shown], advice.basis[shown] = limits[shown], Basis.CALIBRATED
        # Its own relatives may be enough to show the risk: the next is the largest of them all that seldom.
        many = ~shown & (description.levels[RELATIVES].count >= fewest) & bool(description.doubts)
        if (many := many & np.array([not one.killed for one in advice.calibrations])).any():
            most = rounded_up(np.fmax.reduce(description.closest[many, :fewest], axis=1), self.target)
            advice.limit[many], advice.basis[many] = np.maximum(limits[many], most), Basis.RELATIVES
        advice.limit[:] = np.maximum(advice.limit, np.ceil(advice.estimate))

    def _hold_to_request(self, advice: Advice) -> None:
        """Never above the request, unless relatives show that it is too small; and never past the partition's cap."""
        description = advice.description
        assert description.scaling and description.doubts
        advice.shortfall = short = shortfall(description.scaling, description.doubts)
        asked = advice.asked
        advice.wanted[:] = np.where(
            short.need > asked, rounded_up(short.need, self.target), np.fmin(advice.limit, asked)
        )
        advice.limit[:] = within_cap(advice.wanted, asked, advice.cap)
        advice.estimate[:] = np.where(np.isnan(short.estimate), advice.estimate, np.round(short.estimate))

    def answer(self, questions: pd.DataFrame | Columns, risk: float, with_remarks: bool = True) -> Forecast:
        estimate, low, limit, own_jobs = np.full((4, len(questions)), np.nan)
        groups, said, first = np.zeros(len(questions), np.int64), [list[str]()] * len(questions), None
        for at, advice in self.advice(Columns.of(questions), risk):
            estimate[at], limit[at], groups[at] = advice.estimate, advice.limit, advice.description.groups
            low[at] = np.minimum(np.fmin(advice.curves.passed_with(WAIT_RANGE[0]), advice.estimate), advice.estimate)
            own_jobs[at], first = advice.description.levels[OWN].count, first if at[0] else advice
            for index, some in enumerate(remarks.of(advice, self.estimator.setting) if with_remarks else ()):
                said[at[index]] = some
        return Forecast(estimate, low, limit, groups, own_jobs, said, first)

    def explain(self, question: pd.DataFrame | Columns, risk: float, private: bool) -> list[str]:
        [(_, advice)] = self.advice(Columns.of(question), risk)
        return explanation.lines(advice, self.estimator.exceedance, private)
