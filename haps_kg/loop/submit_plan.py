"""What `submit` will change in a request. If anything goes wrong here, it changes nothing."""

import os
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from haps_kg.errors import HapsError
from haps_kg.loop import live_site, splitting
from haps_kg.loop.backend import Backend
from haps_kg.loop.tracking import Labels, chosen_site
from haps_kg.quantities import sbatch_time, show_duration, show_size
from haps_kg.rdf.definitions import Definitions
from haps_kg.results import Row
from haps_kg.sites import cluster_info, dialects, importing, nearest, places
from haps_kg.sites.fitting import Question
from haps_kg.sites.places import Place
from haps_kg.sites.rulebook import Rulebook
from haps_kg.sites.verdict import NO
from haps_kg.sizing import advice
from haps_kg.sizing.answer import Answer
from haps_kg.sizing.placing import MOVED
from haps_kg.sizing.request import Request
from haps_kg.slurm import client, hosts, queue, reading, script, submission
from haps_kg.slurm.backfill import Backfill
from haps_kg.slurm.resources import ALL, UNLIMITED, Need, Resources
from haps_kg.slurm.sbatch import Call, Option
from haps_kg.slurm.script import Script
from haps_kg.sources.input_size import Sizes
from haps_kg.sources.parameter_file import Value
from haps_kg.store.spool import OUR_MINIMUM, Spool
from haps_kg.store.store import Store

PATIENCE_S = 60


@dataclass(frozen=True)
class Choices:
    backend: Backend
    labels: Labels
    site: str | None
    risk: float
    allow_raise: bool
    retry: bool
    tighten: bool
    dry_run: bool
    split: bool


@dataclass
class Part:
    """One call of sbatch: the whole job, or one class of its array."""

    tasks: list[int] = field(default_factory=list)
    expected_s: float = 1
    settings: dict[str, object] = field(default_factory=dict)  # the options to add
    limits: Row = field(default_factory=dict)
    originals: dict[str, Any] = field(default_factory=dict)
    said: list[str] = field(default_factory=list)


@dataclass
class Plan:
    site: str | None = None
    given_site: str | None = None  # by the user, and not by SLURM
    name: str | None = None
    throttle: str = ""
    script: bytes | None = None
    own_command: bool = False  # the site does not take sbatch
    work: Mapping[str, Value] = field(default_factory=dict)  # its features
    sizes: Sizes = field(default_factory=Sizes)
    files: dict[str, str] = field(default_factory=dict)  # its --output and --error
    parsable: bool = False
    parts: list[Part] = field(default_factory=lambda: [Part()])
    lines: str | None = None
    said: list[str] = field(default_factory=list)


