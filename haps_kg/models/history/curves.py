"""A job's distribution, and the estimate and limits that follow from it."""

from dataclasses import dataclass

import numpy as np

from haps_kg.models.targets import Floats

# From bold to careful. Each is roughly the risk that the model believes it takes; calibration finds out what it really
# takes. Past the last, the request is kept.
RISK_LEVELS = np.geomspace(0.8, 0.0005, 37)
# At level r, a kill costs _KILL_PRICE / r typical jobs' reservations.
_KILL_PRICE = 0.1
# Lost work costs this many times itself at the middle level. It stays dear at bold levels: those are reached by
# being right about small jobs, which says little of the few heavy ones.
_WORK_PRICE, _MIDDLE_LEVEL, _WORK_POWER = 1, 0.04, 0.2
# A job that runs out of memory is taken to do so this far into its work.
_LOST_TO_MEMORY = 1 / 3
# However much there is to save, no one job is given a greater chance of a kill than this many times the level.
MOST_CHANCE_PER_LEVEL, _MOST_CHANCE = 6, 0.25


def most_chance(level: float | Floats) -> Floats:
    return np.minimum(MOST_CHANCE_PER_LEVEL * level, np.maximum(_MOST_CHANCE, level))


@dataclass(frozen=True)
class Curves:
    """For each job, ascending amounts and the chance that it uses more than each. No job uses more than its request."""

    amounts: Floats
    chances: Floats
    asked: Floats

    @property
    def top(self) -> Floats:
        return np.where(np.isnan(self.asked), self.amounts[:, -1], self.asked)

    def pieces(self) -> tuple[Floats, Floats]:
        """The distribution as points and their weights: one below each amount, and one at the top."""
        amounts, ones = self.amounts, np.ones((len(self.amounts), 1))
        points = np.hstack([amounts[:, :1] / 1.5, np.sqrt(amounts[:, 1:] * amounts[:, :-1]), self.top[:, None]])
        return points, np.maximum(-np.diff(np.hstack([ones, self.chances, 0 * ones]), axis=1), 0)

    def estimate(self) -> Floats:
        """The amount whose ratio to the true use, smaller over larger, is expected to be nearest to 1."""
        points, weights = self.pieces()
        below = np.cumsum(weights * points, axis=1) / points
        above = (_from_the_top(weights / points) - weights / points) * points
        return _chosen(points, (below + above).argmax(axis=1))

    def passed_with(self, chance: float | Floats) -> Floats:
        """The least amount that is passed with at most this chance; NaN if there is none."""
        enough = self.chances <= chance
        return np.where(enough.any(axis=1), _chosen(self.amounts, enough.argmax(axis=1)), np.nan)


def _chosen(matrix: Floats, columns: np.ndarray) -> Floats:
    return np.asarray(matrix[np.arange(len(matrix)), columns])


def _from_the_top(matrix: Floats) -> Floats:
    return np.cumsum(matrix[:, ::-1], axis=1)[:, ::-1]


@dataclass(frozen=True)
class KillCosts:
    """For each job, against a typical one: what its reservation is worth, and what its work is."""

    reservation: Floats
    work: Floats
    novelty: Floats  # from 1, for a name that was often seen
    work_grows_with_use: bool  # as for time; a job killed for memory loses its work whatever the limit


def limits_by_level(curves: Curves, costs: KillCosts, limits: Floats, levels: Floats) -> Floats:
    """A limit for each job and risk level, out of `limits`, which are the amounts rounded up. NaN keeps the request.

    `levels` has a row for each job, or one for them all.

    With a request, each level takes the limit that gives back most, less the price of a kill. That spends the risk
    where there is much to save, and beats any fixed quantile. With none, there is nothing to give back, so each
    level is a quantile.
    """
    chances, asked = curves.chances, curves.asked[:, None]
    points, weights = curves.pieces()
    lost = _from_the_top(weights * points)[:, 1:] / asked if costs.work_grows_with_use else _LOST_TO_MEMORY * chances
    # A killed job is run again at its request, so it saves nothing and its first attempt is wasted.
    gain = np.where(limits < asked, (1 - limits / asked - chances) * costs.reservation[:, None], -1)
    at_stake = np.nan_to_num(_WORK_PRICE * lost * (costs.work * costs.novelty)[:, None])
    unasked, by_level = np.isnan(curves.asked), []
    for level in levels.T[:, :, None]:
        price = _KILL_PRICE * chances / level + at_stake * (_MIDDLE_LEVEL / level) ** _WORK_POWER
        allowed = most_chance(level)
        worth = np.where(chances <= allowed, gain - price, -1)
        best = worth.argmax(axis=1)
        chosen = np.where(_chosen(worth, best) > 0, _chosen(limits, best), np.nan)
        by_level.append(
            np.where(unasked, Curves(limits, chances, curves.asked).passed_with(level), chosen)
            if unasked.any()
            else chosen
        )
    return np.array(by_level).T
