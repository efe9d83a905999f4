"""For a past job, in plain words: what it used, and what `predict` advises for the next like it."""

import math
from collections.abc import Sequence

from haps_kg.quantities import counted, show_duration, show_size
from haps_kg.results import Row
from haps_kg.sites import dialects
from haps_kg.sites.rulebook import Rulebook
from haps_kg.slurm.resources import Resources
from haps_kg.store.snapshot import Snapshot

_IDLE = 0.5
_ROOM = 1.25  # for the cores that were busy on average
_SHORTEST_S = 60  # a briefer job is mostly its start
_WORTH_SAYING = 0.9  # of the request


def _is_sized(job: Row) -> bool:
    return job["cut_cause"] in ("time", "memory") or (job["state"] == "COMPLETED" and bool(job["runtime_s"]))


def _outcome(job: Row) -> str | None:
    if job["cut_cause"] == "time":
        return "Ran out of time, so its need is not known."
    if job["cut_cause"] == "memory":
        return f"{'A step ran' if job['state'] == 'COMPLETED' else 'Ran'} out of memory, so its need is not known."
    pairs = ((show_duration, "runtime_s", "time_limit_s"), (show_size, "memory_bytes", "memory_limit_bytes"))
    used = [f"{show(job[use])} of {show(job[limit])}" for show, use, limit in pairs if job[use] and job[limit]]
    return f"Used {' and '.join(used)}." if used else None


def _next_time(snapshot: Snapshot, job: Row, asked: Resources, advised: Resources) -> str | None:
    partition = Rulebook.of(snapshot.definitions).site(job["site"]).partition(job["partition"])
    pairs = ((asked.time_s, advised.time_s), (asked.memory, advised.memory))
    if all(not new or (old and _WORTH_SAYING * old <= new <= old) for old, new in pairs):
        return None
    return f"Next time: {' '.join(dialects.words(partition.site, dialects.differences(asked, advised, partition)))}."


def _idle_cpus(job: Row) -> str | None:
    """In the CPUs that it asked for. SLURM may have given it more, such as a core's other thread."""
    busy, runtime = job["cpu_efficiency"], job["runtime_s"]
    if busy is None or busy >= _IDLE or job["gpus"] or runtime < _SHORTEST_S or job["state"] != "COMPLETED":
        return None
    asked, cores = job["requested_cpus"] or job["cpus"], job["core_hours"] * 3600 / runtime
    enough = math.ceil(max(math.ceil(_ROOM * busy * cores), job["nodes"] or 1) * max(round(asked / cores), 1))
    return (
        f"Its {asked} CPUs were busy {busy:.0%} of the time; {counted(enough, 'CPU')} would do."
        if enough < asked
        else None
    )


def _remarks(job: Row) -> list[str | None]:
    idle_gpus = job["gpu_utilisation"] is not None and job["gpu_utilisation"] < 0.15
    close = not job["cut_cause"] and (job["time_efficiency"] or 0) > 0.95
    return [
        "It ended within 5% of its time limit." * close,
        "Its peak memory equals its limit, which suggests file cache; it may need less."
        * (job["memory_quality"] == "cache"),
        _idle_cpus(job),
        f"Its GPUs were busy {job['gpu_utilisation']:.0%} of the time." if idle_gpus else None,
    ]


def _advised(snapshot: Snapshot, jobs: list[Row], notes: list[str]) -> dict[int, tuple[Resources, Resources] | None]:
    """By the id of each row that a model speaks to."""
    published = [model for model in snapshot.manifest.models if model.status == "published"]
    sites, applications = {model.site for model in published}, {model.application for model in published} - {None}
    modelled = [job for job in jobs if job["site"] in sites or job["application"] in applications]
    if len(modelled) < len(jobs):
        notes.append("After `haps-kg train`, each job also shows what to ask for next time.")
    if not modelled:
        return {}
    from haps_kg.sizing import next_time

    found = next_time.advised(snapshot, modelled)
    if len(modelled) > next_time.MOST_QUESTIONS and None in found:
        notes.append(f"Advice is given for the newest {next_time.MOST_QUESTIONS:,} different requests.")
    return dict(zip(map(id, modelled), found, strict=True))


def of(snapshot: Snapshot, jobs: Sequence[Row], notes: list[str]) -> list[str | None]:
    advised = _advised(snapshot, list(filter(_is_sized, jobs)), notes)

    def words(job: Row) -> str | None:
        change = (pair := advised.get(id(job))) and _next_time(snapshot, job, *pair)
        outcome = _outcome(job) if change or job["cut_cause"] in ("time", "memory") else None
        return " ".join(filter(None, [outcome, change, *_remarks(job)])) or None

    return [words(job) if _is_sized(job) else None for job in jobs]
