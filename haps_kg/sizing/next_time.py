"""What `predict` would advise for past jobs, were they submitted again."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

from haps_kg.errors import HapsError
from haps_kg.models.features import Features
from haps_kg.models.targets import MEMORY, TIME
from haps_kg.quantities import DEFAULT_RISK, round_memory, round_time
from haps_kg.results import Row
from haps_kg.sites import places
from haps_kg.sites.fitting import Question
from haps_kg.sites.rulebook import Rulebook
from haps_kg.sizing import advice, batch
from haps_kg.sizing.answer import Answer
from haps_kg.sizing.request import ASKED
from haps_kg.slurm import reading, sbatch, script
from haps_kg.slurm.resources import Need, Resources
from haps_kg.store.snapshot import Snapshot

MOST_QUESTIONS = 20_000
# What it reads of a job, besides its features and parameters and what it used.
COLUMNS = [
    *ASKED, "requested_cpus", "original_time_limit_s", "original_memory_limit_bytes", "submit_line", "haps.memory_per",
]  # fmt: skip
_ROOM = 1.1


def _request(job: Row) -> Resources:
    """Accounting has its amounts. Its submit line, if that was kept, may show their form and a --signal."""
    try:
        typed = reading.resources(script.read("", "", {}, sbatch.recorded(job["submit_line"] or "")))
    except HapsError:
        typed = Resources()
    form = typed.memory_per if typed.memory else job["haps.memory_per"] or "node"
    own = Resources(
        job["partition"],
        job["qos"],
        memory_per=form,
        signal_lead_s=typed.signal_lead_s,
        least_time_s=typed.least_time_s,
    )
    return own.changed(Need(job["memory_limit_bytes"], job["time_limit_s"], job["nodes"], job["cpus"], job["gpus"]))


def _question(job: Row, columns: Sequence[str]) -> Row:
    first = {name: job[f"original_{name}"] or job[name] for name in ("time_limit_s", "memory_limit_bytes")}
    return {name: job.get(name) for name in columns} | first | {"cpus": job["requested_cpus"] or job["cpus"]}


def asked_columns(snapshot: Snapshot, columns: Iterable[str]) -> list[str]:
    parameters = (name for name in columns if name.startswith("param."))
    return [*ASKED, *Features.of(snapshot.definitions).of_the_work, *parameters]


def _covering(answer: Answer, job: Row) -> Answer:
    """A limit that would have killed this very job, or any task of its array, is no advice for it."""
    changes: Row = {}
    for cause, used, asked, rounded in (
        ("time", job["runtime_s"], "time_limit_s", round_time),
        ("memory", job["memory_bytes"], "memory_limit_bytes", round_memory),
    ):
        used = job[asked] if job["cut_cause"] == cause else used
        if (limit := getattr(answer, f"advised_{asked}")) and used and limit <= used:
            changes[f"advised_{asked}"] = min(rounded(_ROOM * used), max(job[asked] or math.inf, limit))
    return replace(answer, **changes) if changes else answer


def advised(snapshot: Snapshot, jobs: Sequence[Row]) -> list[tuple[Resources, Resources] | None]:
    """For each job, its request and the advised one. The newest come first where there are too many kinds."""
    columns = asked_columns(snapshot, jobs[0] if jobs else ())
    keys, asked = list[object](), dict[object, tuple[Row, Resources]]()
    for job in reversed(jobs):
        question = _question(job, columns)
        keys.append(key := (*question.values(), request := _request(job | question)))
        if len(asked) < MOST_QUESTIONS:
            asked.setdefault(key, (question, request))
    answers = batch.answers(snapshot, [row for row, _ in asked.values()], None, DEFAULT_RISK, None, (TIME, MEMORY))
    said = {key: one.about(asked[key][0]) for key, one in zip(asked, answers, strict=True) if one.model}
    found: dict[object, tuple[Resources, Resources]] = {}

    def pair(key: object, job: Row) -> tuple[Resources, Resources]:
        answer, request = _covering(said[key], job), asked[key][1]
        if (own := (key, answer.advised_time_limit_s, answer.advised_memory_limit_bytes)) not in found:
            found[own] = request, _advised(snapshot, answer, request)
        return found[own]

    return [pair(key, job) if key in said else None for key, job in zip(reversed(keys), jobs, strict=True)]


def _advised(snapshot: Snapshot, answer: Answer, job: Resources) -> Resources:
    question = Question(job, is_script=True)
    limits = answer.advised_time_limit_s, answer.advised_memory_limit_bytes
    wanted, _ = advice.with_limits(question, *limits, answer.nodes)
    rulebook = Rulebook.of(snapshot.definitions)
    usual = places.usual(site := rulebook.site(answer.site), job)
    wanted = wanted if site.takes_memory else replace(wanted, memory=job.memory)
    # A model keeps within the caps, so the slow step of a verdict is needed only where time was added to its limit.
    if (wanted.time_s or 0) > (limits[0] or math.inf):
        return advice.best_of(advice.at(rulebook, usual, question, wanted, Need())).job
    return advice.as_asked_there(usual[0], question, wanted, [])[1] if site.takes_memory else wanted
