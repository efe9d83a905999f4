"""Why an answer is less sure than usual, and why a limit was kept, raised or not given, in words."""

import math
from collections.abc import Iterator

import numpy as np

from haps_kg.models.history.advice import Advice, Basis
from haps_kg.models.history.estimator import Setting
from haps_kg.models.history.groups import Group
from haps_kg.models.history.kinds import NAME_NUMBERS
from haps_kg.models.history.similar import OWN, RELATIVES
from haps_kg.models.scoring import fewest_jobs
from haps_kg.models.shown import shower
from haps_kg.models.targets import MEMORY
from haps_kg.quantities import counted
from haps_kg.sites.nearest import past_cap

_NOTABLE = math.log(1.1)
_NEW_KIND = "this user has finished no job of this kind, so the answer leans on how much of a request their others use"
_QUALITIES = {
    "cache": "similar jobs' peaks seem to include file cache, so less may do",
    "estimated": "similar jobs' peaks on one node are estimated, not measured",
}


def of(advice: Advice, setting: Setting) -> list[list[str]]:
    """Energy and waits have no limit, and so nothing to remark on."""
    found, count = advice.description.found, len(advice.limit)
    if not found.among.target.asked:
        return [[] for _ in range(count)]
    name, kinds = found.among.target.name, (~found.questions.has("kind")).tolist()
    qualities = found.among.columns["memory_quality"][found.relatives[:, :5]]
    counts = (found.relatives[:, :5] >= 0) & (found.among.target is MEMORY)
    shown = {remark: ((qualities == one) & counts).any(axis=1).tolist() for one, remark in _QUALITIES.items()}
    remarks = []
    for row in range(count):
        said = [*_doubts(advice, row), *_outcome(advice, row), *(remark for remark in shown if shown[remark][row])]
        remarks.append([f"{name}: {remark}" for remark in said])
        if setting.has_names and found.levels[OWN].count[row] and kinds[row]:
            remarks[-1].append("no --name was given, so all of this user's jobs count as similar; a name does better")
        elif found.levels[OWN].count[row] and not found.levels[RELATIVES].count[row]:
            remarks[-1].append(_NEW_KIND)
    return remarks


def _excess(advice: Advice, row: int, cause: str) -> str:
    found = advice.description.found
    features, target = found.among.features, found.among.target
    if cause in NAME_NUMBERS:
        return "a number in its name may be a size, and few similar jobs had one like it"
    if cause in features.sizes:
        sizes = found.past(cause, found.relatives[row])
        own, low, high = found.questions[cause][row], np.fmin.reduce(sizes), np.fmax.reduce(sizes)
        seen = " to ".join(dict.fromkeys(features.shown(cause, float(size)) for size in (low, high)))
        shown = features.shown(cause, float(own))
        place = "is near few" if low <= own <= high or shown in seen.split(" to ") else "is outside those"
        return f"its {features.label(cause)} of {shown} {place} of similar jobs ({seen})"
    allocations = {"nodes": "fewer nodes", "gpus": "fewer GPUs", "cpus": "fewer CPUs"}
    allocations |= {"cpus": "more CPUs a node"} if target is MEMORY else {}
    return (
        f"it has {allocations[cause]} than similar jobs" if cause in allocations else "it asks for more than they did"
    )


def _doubts(advice: Advice, row: int) -> Iterator[str]:
    doubts, features = advice.description.doubts, advice.description.found.among.features
    if not doubts:
        return
    if causes := [_excess(advice, row, cause) for cause, excess in doubts.excess.items() if excess[row] > _NOTABLE]:
        causes[0] = causes[0].replace("they", "similar jobs")
        yield f"{' and '.join(dict.fromkeys(causes))}, so the limit allows for {doubts.growth[row]:.2g} times as much"
    for column in (column for column, unsaid in doubts.unsaid.items() if unsaid[row] and column in features.by_column):
        yield (
            f"similar jobs differ by their {features.label(column)}, which was not given, so the limit covers the "
            f"largest of them; give {features.option(column)}"
        )
    found = advice.description.found
    for size in (size for size in features.sizes if size not in found.hidden and (found.relatives[row] >= 0).any()):
        if np.isnan(found.past(size, found.relatives[row])).all():
            yield f"no similar job has its {features.label(size)} recorded, so the answer cannot follow it"
    if doubts.overdue[row]:
        yield f"{counted(int(doubts.overdue[row]), 'similar job')} ran on past any that finished, and may need more"
    if doubts.brief[row]:
        yield "most similar jobs ended between two samples of their memory, so the estimate is only a lower bound"


def _outcome(advice: Advice, row: int) -> Iterator[str]:
    decision = advice.decision
    assert decision
    short, show = decision.shortfall, shower(advice.description.found.among.target.name)
    asked, limit, wanted = advice.asked[row], advice.limit[row], decision.limits.wanted[row]
    if wanted > limit:
        yield past_cap(show(wanted), show(limit))
    if short.need[row] > asked:
        shown = [
            f"{counted(int(count), 'similar job')} {did}"
            for count, did in ((short.killed[row], "died at such a limit"), (short.larger[row], "needed more"))
            if count
        ]
        way_out = "; ask for more" + ", unless they are meant to stop there" * bool(short.killed[row])
        yield f"your {show(asked)} is too little: {' and '.join(shown)}" + way_out * bool(limit > asked)
    elif np.isnan(decision.time_min[row]) and (math.isnan(limit) or limit == asked):
        outcome = "no limit is advised" if math.isnan(asked) else "your request is kept"
        yield f"{why_kept(advice, row)}, so {outcome}"


def why_kept(advice: Advice, row: int) -> str:
    """Why a request that is not too small was not lowered."""
    description, decision = advice.description, advice.decision
    assert description.doubts and decision
    show = shower(description.found.among.target.name)
    calibration, group = decision.calibrations[row], Group(description.groups[row])
    risk = f"a risk of {advice.risk * 100:g}%"
    if not description.levels[OWN].count[row]:
        return "no finished job of this user is known"
    if group is Group.AFTER_KILL:
        return f"a similar job was killed at {show(description.doubts.killed_at[row])}"
    if np.isinf(description.doubts.floor[row]):
        return "nothing shows yet how much is enough"
    if calibration.level is None:
        return f"no limit kept {risk} on recent jobs of its group ({group.meaning})"
    if decision.basis[row] == Basis.NOTHING:
        finished = counted(description.levels[RELATIVES].count[row], "finished similar job")
        return f"{finished} cannot show {risk}, which takes {fewest_jobs(advice.risk)}"
    if not decision.has_evidence[row]:
        return "none of this user's finished jobs is like it"
    if not np.isnan(decision.time_min[row]):
        return "here --time-min gives the earlier start, and a lower --time would only add a chance of a kill"
    return "a lower limit would gain less than a kill could cost"
