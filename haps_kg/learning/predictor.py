"""Calibrated answers from one model. `predict`, `backtest` and the test before publication all come through here."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from haps_kg.learning import features
from haps_kg.learning.calibration import WINDOW, Calibration, Trial
from haps_kg.learning.model import WAIT_RANGE, Advice, Model
from haps_kg.learning.recall import Description, Ints, Recall
from haps_kg.learning.targets import ENERGY, TIME, WAIT, Flags, Floats
from haps_kg.quantities import round_memory, round_time

# Remembers the limits of a trial under a name, or computes them.
Memo = Callable[[str, Callable[[], Floats]], Floats]
_CHUNK = 2000
_RECALIBRATIONS = 500  # in a stretch of jobs as long as the history before it


@dataclass(frozen=True)
class Answers:
    """For each question. The limit is the request where that was kept, and for a wait, the top of its range."""

    estimate: Floats
    low: Floats
    limit: Floats
    short: Flags  # like jobs show that the request is too small
    own_jobs: Floats  # how many of the user's have shown the target
    calibrations: list[Calibration]


class Predictor:
    def __init__(self, recall: Recall, model: Model, memo: Memo | None = None) -> None:
        self.recall, self.model, self.target = recall, model, model.target
        self._memo: Memo = memo or (lambda _, compute: compute())
        self._trials: dict[frozenset[str], Trial] = {}

    def hidden(self, no_name: bool, no_request: bool) -> frozenset[str]:
        """A question is short of a field only where jobs have it; a request is no clue where they have none."""
        setting = self.model.setting
        return self.target.hidden(no_name and setting.has_names, no_request or not setting.has_requests)

    def _hidden_of(self, questions: pd.DataFrame) -> list[frozenset[str]]:
        no_request = questions[self.target.asked or "submitted"].isna().tolist()
        ways = {(a, b): self.hidden(a, b) for a in (False, True) for b in (False, True)}
        return [ways[way] for way in zip(questions.name.isna().tolist(), no_request, strict=True)]

    def describe(self, question: pd.DataFrame) -> Description:
        return self.recall.describe(question, self._hidden_of(question)[0])

    def trial_rows(self, first: float, last: float) -> Ints:
        """The jobs that can calibrate answers given between two instants."""
        submitted, setting = self.recall.submitted, self.model.setting
        start, before, end = map(int, np.searchsorted(submitted, [setting.trained_until, first, last]))
        rows = np.arange(start, end, setting.stride)
        return rows[rows >= before - WINDOW * setting.stride]

    def trial(self, hidden: frozenset[str], first: float, last: float) -> Trial:
        """Past jobs asked about in the same way, so that leaving something unsaid does not bend the risk."""
        if hidden not in self._trials:
            rows = self.trial_rows(first, last)
            rungs = self._memo(
                "+".join(sorted(hidden)),
                lambda: self.model.advise_all(self.recall, self.recall.jobs.iloc[rows], hidden).rungs,
            )
            self._trials[hidden] = Trial(self.recall, rows, rungs)
        return self._trials[hidden]

    def answer(self, questions: pd.DataFrame, risk: float) -> Answers:
        """`questions` are in order of `submitted`, and each is answered with what was known then."""
        count, now = len(questions), questions.submitted.to_numpy(float)
        estimate, low, limit = np.full((3, count), np.nan)
        answers = Answers(
            estimate, low, limit, np.zeros(count, bool), np.zeros(count), [Calibration(None, 0, 0)] * count
        )
        ways = self._hidden_of(questions)
        # Outcomes are taken into the calibration at intervals, as they would be by regular ingests.
        interval = max(int(np.searchsorted(self.recall.submitted, now[:1].sum())) // _RECALIBRATIONS, 1)
        as_of = now[np.arange(count) // interval * interval]
        for hidden in set(ways):
            chosen = np.flatnonzero([way == hidden for way in ways])
            for first in range(0, len(chosen), _CHUNK):
                at = chosen[first : first + _CHUNK]
                description = self.recall.describe(questions.iloc[at], hidden)
                advice = self.model.advise(description)
                answers.estimate[at], answers.low[at] = advice.estimate, advice.low
                answers.own_jobs[at] = description.levels[-2].count
                if self.target is not ENERGY:
                    self._calibrate(answers, at, advice, self.trial(hidden, now[0], now[-1]), as_of[at], risk)
                if self.target.asked:
                    self._hold_to_request(answers, at, description, questions[self.target.asked].to_numpy(float)[at])
        return answers

    def _calibrate(self, answers: Answers, at: Ints, advice: Advice, trial: Trial, as_of: Floats, risk: float) -> None:
        found = {
            instant: trial.calibrate(instant, WAIT_RANGE[1] if self.target is WAIT else risk)
            for instant in np.unique(as_of)
        }
        for index, row, instant in zip(at.tolist(), advice.rungs, as_of, strict=True):
            calibration = answers.calibrations[index] = found[instant]
            answers.limit[index] = np.nan if calibration.rung is None else row[calibration.rung]
        answers.limit[at] = np.maximum(answers.limit[at], np.ceil(advice.estimate))

    def _hold_to_request(self, answers: Answers, at: Ints, description: Description, asked: Floats) -> None:
        """Never above the request, unless like jobs show that it is too small."""
        same_request, same_name = description.levels[1], description.levels[2]
        recent = same_request.died_at
        dying = (same_request.at_limit >= np.maximum(2, (same_request.ended + 1) / 2)) & ~(asked > 1.02 * recent)
        named = description.questions.name.notna().to_numpy() & (same_name.count >= 3)
        larger = named & (same_request.count == 0) & (np.fmin.reduce(same_name.values[:, :5], axis=1) > asked)
        need = np.where(larger, 1.25 * np.fmax.reduce(same_name.values[:, :5], axis=1), 2 * np.fmin(asked, recent))
        cap = description.questions[self.target.cap].to_numpy(float)
        rounded = round_time if self.target is TIME else round_memory
        limit = np.fmin(answers.limit[at], asked)
        for row in np.flatnonzero(dying | larger):
            limit[row] = np.fmax(np.fmin(rounded(need[row]), cap[row]), asked[row])
        answers.limit[at], answers.short[at] = limit, dying | larger
        answers.estimate[at] = np.where(larger, features.median(same_name.values[:, :5]), answers.estimate[at])