class _Planner:
    def __init__(self, store: Store, call: Call, piped: bytes | None, choices: Choices) -> None:
        self.store, self.call, self.choices, self.plan = store, call, choices, Plan(script=piped)

    def run(self) -> None:
        plan, written = self.plan, self._script()
        elsewhere = self._choose_site(written.text("clusters"))
        plan.own_command = self.choices.backend.dialect(plan.site or "") != "sbatch"
        plan.work = self.choices.labels.declared(self.store.root)
        question = Question.of(written, Need())
        plan.sizes = self.choices.labels.inputs.sizes(question.job.array_indices)
        job, rulebook = question.job, self._rulebook(elsewhere)
        usual = places.usual(rulebook.site(plan.site or ""), job)
        own_time = None if job.time_s == UNLIMITED else job.time_s
        asked = {"time_limit_s": own_time, "memory_limit_bytes": job.node_memory()}
        time = own_time if job.time_s or plan.own_command else _default_time(rulebook, usual)
        split = self._splits(written)
        answers = self._answers(written, usual, time, split)
        if not splitting.are_listable([answer.array_indices or "" for answer in answers]):
            plan.said.append("The array is not split, since its classes' indices are too scattered for sbatch.")
            split = False
            answers = self._answers(written, usual, time, split)
        warnings = dict.fromkeys(line for answer in answers for line in answer.warnings if not line.startswith(MOVED))
        plan.said += [f"Warning: {line}" for line in warnings]
        if plan.own_command:
            plan.lines, plan.parts = answers[0].sbatch, [Part(limits=asked)]
            return
        Spool(self.store.root).prepare()  # a changed request must not go unrecorded
        parts = []
        for answer in answers:
            tasks = sorted(hosts.tasks(answer.array_indices)) if answer.array_indices else []
            part = Part(tasks, answer.predicted_runtime_s or time or 1, limits=dict(asked))
            self._advise(part, rulebook, usual, question, time, answer, elsewhere)
            parts.append(part)
        plan.parts = _merged(parts)
        if split and len(plan.parts) == 1:
            plan.said.append("The array goes in whole, since its tasks would get much the same limits.")

    def _splits(self, written: Script) -> bool:
        if not self.choices.split or self.plan.own_command:
            return False
        obstacle = splitting.obstacle(written, (self.plan.script or b"").decode(errors="replace"), self.call.words)
        if obstacle:
            self.plan.said.append(f"The job is not split, since {obstacle}.")
        return not obstacle

    def _advise(
        self, part: Part, rulebook: Rulebook, usual: list[Place], question: Question, time: int | None, answer: Answer,
        elsewhere: str | None,
    ) -> None:  # fmt: skip
        job = question.job
        wanted = self._allowed(part, job, time, answer)
        # With no node count, a node's memory is that of the nodes which the answer assumed.
        nodes = job.node_count or round((job.node_memory() or 0) / (answer.memory_limit_bytes or 1)) or None
        expected = answer.expected(nodes)
        best = advice.best_of(advice.at(rulebook, usual, question, wanted, expected, answer.enough_time_s))
        part.said += [f"Warning: {line}" for line in best.warnings if f"Warning: {line}" not in self.plan.said]
        if best.judged.verdict is NO:
            part.said.append(
                f"Warning: the request is unchanged, and it may not fit: {best.judged.place}: {best.judged.reasons}"
            )
            return
        if answer.advised_time_min_s:
            best = best.with_minimum(answer.advised_time_min_s, self._backfill(answer, elsewhere), time)
        self._change(part, best, time, nodes, answer)

    def _backfill(self, answer: Answer, elsewhere: str | None) -> Backfill:
        """What the answer took --time-min to do, if SLURM bears that out. A description may be stale."""
        described = Backfill(answer.backfill or Backfill.MINIMUM)
        try:
            if live_site.backfill(elsewhere).honours(described):
                return described
            why = live_site.stale(answer.site)
        except HapsError as error:
            if self.choices.dry_run:  # which needs no SLURM
                return described
            why = f"SLURM did not say what it does with one. {error}"
        self.plan.said.append(f"Warning: no --time-min is added, since {why}")
        return Backfill.MINIMUM

    def _script(self) -> Script:
        call, plan = self.call, self.plan
        if ":" in call.rest[:1]:
            raise HapsError("This is a heterogeneous job.")
        if call.rest and not call.has("wrap"):
            path = Path(call.rest[call.rest[0] == "--"])
            if not path.is_file() or path.stat().st_size > script.MOST_CHARACTERS:
                raise HapsError(f"{path} is {'over 4 MB' if path.is_file() else 'not a file'}.")
            plan.script, plan.name = path.read_bytes(), path.name
        plan.name = plan.name or ("wrap" if call.has("wrap") else "sbatch")
        written = script.read((plan.script or b"").decode(errors="replace"), plan.name, os.environ, call)
        plan.name, plan.throttle = (
            written.text("job-name") or plan.name,
            "".join((written.text("array") or "").partition("%")[1:]),
        )
        plan.files = {name: file for name in ("output", "error") if (file := written.text(name))}
        plan.parsable = "parsable" in written.options
        return written

    def _choose_site(self, clusters: str | None) -> str | None:
        """Returns the other cluster that the job is for, if any."""
        if clusters and ("," in clusters or clusters == "all"):
            raise HapsError("SLURM will choose among several clusters.")
        elsewhere = clusters if clusters and clusters != queue.cluster_name() else None
        self.plan.given_site = self.choices.site or (None if elsewhere else chosen_site(None))
        self.plan.site = self.plan.given_site or elsewhere or queue.cluster_name()
        return elsewhere

    def _rulebook(self, elsewhere: str | None) -> Rulebook:
        """With no stored description, SLURM is asked: even a lower limit can break a job."""
        with self.store.read() as snapshot:
            definitions = snapshot.definitions
        if self.plan.site not in definitions.sites:
            with suppress(HapsError):  # a dry run needs no SLURM
                name, text, _ = importing.describe_cluster(cluster_info.ask(elsewhere)[0], self.plan.site)
                definitions = Definitions(own_sites={name: text})
        return Rulebook.of(definitions)

    def _answers(self, written: Script, usual: list[Place], time: int | None, split: bool) -> list[Answer]:
        """For the job as SLURM will take it: in its partition, and with its default time."""
        labels, plan, partitions = self.choices.labels, self.plan, {place.partition.name for place in usual}
        defaults = {"partition": partitions.pop() if len(partitions) == 1 else None, "time": time and sbatch_time(time)}
        options = {name: Option(name, value, "") for name, value in defaults.items() if value} | dict(written.options)
        request = Request(
            site=plan.site, user=client.own_name(), name=plan.name, application=labels.application,
            version=labels.version, runtime_environment=labels.runtime_environment, params=labels.params,
            params_from=labels.params_from, comment=written.text("comment"), features=plan.sizes.added_to(plan.work),
            submit_line=submission.line(self.call.without("quiet").words),
            work_dir=submission.folder(written.text("chdir")), task_sizes=plan.sizes.by_task,
        )  # fmt: skip
        answers = self.choices.backend.predict(request, replace(written, options=options), self.choices.risk, split)
        if answers[0].simulated:
            raise HapsError("Its model is of simulated jobs, which must not size a real one.")
        return answers

    def _may(
        self, part: Part, what: str, asked: float | None, advised: float | None, show: Callable[[float], str]
    ) -> bool:
        if not advised or advised == asked:
            return False
        if self.choices.allow_raise or (asked and advised < asked):
            return True
        state = f"stays {show(asked)}" if asked else "is not set"
        part.said.append(f"The {what} {state}. {show(advised)} is advised; --allow-raise would set it.")
        return False

    def _allowed(self, part: Part, job: Resources, time: int | None, answer: Answer) -> Resources:
        """The job with those of the advised lines that it may be given. It is never moved to another place."""
        lines = reading.resources(script.read(answer.sbatch or "", "the advice", {}))
        if lines.time_s != UNLIMITED and self._may(part, "time limit", time, lines.time_s, show_duration):
            job = replace(job, time_s=lines.time_s)
        asked, advised = answer.memory_limit_bytes, answer.advised_memory_limit_bytes
        if job.memory == ALL and lines.memory:
            part.said.append("The memory request is kept, since it is for all of a node's.")
        elif lines.memory and lines.memory != job.memory and self._may(part, "memory limit", asked, advised, show_size):
            job = replace(job, memory=lines.memory)
        for name in ("cpus_per_task", "least_cpus"):  # where memory comes with them
            if self._may(part, "count of CPUs", getattr(job, name) or 1, getattr(lines, name), "{:.0f}".format):
                job = replace(job, **{name: getattr(lines, name)})
        return job

    def _change(self, part: Part, best: advice.Advice, time: int | None, nodes: int | None, answer: Answer) -> None:
        job, asked = best.job, best.asked
        part.settings = dialects.differences(asked, job, best.judged.place.partition)
        for name, column, before, after, show in (
            ("time", "time_limit_s", time, "time" in part.settings and job.time_s, show_duration),
            ("memory", "memory_limit_bytes", asked.node_memory(nodes), job.node_memory(nodes), show_size),
        ):
            if after and after != before:
                change = f"{'lowered' if after < before else 'raised'} from {show(before)}" if before else "set"
                part.said.append(
                    f"The {name} limit is {change} to {show(after)}, at a risk of {self.choices.risk * 100:g}%."
                )
                part.limits[f"advised_{column}"], part.originals[f"original_{column}"] = after, before
        if job.advised_min_s:
            self._note_minimum(part, job.advised_min_s, time, answer)
        part.said += [
            f"--{name}={part.settings[name]} is set, for its memory."
            for name in ("cpus-per-task", "mincpus")
            if name in part.settings
        ]
        evidence = answer.evidence.split("\n") if part.settings else []
        part.said += [f"Why: {line}" for line in evidence if line.startswith(("time", "memory"))]

    def _note_minimum(self, part: Part, minimum: int, time: int | None, answer: Answer) -> None:
        meaning = Backfill(answer.backfill or Backfill.MINIMUM).meaning
        part.said.append(f"--time-min is set to {show_duration(minimum)}, so that it may start sooner. {meaning}")
        part.limits["advised_time_min_s"] = minimum
        # sacct will show only the limit that the job got.
        part.originals |= {"original_time_limit_s": time, OUR_MINIMUM: minimum}


