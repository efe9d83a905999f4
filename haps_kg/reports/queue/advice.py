"""The answers of a backtest, as the queue takes them."""

from dataclasses import replace

import numpy as np

from haps_kg.models import scoring
from haps_kg.models.history import scores
from haps_kg.models.history.replay import Replay
from haps_kg.models.history.similar import SimilarJobs
from haps_kg.models.targets import MEMORY, TIME
from haps_kg.reports.queue.outcomes import Advice, no_advice
from haps_kg.slurm.backfill import Backfill


def _with_memory(advice: Advice, among: SimilarJobs, replay: Replay) -> Advice:
    """A job whose peak was not recorded keeps its request, since nothing shows whether it would have lived."""
    used = among.outcomes.value[replay.rows]
    asked = scores.requests(among, replay.rows)
    is_lowered = (replay.limit < asked) & ~np.isnan(used)
    is_killed = scoring.kills(replay.limit, asked, used, among.outcomes.at_limit[replay.rows])
    return replace(advice, memory=np.where(is_lowered, replay.limit, np.nan), lacks_memory=is_lowered & is_killed)


def advice_under(backfill: Backfill, replays: list[tuple[SimilarJobs, Replay]]) -> Advice:
    advice = replace(no_advice(len(replays[0][1].rows)), backfill=backfill)
    for among, replay in replays:
        if among.target is MEMORY:
            advice = _with_memory(advice, among, replay)
        if among.target is TIME:
            limit, time_min = replay.elsewhere.get(backfill, (replay.limit, replay.time_min))
            advice = replace(advice, time=limit, time_min=time_min)
    return advice
