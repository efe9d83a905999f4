"""All that a model is told of some jobs that have not been submitted."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from haps_kg.models.history.columns import Columns
from haps_kg.models.history.doubts import Doubts, doubts
from haps_kg.models.history.groups import Group
from haps_kg.models.history.scaling import Scaling, other_kinds, scaling
from haps_kg.models.history.similar import DEPTH, OWN, RELATIVES, Found, Level, SimilarJobs
from haps_kg.models.targets import WAIT, Floats, Ints

_FEWEST_KINDS = 10
_CHUNK = 2000


@dataclass(frozen=True)
class Description:
    found: Found
    levels: list[Level]  # with the relatives' values scaled to each question's sizes
    scaling: Scaling | None  # a wait follows no size

    @cached_property
    def doubts(self) -> Doubts | None:
        return doubts(self.scaling) if self.scaling else None

    @property
    def groups(self) -> Ints:
        return self.doubts.group if self.doubts else np.full(len(self.found.questions), Group.ROUTINE)

    @cached_property
    def closest(self) -> Floats:
        """The values of the relatives nearest in size, or else of the closest level that has any."""
        values = self.levels[0].values.copy()
        for level in self.levels[1:]:
            empty = np.isnan(values[:, 0])
            values[empty, : level.values.shape[1]] = level.values[empty]
        return np.where(self.scaling.follows_size[:, None], self.scaling.values, values) if self.scaling else values

    @cached_property
    def other_kinds(self) -> Floats:
        """For the first job of a kind, what its user's other kinds began with, if they are enough to tell; else NaN."""
        shares, same_request = other_kinds(self.found)
        count, same = ((~np.isnan(values)).sum(axis=1, keepdims=True) for values in (shares, same_request))
        wanted = (self.levels[RELATIVES].count[:, None] == 0) & (count >= _FEWEST_KINDS)
        return np.where(wanted, np.where(same >= _FEWEST_KINDS / 2, same_request, shares), np.nan)

    @cached_property
    def kinds_known(self) -> Ints:
        return np.asarray((~np.isnan(self.other_kinds)).sum(axis=1))

    @cached_property
    def rescaled(self) -> Floats:
        """The user's last jobs, as if each had asked for as much as this one."""
        own, column = self.levels[OWN], self.found.among.target.asked or "cpus"
        shares = own.values / self.found.past(column, own.rows)
        return np.asarray(shares * self.found.questions[column][:, None])

    @cached_property
    def runtimes(self) -> Floats:
        """The mean run time of the closest similar jobs."""
        runtimes = np.full(len(self.found.questions), np.nan)
        for level in self.levels:
            total = np.nansum(self.found.past("runtime_s", level.rows[:, :DEPTH]), axis=1)
            runtimes = np.where(np.isnan(runtimes) & (total > 0), total / np.clip(level.count, 1, DEPTH), runtimes)
        return runtimes


def in_chunks(rows: Ints) -> list[Ints]:
    """As many as to describe at once; at least one chunk."""
    return np.split(rows, range(_CHUNK, len(rows), _CHUNK))


def describe(among: SimilarJobs, questions: Columns, hidden: frozenset[str] = frozenset()) -> Description:
    found = among.find(questions, hidden)
    if among.target is WAIT:
        return Description(found, found.levels, None)
    sized = scaling(found)
    related = [replace(one, values=sized.scaled(one.values, one.rows)) for one in found.levels[: RELATIVES + 1]]
    return Description(found, related + found.levels[RELATIVES + 1 :], sized)
