"""An answer's grounds and doubts, in words."""

import math
from collections.abc import Callable

import numpy as np

from haps_kg.learning.calibration import fewest_jobs
from haps_kg.learning.recall import DEPTH, Description
from haps_kg.learning.targets import TARGETS, Target
from haps_kg.quantities import counted, show_duration, show_energy, show_instant, show_size
from haps_kg.sizing.answering import Answered

SHOW: dict[str, Callable[[float], str]] = {
    "time": show_duration,
    "memory": show_size,
    "energy": show_energy,
    "wait": show_duration,
}
_SHOWN_JOBS = 8


def _alike(target: Target, description: Description, level: int) -> str:
    question = description.questions.iloc[0]
    fields = [name for name in target.levels[level] if question[name] == question[name]]
    words = {"name": "this name", "family": "a name like this", "cpus": "this many CPUs", "partition": "this partition"}
    words |= {"time_limit_s": "this time limit", "memory_limit_bytes": "this much memory"}
    whole = "gpus" in fields and "nodes" in target.levels[level]
    traits = [words[name] for name in fields if name in words and not (whole and name not in ("name", "partition"))]
    traits += ["this request"] if whole else []
    who = "your jobs" if "user" in target.levels[level] else "everyone's jobs"
    return f"{who} with {' and '.join(traits)}" if traits else who


def _may_show(one: Answered, level: int) -> bool:
    return not one.private or "user" in one.predictor.target.levels[level]


def _closest(one: Answered, description: Description) -> int | None:
    return next(
        (index for index, likes in enumerate(description.levels) if likes.count[0] and _may_show(one, index)), None
    )


def _span(target: Target, description: Description, level: int) -> str:
    values, show = description.levels[level].values[0, :DEPTH], SHOW[target.name]
    values = values[~np.isnan(values)]
    verb = "waited" if target.name == "wait" else "used"
    if len(values) == 1:
        return f"the only one {verb} {show(values[0])}"
    return (
        f"the last {len(values)} {verb} {show(values.min())} to {show(values.max())}, "
        f"median {show(float(np.median(values)))}"
    )


def evidence(one: Answered, description: Description) -> str | None:
    target, level = one.predictor.target, _closest(one, description)
    if level is None:
        return None
    text = f"{target.name}: of {_alike(target, description, level)}, {_span(target, description, level)}"
    calibration = one.answers.calibrations[0]
    if target.limit and calibration.rung is not None and one.answers.own_jobs[0]:
        text += (
            f"; limits set this way would have killed {calibration.killed:,} "
            f"of {counted(calibration.jobs, 'recent job')}"
        )
    return text


def model_names(found: dict[str, Answered]) -> str:
    names = {"catboost": "CatBoost", "like-jobs": "simple method"}
    return ", ".join(
        f"{name} {names[one.predictor.model.method]} (model {one.entry.number})" for name, one in found.items()
    )


def doubts(found: dict[str, Answered], index: int, risk: float) -> list[str]:
    """Why a limit was kept, raised or not given."""
    said = []
    for name in (target.name for target in TARGETS.values() if target.asked):
        if name not in found:
            continue
        one, target = found[name], TARGETS[name]
        asked, limit = one.questions[target.asked or ""].iloc[index], one.answers.limit[index]
        outcome = "no limit is advised" if math.isnan(asked) else "your request is kept"
        calibration = one.answers.calibrations[index]
        if one.answers.short[index]:
            way_out = (
                "ask for more, unless they are meant to stop there" if limit != asked else "the partition gives no more"
            )
            said.append(f"{name}: like jobs keep dying at this limit, or need more; {way_out}")
        elif not one.answers.own_jobs[index]:
            estimate = "there is no estimate" if one.private else "the estimate is from others'"
            said.append(f"{name}: no finished job of this user is known, so {estimate} and {outcome}")
        elif calibration.rung is None and calibration.jobs < fewest_jobs(risk):
            least = f", and the lowest that they can is {1 / (calibration.jobs + 1):.0%}" if calibration.jobs else ""
            said.append(
                f"{name}: {counted(calibration.jobs, 'past job')} cannot show a "
                f"risk of {risk * 100:g}%{least}; {outcome}"
            )
        elif calibration.rung is None:
            said.append(f"{name}: no limit kept a risk of {risk * 100:g}% on recent jobs, so {outcome}")
        elif not limit < asked and not (math.isnan(asked) and limit > 0):
            said.append(
                f"{name}: {'like jobs vary too much' if math.isnan(asked) else 'a lower limit is not worth its risk'}, "
                f"so {outcome}"
            )
    return said


def explanation(one: Answered, description: Description) -> str | None:
    """The like jobs themselves, and what moves the chance of passing the limit."""
    target, level = one.predictor.target, _closest(one, description)
    if level is None:
        return None
    show, jobs, seen = SHOW[target.name], one.predictor.recall.jobs, one.predictor.recall.outcomes
    lines = [f"Why this {target.name}. The newest of {_alike(target, description, level)}:"]
    for row in (row for row in description.levels[level].rows[0, :_SHOWN_JOBS] if row >= 0):
        job = jobs.iloc[row]
        asked = f" of {show(job[target.asked])}" if target.asked and job[target.asked] > 0 else ""
        label = " ".join(str(job[name]) for name in ("job_id", "name") if job[name] == job[name])
        lines.append(
            f"  {show_instant(job.submitted)[:10]}  {show(seen.value[row]) + asked:<22}{job.state:<14} {label}"
        )
    lines += _factors(one, description)
    return "\n".join(lines)


def _factors(one: Answered, description: Description) -> list[str]:
    target, model, answers = one.predictor.target, one.predictor.model, one.answers
    lowered = (
        target.limit and not answers.short[0] and answers.limit[0] > 0 and not answers.limit[0] >= description.asked[0]
    )
    amount = float(answers.limit[0] if lowered else answers.estimate[0])
    curves = model.curves(description)
    chance = np.interp(math.log(amount), np.log(curves.amounts[0]), curves.chances[0])
    lines = [
        f"The model puts the chance of passing {SHOW[target.name](amount)} at "
        f"{f'{chance:.0%}' if chance >= 0.01 else 'under 1%'}."
    ]
    if not model.exceedance:
        return [*lines, "  The simple method goes by these jobs alone."]
    pulls: dict[str, tuple[float, int]] = {}
    for level, pull in model.exceedance.pulls(description, amount).items():
        what = "the request itself" if level < 0 else _alike(target, description, level)
        pulls[what] = pulls.get(what, (0, 0))[0] + pull, level
    for what, (pull, level) in sorted(pulls.items(), key=lambda item: -abs(item[1][0]))[:3]:
        detail = (
            ""
            if level < 0 or not _may_show(one, level)
            else f": {_span(target, description, level) if description.levels[level].count[0] else 'none has finished'}"
        )
        lines.append(f"  {'Raised' if pull > 0 else 'Lowered'}{' much' if abs(pull) > 1 else ''} by {what}{detail}.")
    return lines
