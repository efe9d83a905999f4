"""`tune`: CPUs, memory and time for each process of a pipeline."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from haps_kg.models.history import baseline
from haps_kg.models.targets import MEMORY, TIME, Target
from haps_kg.pipelines import attempts, limits, needs, processes
from haps_kg.pipelines.attempts import Attempts
from haps_kg.pipelines.engines import ENGINES
from haps_kg.pipelines.limits import Limit, MemoryChoice
from haps_kg.pipelines.processes import Process
from haps_kg.rdf.vocabulary import SNAKEMAKE
from haps_kg.sites.rulebook import Rulebook, Site
from haps_kg.sizing.answer import Answer
from haps_kg.sizing.answering import check_risk
from haps_kg.store.snapshot import Snapshot


@dataclass(frozen=True)
class TuneRequest:
    site: str | None
    pipeline: str | None
    partition: str | None
    user: str | None
    risk: float


@dataclass(frozen=True)
class Tuned:
    """One process. None leaves the pipeline's own setting."""

    process: Process
    cpus: int | None
    memory: Limit | None
    time: Limit | None
    attempts: Attempts
    doubts: dict[str, str]  # for what is kept for want of evidence

    def limit(self, target: Target) -> Limit | None:
        return self.memory if target is MEMORY else self.time


@dataclass(frozen=True)
class Tuning:
    site: Site
    ran_at: str
    risk: float
    processes: list[Tuned]


def _needs(process: Process, target: Target, site: Site, ran_at: Site) -> needs.Needs:
    found = needs.of(process, target, ran_at.sampling_interval)
    # Only Snakemake can be given a formula, and only for memory that is asked for as such.
    plain = process.engine == SNAKEMAKE and (target is TIME or (site.takes_memory and process.memory_per == "node"))
    elsewhere = f"it was timed at {ran_at.name}" if target is TIME and ran_at.name != site.name else None
    return replace(found, sizes=found.sizes * (1 if plain else np.nan), doubt=found.doubt or elsewhere)


def _of_pipeline(
    rulebook: Rulebook, site: Site, ran_at: Site, own: list[Process], request: TuneRequest
) -> Iterator[Tuned]:
    """The risk is a share of the pipeline's tasks, so it is spent on the processes that hold most."""
    engine, risk = ENGINES[own[0].engine], request.risk
    shown = [{target: _needs(one, target, site, ran_at) for target in (MEMORY, TIME)} for one in own]
    for target in (MEMORY, TIME):
        spread = baseline.usual_spread([seen[target].values for seen in shown if not seen[target].doubt])
        shown = [seen | {target: replace(seen[target], usual_spread=spread)} for seen in shown]
    pairs = [(seen, one.requests) for seen, one in zip(shown, own, strict=True)]
    times = [limits.time(seen[TIME], engine.overhead(TIME), had[TIME], risk) for seen, had in pairs]
    choices = [MemoryChoice.of(seen[MEMORY], engine.overhead(MEMORY), had[MEMORY], risk) for seen, had in pairs]
    tasks = sum(len(one.completed) for one in own)
    late = sum(time.chance * len(one.completed) for one, time in zip(own, times, strict=True) if time)
    memories = limits.memory(choices, limits.allowed_retries(tasks, risk) - late, tasks)
    for process, seen, memory, time in zip(own, shown, memories, times, strict=True):
        doubts = {target.name: one.doubt for target, one in seen.items() if one.doubt}
        cpus = needs.cpus(process)
        if cpus is None:
            doubts["CPUs"] = needs.SPREAD if (process.tasks.nodes > 1).any() else needs.TOO_FEW
        elif not memory and (process.memory_follows_cpus or not site.takes_memory):
            cpus, doubts["CPUs"] = None, "its memory may come with them"
        used = process.completed
        need = Answer(
            site.name,
            cpus=cpus or process.cpus,
            predicted_memory_bytes=int(used.memory_bytes.median()) if used.memory_bytes.count() else None,
            predicted_runtime_s=used.runtime_s.median() if used.runtime_s.count() else None,
            advised_memory_limit_bytes=int(memory.amount) if memory else None,
            advised_time_limit_s=int(time.amount) if time else None,
        )
        has_formula = any(limit and limit.formula for limit in (memory, time))
        ladder = attempts.of(rulebook, process, need, request.partition, ran_at.name == site.name, has_formula)
        kept = {name: why for name, why in doubts.items() if not {"memory": memory, "time": time}.get(name)}
        yield Tuned(process, cpus, memory, time, ladder, kept)


def tune(snapshot: Snapshot, request: TuneRequest) -> Tuning:
    check_risk(request.risk)
    ran_at, found = processes.find(snapshot, request.site, request.pipeline, request.user)
    rulebook, by_pipeline = Rulebook.of(snapshot.definitions), defaultdict(list)
    for process in found:
        by_pipeline[process.engine, process.pipeline].append(process)
    site = rulebook.site(request.site or ran_at)
    tuned = (_of_pipeline(rulebook, site, rulebook.site(ran_at), own, request) for own in by_pipeline.values())
    return Tuning(site, ran_at, request.risk, [one for some in tuned for one in some])
