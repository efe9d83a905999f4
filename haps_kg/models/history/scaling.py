"""How a job's need follows its sizes. Trees cannot extrapolate, so relatives are first scaled to the job's own size.

Among a job's relatives, the logarithm of the use is fitted as a plane in the logarithms of the sizes, with most weight
on the nearest. The sizes are the amounts that the ontology declares, and the numbers in the job's name.
"""

from dataclasses import dataclass

import numpy as np

from haps_kg.models.history.kinds import NAME_NUMBERS
from haps_kg.models.history.similar import LONG_DEPTH, Found
from haps_kg.models.history.timelines import taken
from haps_kg.models.targets import Flags, Floats, Ints

# Before any job is seen, in natural logarithms: how far a power is from 0, and a use from the plane.
_PRIOR_POWER, _PRIOR_SPREAD = 1.0, 0.2
_MOST_POWER = 3
# Relatives come in bursts of one size, so however many they are, they count as no more than this.
_MOST_WEIGHT = 24
_NEAR = 0.7  # the gap in size at which a relative counts half
# Most numbers in names are mere counts, so one is a size only if its power is this many standard errors from 0.
_CLEAR = 3
_LEAST_PULL = 0.2  # a declared size sets the order of relatives even where no power is seen


@dataclass(frozen=True)
class Scaling:
    """For each question; `powers` and `errors` have a column for each size."""

    found: Found
    sizes: tuple[str, ...]
    powers: Floats  # twice the size needs 2 to this power as much
    errors: Floats  # how much higher or lower the power may be
    rows: Ints  # the nearest relatives, in sizes and then in request, from the nearest
    values: Floats  # what they would have used at the question's sizes
    distances: Floats
    follows_size: Flags  # its sizes tell its relatives apart
    unsaid: Flags  # for each size: the need follows it, and the question does not give it

    def gaps(self, rows: Ints) -> list[Floats]:
        return [gap(self.found, size, rows) for size in self.sizes]

    def scaled(self, values: Floats, rows: Ints) -> Floats:
        return values * _factors(self.powers, self.gaps(rows))


def _logs(values: Floats) -> Floats:
    """An empty input is smaller than any other, and a negative amount says nothing of scale."""
    return np.log(np.where(values > 0, values, np.where(values == 0, 0.5, np.nan)))


def _past(found: Found, size: str, rows: Ints) -> Floats:
    logs = taken(found.among.remembered(size, _logs), rows)
    if size in NAME_NUMBERS:  # the jobs of one application may have unlike names
        logs[found.among.keys(["family"], rows) != found.questions.keys(["family"])[:, None]] = np.nan
    return logs


def gap(found: Found, column: str, rows: Ints) -> Floats:
    """The logarithm of the question's amount over each job's; NaN where either has none."""
    return _logs(found.questions[column])[:, None] - _past(found, column, rows)


def _factors(powers: Floats, gaps: list[Floats]) -> Floats | float:
    shifts = [powers[:, [index]] * np.nan_to_num(gap) for index, gap in enumerate(gaps)]
    return np.exp(np.clip(np.sum(shifts, axis=0), -20, 20)) if shifts else 1.0


