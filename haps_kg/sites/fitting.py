"""`fit`: a verdict for each place, with the nearest change where the job does not fit."""

import math
from dataclasses import dataclass, replace
from typing import Self

from haps_kg.quantities import sbatch_size, sbatch_time
from haps_kg.results import Row, Table
from haps_kg.sites import dialects, nearest, places
from haps_kg.sites.feasibility import Judgement, allocations, judge, preference
from haps_kg.sites.nearest import Change
from haps_kg.sites.places import Place
from haps_kg.sites.rulebook import Partition, Rulebook, Site
from haps_kg.sites.verdict import FITS, NO, UNSURE, Finding, Verdict
from haps_kg.slurm import reading
from haps_kg.slurm.resources import Need, Resources
from haps_kg.slurm.script import Script

COLUMNS = ["site", "partition", "qos", "verdict", "reasons", "nearest", "kind", "sbatch"]
_KINDS = ("cpu", "large-memory", "gpu", "service", None)


def on_fewest_nodes(job: Resources, partition: Partition) -> Resources:
    """For mere amounts: with a count of nodes, and a GPU on each if it has any."""
    free, job = replace(partition, min_nodes=1), replace(job, hint=partition.site.hint)
    possible = [] if job.nodes else allocations(Place(free), job)
    nodes = job.nodes or min(one.nodes for one in [one for one in possible if one.placed] or possible)
    return replace(job, nodes=nodes, gpus=job.gpus and max(job.gpus, nodes))


@dataclass(frozen=True)
class Question:
    job: Resources
    is_script: bool  # it is judged as it is written; mere amounts are asked for in each site's own way
    need: Need = Need()  # the amounts that were given as options  # noqa: RUF009 (it is frozen)
    remarks: tuple[str, ...] = ()

    @classmethod
    def of(cls, script: Script | None, need: Need, **names: str | None) -> Self:
        """`names` are a partition, QoS or array. They and the need beat the script."""
        need.check()
        job = reading.resources(script) if script else Resources()
        job = replace(job.changed(need), **{name: value for name, value in names.items() if value})  # type: ignore[arg-type]
        job.array_tasks  # noqa: B018 (it refuses bad indices)
        return cls(job, bool(script), need, script.remarks if script else ())

    def remarks_at(self, site: Site) -> list[str]:
        lacks_account = self.is_script and site.needs_account and not self.job.account
        return [*self.remarks, *[f"{site.name} needs an account, and the script names none"] * lacks_account]

    def at(self, place: Place, need: Need) -> Resources:
        job = self.job.changed(need)
        if self.is_script:
            return job
        job = replace(job, qos=job.qos if place.partition.site.accepts_qos_option else None)
        job = on_fewest_nodes(job, place.partition)
        if job.tasks and not place.partition.site.takes_memory:  # so that more CPUs for a task are a node's count
            job = replace(job, tasks=None, cpus_per_task=math.ceil(job.tasks / (job.nodes or 1)))
        return dialects.as_the_site_wants(job, place.partition)

    def words(self, change: Change) -> str:
        need, place = change.need, change.judged.place
        if self.is_script:
            changed = dialects.differences(self.job, change.judged.job, place.partition)
            old, new = (dialects.options(job, place.partition) for job in (self.job, change.judged.job))
            dropped = [f"--{name}" for name, value in old.items() if value and not new.get(name)]
            said = list(dialects.words(place.partition.site, changed))
            said += [f"in place of {' and '.join(dropped)}".replace("--gpus-per-node", "its GPUs a node")] * bool(
                dropped
            )
        else:
            amounts = {
                "memory": need.memory and sbatch_size(need.memory),
                "time": need.time and sbatch_time(need.time),
                "nodes": need.nodes,
                "cpus": need.cpus,
                "gpus": need.gpus and f"{f'{need.gpu_type}:' if need.gpu_type else ''}{need.gpus}",
                "disk": need.disk and sbatch_size(need.disk),
            }
            said = [f"--{name} {amount}" for name, amount in amounts.items() if amount]
        return " ".join(said) + " (then unsure)" * (change.judged.verdict is UNSURE)


def _verdict_beside(fault: Finding, site: Site) -> Verdict:
    """The verdict for a job that lists, beside one that it fits, a partition where it has this fault."""
    every = site.enforces_partition_limits == "all"
    if fault.verdict is UNSURE:
        return UNSURE if every else FITS
    if fault.holder == "partition" and fault.measure in ("time", "nodes"):
        return NO if every else FITS
    of_nodes = fault.measure and fault.holder in ("partition", None)
    return UNSURE if every or not of_nodes else FITS


