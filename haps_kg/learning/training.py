"""Fitting a model, testing it on later jobs, and deciding which model answers."""

import math
from dataclasses import dataclass

import numpy as np

from haps_kg.learning import exceedance, scoring
from haps_kg.learning.model import Model, Setting, sizes
from haps_kg.learning.predictor import Predictor
from haps_kg.learning.recall import Ints, Recall
from haps_kg.learning.scoring import Figures

TEST_RISK = 0.05
FEWEST_JOBS = 3
_HELD_OUT = 0.15
_MOST_TESTED = 4000
# Within this of the simple method's accuracy, savings decide.
_NEAR = 0.01
# A refit is due once the history has grown by this share, or this many jobs if that is more.
_GROWTH, _FEWEST_NEW = 0.15, 50


@dataclass(frozen=True)
class Tested:
    model: Model
    trained_jobs: int
    figures: Figures
    verdict: str  # in words
    passed: bool


def due_at(jobs: int) -> int:
    """The size of history at which a model made from so many jobs is refitted."""
    return jobs + max(_FEWEST_NEW, math.ceil(_GROWTH * jobs))


def setting_of(recall: Recall, now: float) -> Setting:
    count = int(np.searchsorted(recall.submitted, now))
    held = count - int(count * (1 - _HELD_OUT))
    jobs, ended = recall.jobs.iloc[:count], recall.outcomes.known[:count] < now
    values = recall.outcomes.value[:count][ended & recall.outcomes.settled[:count]]
    recent = jobs.iloc[-max(held, 50) :]
    runtimes = np.where(ended, jobs.runtime_s, np.nan)[-len(recent) :]
    typical = [
        float(size[size > 0].mean()) if (size > 0).any() else 1.0 for size in sizes(recent, runtimes, recall.target)
    ]
    return Setting(
        trained_until=float(recall.submitted[count - held]),
        stride=math.ceil(held / _MOST_TESTED),
        span=(float(np.quantile(values, 0.01)), float(2 * values.max())),
        has_names=bool(recent.name.notna().mean() > 0.5),
        has_requests=bool(recall.target.asked and recent[recall.target.asked].notna().mean() > 0.2),
        typical_reservation=typical[0],
        typical_work=typical[1],
    )


def measure(recall: Recall, model: Model, rows: Ints, now: float) -> Figures:
    """How the model's calibrated answers did on those of the rows that had ended by `now`."""
    rows = rows[recall.outcomes.known[rows] < now]
    answers = Predictor(recall, model).answer(recall.jobs.iloc[rows], TEST_RISK) if len(rows) else None
    if answers is None:
        return scoring.score(recall, rows, np.empty(0))
    return scoring.score(recall, rows, answers.estimate, answers.limit if recall.target.limit else None)


def _accuracy(recall: Recall, model: Model, rows: Ints) -> float:
    """Of its estimates alone, which needs no calibration."""
    hidden = Predictor(recall, model).hidden(False, False)
    estimate = model.advise_all(recall, recall.jobs.iloc[rows], hidden).estimate
    return scoring.score(recall, rows, estimate)["accuracy"] or 0


def contest(
    recall: Recall, now: float, current: Model | None, thorough: bool = True
) -> tuple[list[Tested], Model | None]:
    """The new models with their verdicts, and the model that answers from now on, which may be the current one.

    Without `thorough`, the figures that decide nothing are not worked out.
    """
    seen = recall.outcomes
    usable = seen.settled & (seen.known < now)
    if usable.sum() < FEWEST_JOBS:
        return [], current
    setting = setting_of(recall, now)
    simple = Model(recall.target, setting).simple()
    first, end = map(int, np.searchsorted(recall.submitted, [setting.trained_until, now]))
    rows = np.arange(first, end, setting.stride)
    rows = rows[usable[rows]]
    fitted = exceedance.fit(recall, setting.trained_until, setting.span) if len(rows) >= 20 else None
    baseline, tested = _accuracy(recall, simple, rows), []
    rival = _accuracy(recall, current, rows) if current and current.exceedance else 0
    if fitted:
        model = Model(recall.target, setting, fitted)
        figures = measure(recall, model, rows, now) | {"baseline_accuracy": baseline}
        near = baseline - _NEAR <= (figures["accuracy"] or 0) < baseline
        thriftier = near and (figures["saved"] or 0) > (measure(recall, simple, rows, now)["saved"] or 0)
        fault = _fault(figures, 0 if thriftier else baseline, rival)
        merit = "as accurate as the simple method, and saved more," if thriftier else "beat the simple method"
        trained = int((seen.settled & (seen.known < setting.trained_until)).sum())
        tested.append(Tested(model, trained, figures, fault or f"{merit} on later jobs", not fault))
        if not fault:
            return tested, model
    if rival > baseline:
        return tested, current
    why = (
        "CatBoost did no better, so the simple method answers"
        if fitted
        else "too few jobs for CatBoost, so the simple method answers"
    )
    figures = (
        measure(recall, simple, rows if fitted else np.flatnonzero(usable)[-_MOST_TESTED:], now) if thorough else {}
    )
    return [*tested, Tested(simple, 0, figures | {"baseline_accuracy": figures.get("accuracy")}, why, True)], simple


def kills_too_many(figures: Figures) -> str | None:
    """Twice the risk, and then some for chance: one burst can take a test well past it."""
    killed, jobs = figures["killed"] or 0, figures["jobs"] or 1
    too_many = killed > 2 * TEST_RISK + math.sqrt(TEST_RISK / jobs)
    return f"killed {killed:.1%} of later jobs at a risk of {TEST_RISK:.0%}" if too_many else None


def _fault(figures: Figures, baseline: float, rival: float) -> str | None:
    accuracy = figures["accuracy"] or 0
    if fault := kills_too_many(figures):
        return fault
    if accuracy < baseline:
        return f"less accurate than the simple method ({accuracy:.3f} against {baseline:.3f})"
    if accuracy < rival:
        return f"less accurate than the current model on the same jobs ({accuracy:.3f} against {rival:.3f})"
    return None
