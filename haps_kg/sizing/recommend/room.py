"""The time that a chosen allocation asks for.

The search counts each run at the least limit that keeps the risk, so that spare time rules nothing out. Those that it
chooses then get the limit that the model advises, as far as their place takes it.
"""

from collections.abc import Sequence
from dataclasses import replace

from haps_kg.sites.feasibility import Judgement, judge
from haps_kg.sites.rulebook import Rulebook
from haps_kg.sizing import advice
from haps_kg.sizing.answer import Answer
from haps_kg.sizing.recommend.request import RecommendRequest
from haps_kg.slurm.backfill import Backfill
from haps_kg.slurm.resources import Resources


def lengthened(rulebook: Rulebook, found: Sequence[Judgement], limits: Sequence[int]) -> list[Judgement]:
    """Each at its longer limit, unless that would worsen its verdict."""
    longer = {at: limit for at, limit in enumerate(limits) if limit > (found[at].job.time_s or 0)}
    asked = [(found[at].place, replace(found[at].job, time_s=limit)) for at, limit in longer.items()]
    kept = list(found)
    for at, judged in zip(longer, judge(rulebook, asked) if asked else [], strict=True):
        if judged.verdict.rank <= found[at].verdict.rank:
            kept[at] = judged
    return kept


def with_minimum(job: Resources, modelled: Answer, backfill: Backfill, request: RecommendRequest) -> Resources:
    """A soft minimum kills nothing. One that can kill is only for a single run that nothing waits for."""
    is_alone = request.runs == 1 and not request.deadline_s and not request.is_a_step
    if backfill is Backfill.SOFT or is_alone:
        return replace(job, advised_min_s=advice.time_min(job, modelled.advised_time_min_s, backfill))
    return job
