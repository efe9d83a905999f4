"""How a job may need more than its finished relatives show: its group, and the least limit that the doubt allows.

A model learns these things only where a history has many examples. A kill costs too much to wait for those.
"""

from dataclasses import dataclass

import numpy as np

from haps_kg.models.history.groups import MOST_FEW, MOST_SOME, Group
from haps_kg.models.history.scaling import Scaling, gap, other_kinds
from haps_kg.models.history.similar import DEPTH, OWN_REQUEST, RELATIVES, SAME_REQUEST, Found
from haps_kg.models.history.timelines import taken
from haps_kg.models.targets import MEMORY, TIME, Flags, Floats, Ints

# A job is covered once this many relatives were at least as large. One could have been a trial that ended early.
_COVERING = 3
# Past the sizes seen, a need is allowed to grow in proportion, and always by this power more than was fitted.
_LEAST_WIDENING = 0.15
_MOST_WIDENING = 2
_NOTICEABLE = 1.05
_MARGIN = 1.1
ABOVE_A_BOUND, ABOVE_A_KILL = 1.25, 2
_ABOVE_OTHER_KINDS = 1.25
# In natural logarithms: how much relatives are taken to vary before they show it, and the most margin for being few.
_PRIOR_SPREAD, _MOST_MARGIN = 0.4, 0.5
_OVERDUE = 1.25  # times the longest that a finished relative took


@dataclass(frozen=True)
class Doubts:
    """For each question."""

    group: Ints
    floor: Floats  # the least limit; infinite where nothing shows how much is enough
    growth: Floats  # how many times more it may need than the relatives that cover it best
    excess: dict[str, Floats]  # the logarithm of that, for each cause alone
    overdue: Floats  # relatives that have run for longer than any that finished
    killed_at: Floats  # what a relative had when it was killed, if no other shows that to be enough
    brief: Flags  # no relative ran long enough for its memory to be sampled
    unsaid: dict[str, Flags]  # the features that it does not give, and that its relatives' use depends on


def _most(values: Floats) -> Floats:
    return np.asarray(np.fmax.reduce(values, axis=1))


def _rise(gaps: Floats) -> Floats:
    return np.fmax(gaps, 0)