def as_listed(judged: list[Judgement]) -> list[Judgement]:
    """A job that lists several partitions may be held to the limits of those that it does not run in."""
    faults = [
        (one.place.partition, fault)
        for one in judged
        for fault in one.case.findings
        if fault.verdict is NO or (fault.verdict is UNSURE and not fault.measure)
    ]

    def held(one: Judgement) -> Judgement:
        here = one.place.partition
        more = [
            Finding(verdict, f"SLURM also checks it against {partition.name}: {fault.reason}")
            for partition, fault in faults
            if partition.site is here.site and partition is not here
            if (verdict := _verdict_beside(fault, here.site)) is not FITS
        ]
        return replace(one, cases=[case.finding(*more) for case in one.cases])

    return [held(one) if "," in (one.job.partition or "") and one.verdict is not NO else one for one in judged]


def _elsewhere(rulebook: Rulebook, site: Site, question: Question) -> tuple[Place, Change | None] | None:
    """The best place that a script would fit if it named it; or else the nearest, with the change that it takes."""
    free = replace(question, job=replace(question.job, partition=None, qos=None))
    judged = judge(rulebook, [(place, free.job) for place in places.open_to(site, free.job)])
    if (best := min(judged, key=preference)).verdict is FITS:
        return best.place, None
    changes = nearest.changes(rulebook, judged, free.at).values()
    change = min(changes, key=lambda one: (one.distance, preference(one.judged)), default=None)
    return (change.judged.place, change) if change else None


def fit(rulebook: Rulebook, sites: list[Site], question: Question) -> Table:
    job, choose = question.job, places.usual if question.is_script else places.open_to
    chosen = [place for site in places.having(sites, job) for place in choose(site, job)]
    judged = as_listed(judge(rulebook, [(place, question.at(place, Need())) for place in chosen]))
    changes = nearest.changes(rulebook, judged, question.at)
    words = {index: question.words(change) for index, change in changes.items()}
    distances = {index: (change.judged.verdict is not FITS, change.distance) for index, change in changes.items()}
    for site in sites if question.is_script else ():
        own = [index for index, one in enumerate(judged) if one.place.partition.site is site]
        if not (own and all(judged[index].verdict is NO for index in own)):
            continue
        if not (found := _elsewhere(rulebook, site, question)):
            continue
        other, change = found
        distance = (False, change.distance if change else 0)
        for index in (index for index in own if not change or distance < distances.get(index, (True, math.inf))):
            here, there, kind = (
                dialects.place_options(judged[index].place),
                dialects.place_options(other),
                other.partition.kind,
            )
            moved = list(
                dialects.words(site, {name: value for name, value in there.items() if value != here.get(name)})
            )
            moved += [question.words(change)] if change else []
            moved += (
                [f"(a {kind.replace('gpu', 'GPU')} partition)"] if kind in ("gpu", "service") and not job.gpus else []
            )
            words[index], distances[index] = " ".join(moved), distance
    nothing_fits = all(one.verdict is NO for one in judged)

    def order(index: int) -> tuple[object, ...]:
        one, names = judged[index], judged[index].place.names.values()
        kind = _KINDS.index(one.place.partition.kind) if one.verdict is not NO else 0
        distance = distances.get(index, (True, math.inf)) if one.verdict is NO else ()
        return one.verdict.rank, distance, kind, *(name or "" for name in names)

    remarks = dict.fromkeys(line for place in chosen for line in question.remarks_at(place.partition.site))
    ordered = sorted(range(len(judged)), key=order)
    rows = [_row(judged[index], words.get(index), question) for index in ordered]
    hint = f" Nearest: {judged[ordered[0]].place} with {rows[0]['nearest']}." if rows[0]["nearest"] else ""
    return Table(COLUMNS, rows, [*(f"Warning: {line}." for line in remarks), *[f"Nothing fits.{hint}"] * nothing_fits])


def _row(one: Judgement, change: str | None, question: Question) -> Row:
    said = {"verdict": one.verdict.value, "reasons": one.reasons, "nearest": change or None}
    lines = None if question.is_script or one.verdict is NO else dialects.all_lines(one.place, one.job)
    return one.place.names | said | {"kind": one.place.partition.kind, "sbatch": lines}
