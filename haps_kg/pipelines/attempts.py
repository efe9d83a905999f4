"""What each attempt at a task asks for, held to the site's rules by the path that all advice takes."""

import math
from dataclasses import dataclass

from haps_kg.models.targets import MEMORY, TIME
from haps_kg.pipelines.processes import Process
from haps_kg.sites import dialects, places
from haps_kg.sites.fitting import Question
from haps_kg.sites.rulebook import Rulebook, Site
from haps_kg.sites.verdict import NO, Verdict
from haps_kg.sizing import advice, placing
from haps_kg.sizing.answer import Answer
from haps_kg.slurm.resources import Need, Resources

ATTEMPTS = 4
# The third attempt gets at least the pipeline's own request. Where that is not known, it is taken to be so many times
# the first attempt's.
_UNKNOWN_REQUEST = 8
_ENDLESS = Need(memory=2**50, time=2**32)


def grown(first: int, request: int | None, attempt: int) -> int:
    return int(max(first * 2 ** (attempt - 1), (request or _UNKNOWN_REQUEST * first) * (attempt - 2)))


@dataclass(frozen=True)
class Attempts:
    jobs: list[Resources]  # from the first
    caps: Need  # the most that may be asked for, where a formula needs that and it is known
    verdict: Verdict
    reasons: str
    partition: str | None  # if the tasks have to go to another
    warnings: list[str]


def _asked(process: Process, site: Site, cpus: int | None, partition: str | None, ran_here: bool) -> Resources:
    """With the advised CPUs."""
    tasks, memory = process.tasks, process.request(MEMORY) if site.takes_memory else None
    job = Resources(
        partition or (process.usual("partition") if ran_here else None),
        process.usual("qos") if ran_here and not partition else None,
        nodes=int(tasks.nodes.fillna(1).max()),
        cpus_per_task=cpus and math.ceil(cpus / tasks.nodes.fillna(1).max()),
        gpus=int(tasks.gpus.fillna(0).max()),
        memory_per=process.memory_per if process.memory_per == "cpu" else "node",
        time_s=process.request(TIME),
    )
    return job.with_node_memory(memory) if memory else job


def _moved(place: places.Place, usual: list[places.Place]) -> dialects.Options:
    """The options without which the tasks would not go there."""
    others = [dialects.place_options(one) for one in usual]
    options = dialects.place_options(place).items()
    return {name: value for name, value in options if all(one.get(name) != value for one in others)}


def of(
    rulebook: Rulebook, process: Process, need: Answer, partition: str | None, ran_here: bool, needs_caps: bool
) -> Attempts:
    """`need` has the CPUs, the most that a task used, and the first attempt's limits where those are to change."""
    site = rulebook.site(need.site)
    question = Question(_asked(process, site, need.cpus, partition, ran_here), is_script=True)
    seen = [name for name in (process.usual("partition"), not site.partitions and partition) if name]
    names = [part for name in seen for part in name.split(",")]
    answer = placing.ModelAnswer(need, question.job.nodes, None, names, [question.job.qos or ""])
    best, said = placing.best_advice(rulebook, question, answer)
    place, jobs = best.judged.place, [best.job]
    verdict, reasons = placing.verdict_of(rulebook, question, best)

    def capped(memory: int | None, time: int | None) -> advice.Advice:
        wanted, _ = advice.with_limits(question, time, memory, question.job.nodes)
        return advice.at(rulebook, [place], question, wanted, Need())[0]

    limits = [
        (need.advised_memory_limit_bytes, process.request(MEMORY)),
        (need.advised_time_limit_s, question.job.time_s),
    ]
    for attempt in range(2, ATTEMPTS + 1) if any(first for first, _ in limits) else ():
        later = capped(*(first and grown(first, request, attempt) for first, request in limits))
        jobs.append(jobs[-1] if later.judged.verdict is NO else later.job)
    caps = Need()
    if needs_caps:
        most = capped(_ENDLESS.memory, _ENDLESS.time).job
        memory, time = most.node_memory() or 0, most.time_s or 0
        caps = Need(memory if memory < (_ENDLESS.memory or 0) else None, time if time < (_ENDLESS.time or 0) else None)
    moved = _moved(place, places.usual(site, question.job))
    by_hand = " ".join(dialects.words(site, {name: value for name, value in moved.items() if name != "partition"}))
    warnings = [
        *(line.replace(placing.MOVED, "its tasks should go to") for line in (*said, *best.warnings)),
        *[f"add {by_hand} to the options that it is submitted with"] * bool(by_hand),
    ]
    return Attempts(jobs, caps, verdict, reasons, place.partition.name if "partition" in moved else None, warnings)
