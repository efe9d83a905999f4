"""The grounds of a history model's answer to one question, in words."""

import math

import numpy as np

from haps_kg.models.history.advice import Advice, Basis
from haps_kg.models.history.description import Description
from haps_kg.models.history.exceedance import Exceedance
from haps_kg.models.history.groups import Group
from haps_kg.models.history.inputs import NEAREST, THE_REQUEST
from haps_kg.models.history.kinds import NAME_NUMBERS
from haps_kg.models.history.similar import DEPTH, RELATIVES, SAME_JOB
from haps_kg.models.shown import shower
from haps_kg.models.targets import Floats, Ints
from haps_kg.quantities import counted, show_instant

_SHOWN_JOBS = 8
_TRAITS = {"cpus": "this many CPUs", "time_limit_s": "this time limit", "memory_limit_bytes": "this much memory"}


def _alike(description: Description, level: int) -> str:
    found = description.found
    question, features = found.questions, found.among.features
    shared = found.among.levels[RELATIVES if level == NEAREST else level]
    said = [name for name in shared if question.has(name)[0]]
    is_application = "kind" in said and question["application"][0] == question["kind"][0]
    traits = ["this application" if is_application else "this name" if "name" in said else "a name like this"]
    traits = traits * ("kind" in said) + [
        f"this {features.label(name)}" for name in said if name in features.of_the_work
    ]
    traits += ["this request"] if "nodes" in shared else [_TRAITS[name] for name in said if name in _TRAITS]
    who = "your jobs" if "user" in shared else "everyone's jobs"
    return f"{who} with {' and '.join(traits)}" if traits else who


def _may_show(description: Description, level: int, private: bool) -> bool:
    return not private or level == NEAREST or "user" in description.found.among.levels[level]


def closest_level(description: Description, private: bool) -> int | None:
    if description.scaling and description.scaling.follows_size[0]:
        return NEAREST
    levels = range(SAME_JOB, len(description.levels))
    return next(
        (one for one in levels if description.levels[one].count[0] and _may_show(description, one, private)), None
    )


def jobs_at(description: Description, level: int) -> tuple[Ints, Floats]:
    """Their rows, and their values at the question's sizes."""
    source = description.scaling if level == NEAREST and description.scaling else description.levels[level]
    rows, values = source.rows[0, :DEPTH], source.values[0, :DEPTH]
    return rows[rows >= 0], values[rows >= 0]


def _span(description: Description, level: int) -> str:
    values, show = jobs_at(description, level)[1], shower(description.found.among.target.name)
    if not len(values):
        return "none has finished"
    scaled = description.scaling and level <= RELATIVES and description.scaling.follows_size[0]
    used = "would use, at this size," if scaled else "used"
    if len(values) == 1:
        return f"the only one {used} {show(values[0])}"
    which = f"the {len(values)} nearest" if level == NEAREST else f"the last {len(values)}"
    return f"{which} {used} {show(values.min())} to {show(values.max())}, median {show(float(np.median(values)))}"


def evidence(advice: Advice, private: bool) -> str | None:
    """In one line."""
    description, calibration = advice.description, advice.calibrations[0]
    if (level := closest_level(description, private)) is None:
        return None
    text = f"{description.found.among.target.name}: of {_alike(description, level)}, {_span(description, level)}"
    if (
        advice.basis[0] == Basis.CALIBRATED
        and calibration.jobs
        and "user" in description.found.among.levels[max(level, 0)]
    ):
        text += (
            f"; limits set this way would have killed {calibration.killed:,} of "
            f"{counted(calibration.jobs, 'recent job')} of its group ({Group(description.groups[0]).meaning})"
        )
    return text


def lines(advice: Advice, trees: Exceedance | None, private: bool) -> list[str]:
    """The similar jobs themselves, how use follows size, and what moves the chance of passing the limit."""
    description, among = advice.description, advice.description.found.among
    if (level := closest_level(description, private)) is None:
        return []
    target, show, features = among.target, shower(among.target.name), among.features
    said = [
        f"Why this {target.name}. The {'nearest' if level == NEAREST else 'newest'} of {_alike(description, level)}:"
    ]
    for row in jobs_at(description, level)[0][:_SHOWN_JOBS]:
        job = among.jobs.iloc[row]
        asked = f" of {show(job[target.asked])}" if target.asked and job[target.asked] > 0 else ""
        label = " ".join(str(job[name]) for name in ("job_id", "name") if job[name] == job[name])
        work = (name for name in features.of_the_work if job[name] == job[name])
        label += "".join(f", {features.label(name)} {features.shown(name, job[name])}" for name in work)
        used = show(among.outcomes.value[row]) + asked
        said.append(f"  {show_instant(job.submitted)[:10]}  {used:<22}{job.state:<14} {label}")
    return [*said, *_powers(description), *_factors(advice, trees, private)]


def _powers(description: Description) -> list[str]:
    if not (scaling := description.scaling):
        return []
    features = description.found.among.features
    names = dict(zip(NAME_NUMBERS, ("first", "second", "third"), strict=True))
    return [
        f"Twice the {f'{names[size]} number in the name' if size in names else features.label(size)} "
        f"multiplies it by {2**power:.2f}."
        for size, power in zip(scaling.sizes, scaling.powers[0], strict=True)
        if abs(power) > 0.02
    ]


def _factors(advice: Advice, trees: Exceedance | None, private: bool) -> list[str]:
    description, curves, limit = advice.description, advice.curves, advice.limit[0]
    amount = float(limit if limit > 0 and not limit >= advice.asked[0] else advice.estimate[0])
    if not amount < curves.top[0]:  # the model gives no chance past the request, or past all that it has seen
        return []
    chance = np.interp(math.log(amount), np.log(curves.amounts[0]), curves.chances[0])
    share, show = f"{chance:.0%}" if chance >= 0.01 else "under 1%", shower(description.found.among.target.name)
    said = [f"The model puts the chance of passing {show(amount)} at {share}."]
    said += ["  That is its raw figure. The limit is set by the kills counted in the job's group."] * bool(
        amount == limit
    )
    if not trees:
        return [*said, "  The baseline goes by these jobs alone."]
    pulls: dict[str, tuple[float, int]] = {}
    for level, pull in trees.pulls(description, amount).items():
        what = "the request itself" if level == THE_REQUEST else _alike(description, level)
        pulls[what] = pulls.get(what, (0, 0))[0] + pull, level
    for what, (pull, level) in sorted(pulls.items(), key=lambda item: -abs(item[1][0]))[:3]:
        shown = level != THE_REQUEST and _may_show(description, level, private)
        detail = f": {_span(description, level)}" if shown else ""
        said.append(f"  {'Raised' if pull > 0 else 'Lowered'}{' much' if abs(pull) > 1 else ''} by {what}{detail}.")
    return said