def _plane(axes: list[Floats], heights: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """A ridge regression for each question: the slope along each axis, and its standard error."""

    def centred(values: Floats) -> Floats:
        known = weights * ~np.isnan(values)
        mean = np.nansum(values * known, axis=1) / np.maximum(known.sum(axis=1), 1e-9)
        return np.asarray(np.nan_to_num(values - mean[:, None]) * np.sqrt(weights))

    x, y, identity = np.stack([centred(axis) for axis in axes], axis=1), centred(heights)[:, :, None], np.eye(len(axes))
    squares, products, variance = x @ x.transpose(0, 2, 1), x @ y, np.full(len(y), _PRIOR_SPREAD**2)
    for _ in range(2):  # the first fit only shows how far uses are from the plane
        inverse = np.linalg.inv(squares + variance[:, None, None] / _PRIOR_POWER**2 * identity)
        slopes, errors = inverse @ products, np.sqrt(variance[:, None] * np.einsum("nii->ni", inverse))
        misses = ((y - x.transpose(0, 2, 1) @ slopes) ** 2).sum(axis=(1, 2))
        spare = np.maximum(weights.sum(axis=1) - 1 - np.einsum("nij,nji->n", inverse, squares), 0)
        variance = (misses + _PRIOR_SPREAD**2) / (spare + 1)
    return slopes[:, :, 0], errors


def _request_distances(found: Found) -> Floats:
    """Any other request is a step away, since it is often another program under the same name."""
    total = np.zeros(found.relatives.shape)
    for column in ("cpus", *filter(None, [found.among.target.asked])):
        apart = np.abs(np.nan_to_num(gap(found, column, found.relatives)))
        total += 0.3 * apart + 0.1 * (apart > 0)
    return total


def scaling(found: Found) -> Scaling:
    rows, declared = found.relatives, found.among.features.sizes
    sizes = (*declared, *(number for number in NAME_NUMBERS if found.questions.has(number).any()))
    values, gaps = taken(found.among.outcomes.value, rows), [gap(found, size, rows) for size in sizes]
    distances = _request_distances(found) + 0.02 * np.log1p(np.arange(rows.shape[1]))
    distances[rows < 0] = np.inf
    powers, errors = np.zeros((2, len(rows), len(sizes)))
    follows, unsaid = np.zeros(len(rows), bool), np.zeros(powers.shape, bool)
    if any(not np.isnan(found.among.remembered(size, _logs)).all() for size in sizes):
        apart = distances + sum(_apart(one) for one in gaps[: len(declared)])
        weights = np.nan_to_num(1 / (1 + ((apart - np.fmin(apart.min(axis=1), 1e9)[:, None]) / _NEAR) ** 2))
        weights *= np.minimum(_MOST_WEIGHT / np.maximum(weights.sum(axis=1), 1e-9), 1)[:, None]
        axes = [_past(found, column, rows) for column in (*sizes, "cpus")]
        slopes, errors = (part[:, :-1] for part in _plane(axes, np.log(values), weights))
        clear, is_declared = np.abs(slopes) > _CLEAR * errors, np.arange(len(sizes)) < len(declared)
        # A need seldom falls as a size grows, so that has to be clear too.
        powers = np.clip(slopes, -_MOST_POWER, _MOST_POWER) * (clear | (is_declared & (slopes > 0)))
        errors = np.abs(slopes - powers) + 2 * errors
        pulls = np.maximum(np.abs(powers), _LEAST_PULL * is_declared)
        for index, one in enumerate(gaps):
            distances += pulls[:, [index]] * _apart(one)
            follows |= (pulls[:, index] > 0) & (np.nan_to_num(one) != 0).any(axis=1)
        unsaid = clear & (np.abs(powers) > 0.1) & np.isnan([found.questions[size] for size in sizes]).T
    order = np.argsort(distances, axis=1, kind="stable")[:, :LONG_DEPTH]
    nearest = np.take_along_axis(rows, order, axis=1)
    scaled, distances = (np.take_along_axis(one, order, axis=1) for one in (values * _factors(powers, gaps), distances))
    return Scaling(found, sizes, powers, errors, nearest, scaled, distances, follows, unsaid)


def _apart(gaps: Floats) -> Floats:
    """A relative of unknown size is taken to be a factor of e away, if any has a size."""
    return np.where(np.isnan(gaps), ~np.isnan(gaps).all(axis=1, keepdims=True), np.abs(gaps))


def other_kinds(found: Found) -> tuple[Floats, Floats]:
    """What the first jobs of the user's other kinds would use of this job's request; and those that had the same."""
    values, asked = taken(found.among.outcomes.value, found.pioneers), found.among.target.asked
    apart = np.nan_to_num(gap(found, asked, found.pioneers)) if asked else np.zeros(values.shape)
    return values * np.exp(apart), np.where(apart == 0, values, np.nan)