def _merged(parts: list[Part]) -> list[Part]:
    """Classes get the same limits where both keep the request."""
    distinct: list[Part] = []
    for part in parts:
        if same := next((one for one in distinct if one.settings == part.settings), None):
            same.tasks = sorted([*same.tasks, *part.tasks])
        else:
            distinct.append(part)
    return distinct


def _default_time(rulebook: Rulebook, usual: list[Place]) -> int | None:
    """Of a job that gives none: its partition's default, or else the most that it may have."""
    caps = nearest.caps(rulebook, usual)
    least = min(place.partition.default_time or most["time"] for place, most in zip(usual, caps, strict=True))
    return int(least) if least < UNLIMITED else None


def planned(store: Store, call: Call, piped: bytes | None, choices: Choices) -> Plan:
    planner, faults = _Planner(store, call, piped, choices), list[str]()

    def attempt() -> None:
        try:
            planner.run()
        except BaseException as error:
            faults.append(str(error) if isinstance(error, HapsError | OSError) else f"It failed with {error!r}.")

    # A stalled file system must not keep the job from the queue.
    worker = threading.Thread(target=attempt, daemon=True)
    worker.start()
    worker.join(PATIENCE_S)
    if not faults and not worker.is_alive():
        return planner.plan
    why = faults[0] if faults else f"There was no answer in {PATIENCE_S} s."
    said = [f"Warning: no advice, so the request is unchanged. {why}"]
    return replace(planner.plan, parts=[Part()], lines=None, said=said)