def _covered(excess: Floats, counts: Flags) -> Floats:
    """The excess over the relatives that come nearest to covering the job."""
    rank = np.clip((counts.sum(axis=1) + 1) // 2, 1, _COVERING) - 1
    ordered = np.sort(np.where(counts, excess, np.inf), axis=1)[np.arange(len(rank)), rank]
    return np.where(np.isfinite(ordered), ordered, 0)


def _allocation_excess(found: Found, rows: Ints) -> dict[str, Floats]:
    """At worst, work divides evenly among CPUs or GPUs, data among nodes, and each CPU has its own memory."""
    cpus = gap(found, "cpus", rows)
    if found.among.target is MEMORY:
        nodes = np.nan_to_num(gap(found, "nodes", rows))
        return {"cpus": _rise(cpus - nodes), "nodes": _rise(-nodes)}
    if found.among.target is TIME:
        return {"cpus": _rise(-cpus), "gpus": _rise(-gap(found, "gpus", rows))}
    return {"cpus": np.zeros(rows.shape)}


def _size_excess(scaling: Scaling, gaps: list[Floats]) -> dict[str, Floats]:
    """What scaling the relatives may have missed. It is never trusted to make them smaller than any has been."""
    excess = {}
    for index, (size, apart) in enumerate(zip(scaling.sizes, gaps, strict=True)):
        power, error = scaling.powers[:, [index]], np.minimum(scaling.errors[:, [index]], _MOST_WIDENING)
        up = np.maximum(error, _LEAST_WIDENING * (power != 0)) + _rise(-power)
        if size in scaling.found.among.features.sizes:
            up = np.maximum(up, np.maximum(1 - power, _LEAST_WIDENING))
        excess[size] = up * _rise(apart) + np.where(power < 0, error, power) * _rise(-apart)
    return excess


def _growth(scaling: Scaling) -> tuple[Floats, dict[str, Floats], Flags]:
    """The growth, its causes, and whether the job is larger than every relative in some way."""
    found, rows, asked = scaling.found, scaling.found.relatives, scaling.found.among.target.asked
    gaps, counts = scaling.gaps(rows), rows >= 0
    for apart in gaps:  # one of unknown size cannot cover a job of known size
        counts = counts & (~np.isnan(apart) | ~(counts & ~np.isnan(apart)).any(axis=1, keepdims=True))
    sizes, allocation = _size_excess(scaling, gaps), _allocation_excess(found, rows)
    growth = _covered(sum(sizes.values()) + np.max(list(allocation.values()), axis=0), counts)
    causes = {cause: _covered(excess, counts) for cause, excess in (sizes | allocation).items()}
    amounts = [*gaps[: len(found.among.features.sizes)], gap(found, "cpus", rows)]
    if asked:
        # A user who raises a request knows something. It may be one of the causes above, so the two do not add up.
        untried = found.levels[SAME_REQUEST].count[:, None] < _COVERING
        amounts.append(raised := gap(found, asked, rows[:, :DEPTH]) * untried)
        causes[asked] = _covered(_rise(raised), ~np.isnan(raised))
        growth = np.maximum(growth, causes[asked])
    beyond = np.any([np.fmin.reduce(apart, axis=1) > 0 for apart in amounts], axis=0)
    return np.exp(np.minimum(growth, 20)), causes, beyond


def _nearest(scaling: Scaling, raised: Floats | float = 0) -> Floats:
    """The most that a near relative used. One that asked for more than this job, before its raise, counts for less."""
    found, rows, asked = scaling.found, scaling.rows[:, :DEPTH], scaling.found.among.target.asked
    lower = np.fmin(gap(found, asked, rows) - np.reshape(raised, (-1, 1)), 0) if asked else 0
    return _most(scaling.values[:, :DEPTH] * np.exp(lower))


def last_ended(found: Found) -> Ints:
    """The relatives that ended last, in whatever way: those with this request, if any has."""
    same, any_request = found.levels[SAME_REQUEST].ended, found.levels[RELATIVES].ended
    # With no name, a job with another request is most likely another program.
    named = found.questions.has("kind")[:, None]
    return np.where((same[:, :1] >= 0) | ~named, same, any_request)


def _killed_at(scaling: Scaling) -> Floats:
    seen, ended = scaling.found.among.outcomes, last_ended(scaling.found)
    values, killed = scaling.scaled(taken(seen.value, ended), ended), taken(seen.killed, ended) == 1
    bound = _most(np.where(killed, values, np.nan)[:, :5])
    lived = _most(np.where(~killed & (taken(seen.settled, ended) == 1), values, np.nan))
    return np.where(lived > bound, np.nan, bound)


def _shown_already(scaling: Scaling) -> Floats:
    """No limit goes below what the last such job used, nor below what one that did not finish has already shown."""
    found, same = scaling.found, scaling.found.levels[SAME_REQUEST]
    shown = np.fmax(np.where(same.bound_age > same.age, np.nan, same.bound), same.longest_running)
    last = np.where(scaling.follows_size, scaling.values[:, 0], same.values[:, 0])
    least = np.fmax(_NOTICEABLE * last, np.where(shown <= _most(same.values), np.nan, ABOVE_A_BOUND * shown))
    return np.fmax(least, np.where(found.levels[RELATIVES].count == 0, _for_a_new_kind(found), np.nan))


def _for_a_new_kind(found: Found) -> Floats:
    """It may be like any of the user's programs, or a larger one."""
    shares, same_request = other_kinds(found)
    most = np.fmax(_most(found.levels[OWN_REQUEST].values), _most(same_request))
    covered = (~np.isnan(same_request)).sum(axis=1) > 1
    return _ABOVE_OTHER_KINDS * np.where(covered, most, np.fmax(most, _most(shares)))


def _thin_margin(values: Floats) -> Floats:
    """How far the largest of a few relatives may be from the largest to come: the more they vary, the further."""
    logs, count = np.log(values), np.maximum((~np.isnan(values)).sum(axis=1), 1)
    squares = np.nansum((logs - (np.nansum(logs, axis=1) / count)[:, None]) ** 2, axis=1)
    return np.asarray(np.exp(np.fmin(np.sqrt((squares + _PRIOR_SPREAD**2) / count / count), _MOST_MARGIN)))


def _unsaid(scaling: Scaling) -> dict[str, Flags]:
    found, rows = scaling.found, scaling.found.relatives
    unsaid = dict(zip(scaling.sizes, scaling.unsaid.T, strict=True))
    for grouping in (one for one in found.among.features.groupings if one in found.hidden):
        keys = found.among.keys([grouping], rows)
        unsaid[grouping] = ((keys != keys[:, :1]) & (rows >= 0)).any(axis=1)
    return unsaid


def doubts(scaling: Scaling) -> Doubts:
    found, seen = scaling.found, scaling.found.among.outcomes
    count, nearest = found.levels[RELATIVES].count, _nearest(scaling)
    growth, causes, beyond = _growth(scaling)
    killed_at, unsaid = _killed_at(scaling), _unsaid(scaling)
    lacking = np.any([np.zeros(len(count), bool), *unsaid.values()], axis=0)
    # The first of a burst to end are its smallest, and memory has no clock that would show by how much.
    longest = _most(found.past("runtime_s", found.relatives))
    overdue = (found.running_for > _OVERDUE * longest[:, None]).sum(axis=1).astype(float)
    outrun = overdue / np.clip(count, 1, found.running_for.shape[1])
    briefs = taken(seen.brief, scaling.rows)
    sampled, brief = (
        _most(np.where(briefs == 0, scaling.values, np.nan)),
        (briefs == 1).any(axis=1) & ((briefs == 0).sum(axis=1) < MOST_FEW),
    )
    floors = [
        _shown_already(scaling),
        np.where(count <= MOST_SOME, nearest * _thin_margin(scaling.values[:, :DEPTH]), np.nan),
        np.where(
            growth > _NOTICEABLE,
            _MARGIN * growth * _nearest(scaling, causes.get(found.among.target.asked or "", 0)),
            np.nan,
        ),
        np.where(np.isnan(found.asked), ABOVE_A_KILL * killed_at * growth, np.inf * killed_at),
        np.where(lacking, ABOVE_A_BOUND * _most(taken(seen.value, found.relatives)), np.nan),
        np.where(outrun >= 1, np.inf, np.where(overdue > 0, (1 + outrun) * nearest, np.nan)),
        np.where(brief, np.inf, np.where((briefs[:, :DEPTH] == 1).any(axis=1), _NOTICEABLE * sampled, np.nan)),
    ]
    members = {
        Group.FIRST: (count == 0) & ~(killed_at > 0),
        Group.AFTER_KILL: killed_at > 0,
        Group.UNFINISHED: overdue > 0,
        Group.LARGER: beyond | (growth > _NOTICEABLE),
        Group.UNSAID: lacking,
        Group.FEW: count <= MOST_FEW,
        Group.SOME: count <= MOST_SOME,
    }
    group = np.select(list(members.values()), list(members), Group.ROUTINE)
    return Doubts(group, np.fmax.reduce(floors), growth, causes, overdue, killed_at, brief, unsaid)
