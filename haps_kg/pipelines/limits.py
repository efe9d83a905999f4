"""The limits of a first attempt, from the baseline's distribution of a process's needs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from haps_kg.models.history import baseline
from haps_kg.models.history.doubts import ABOVE_A_BOUND
from haps_kg.models.limits import rounded_up
from haps_kg.models.targets import MEMORY, TIME, Floats, Target
from haps_kg.pipelines.budget import Choice, cheapest_within
from haps_kg.pipelines.needs import Line, Needs
from haps_kg.quantities import round_time

_STEPS, _MOST_TASKS = 200, 4000
_REACH = {MEMORY: 4, TIME: 30}  # of the candidates, in times the largest need
# Unused time is not billed, and a slow file system can double a run time, so time takes little of the risk.
_TIME_SHARE, _TIME_MARGIN, _LEAST_TIME_S = 0.25, 2, 600
_STANDARD_ERRORS, _LEAST_SHARE = 0.5, 0.6


@dataclass(frozen=True)
class Limit:
    amount: float  # with a formula, for the largest input seen
    formula: Line | None
    chance: float  # that a task needs more
    held: float  # the mean over its tasks of amount times seconds, with their retries


@dataclass(frozen=True)
class _Candidates:
    """Ascending limits, as multiples of a line. With no formula, the line is 1."""

    line: Line | None
    multiples: Floats
    amounts: Floats
    overhead: float
    chances: Floats
    held: Floats

    def limit(self, index: int) -> Limit:
        multiple, line = self.multiples[index], self.line
        formula = line and Line(multiple * line.base + self.overhead, multiple * line.per_byte)
        return Limit(self.amounts[index], formula, self.chances[index], self.held[index])


def _candidates(needs: Needs, target: Target, overhead: float, request: float | None) -> _Candidates:
    line, scale = needs.line, needs.scales
    ratios = needs.values / scale
    is_capped = needs.tops_at_a_guess and ratios.argmax() == needs.values.argmax()  # then retries cover the rest
    multiples = np.geomspace(np.median(ratios), (1 if is_capped else _REACH[target]) * ratios.max(), _STEPS)
    amounts = rounded_up(multiples * scale.max() + overhead, target)
    if not line:
        amounts = np.unique(np.append(amounts, [request] if request and request > overhead + multiples[0] else []))
        multiples = amounts - overhead
    # Evenly through the order of need, so that the largest is among them.
    some = np.argsort(ratios)[np.linspace(0, len(ratios) - 1, min(len(ratios), _MOST_TASKS)).round().astype(int)]
    chances = baseline.exceeded(ratios[None, some], multiples[None], prior=needs.usual_spread)[0].astype(float)
    chances[is_capped & (multiples >= ratios.max() * (1 - 1e-9))] = 0
    limits, runtimes = multiples[:, None] * scale[some] + overhead, needs.runtimes[some]
    doublings = np.ceil(np.log2((needs.values[some] + overhead) / limits)).clip(min=0)
    unseen = np.maximum(chances - (doublings > 0).mean(axis=1), 0)
    attempts = 2 ** (doublings + 1) - 1 + 2 * unseen[:, None]
    return _Candidates(line, multiples, amounts, overhead, chances, (limits * attempts) @ runtimes / len(some))


def _raised(needs: Needs, target: Target, overhead: float, requests: Floats) -> Limit | None:
    """Evidence that is too thin to lower a request can still show that it is too small."""
    if not (len(requests) and len(needs.values) and needs.values.max() > requests.max()):
        return None
    margin = 1 if needs.tops_at_a_guess else ABOVE_A_BOUND
    amount = rounded_up(np.array([margin * needs.values.max() + overhead]), target)[0]
    return Limit(amount, None, 0, amount * needs.runtimes.mean())


def time(needs: Needs, overhead: float, requests: Floats, risk: float) -> Limit | None:
    """None keeps the request."""
    if needs.doubt:
        return _raised(needs, TIME, overhead, requests)
    found = _candidates(needs, TIME, overhead, None)
    least = (1 if needs.tops_at_a_guess else _TIME_MARGIN) * (needs.values / needs.scales).max()
    safe = (found.chances <= _TIME_SHARE * risk) & (found.multiples >= least * (1 - 1e-9))
    limit = found.limit(int(np.argmax(safe))) if safe.any() else None
    if limit and limit.formula:
        limit = replace(limit, formula=replace(limit.formula, base=max(limit.formula.base, _LEAST_TIME_S)))
    elif limit:
        limit = replace(limit, amount=round_time(max(limit.amount, _LEAST_TIME_S)))
    if not len(requests) or (limit and limit.amount < requests.min()):
        return limit
    if limit and limit.formula and limit.held < requests.mean() * needs.runtimes.mean():
        return limit
    return _raised(needs, TIME, overhead, requests)


def _memory_choice(needs: Needs, overhead: float, requests: Floats, risk: float) -> Choice[Limit | None]:
    if needs.doubt:
        return Choice.only(_raised(needs, MEMORY, overhead, requests))
    request = requests.max() if len(requests) else None
    found, count = _candidates(needs, MEMORY, overhead, request), len(needs.values)
    suffices = request is not None and needs.values.max() <= request
    allowed = found.chances <= max(min(6 * risk, max(0.25, risk)), 0 if suffices else found.chances[-1])
    if suffices and not found.line:
        allowed &= found.amounts < requests.max()
    limits: list[Limit | None] = [found.limit(int(index)) for index in np.flatnonzero(allowed)]
    held, retries = found.held[allowed] * count, found.chances[allowed] * count
    if suffices:
        return Choice([*limits, None], np.append(held, requests.mean() * needs.runtimes.sum()), np.append(retries, 0))
    return Choice(limits, held, retries)


def allowed_retries(tasks: int, risk: float) -> float:
    """Less than the risk gives, since a pilot's own count of large tasks is a matter of chance."""
    half = _STANDARD_ERRORS / 2
    return max((math.sqrt(half**2 + risk * tasks) - half) ** 2, _LEAST_SHARE * risk * tasks)


def memory(
    processes: Sequence[tuple[Needs, Floats]], overhead: float, risk: float, retries: float
) -> list[Limit | None]:
    """From each process's needs and requests; None keeps the request. A retry costs at least a typical task."""
    choices = [_memory_choice(needs, overhead, requests, risk) for needs, requests in processes]
    typical = sum(one.held.min() for one in choices) / max(sum(len(needs.values) for needs, _ in processes), 1)
    return cheapest_within(choices, retries, max(typical, 1))
