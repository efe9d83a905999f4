"""`submit`: sbatch with advised limits. Whatever goes wrong here, the job is submitted as the user wrote it."""

import math
import os
import re
import shlex
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from haps_kg.errors import HapsError
from haps_kg.graph.store import Store
from haps_kg.loop.central import Keeper
from haps_kg.loop.spool import Record, Resubmission, Spool
from haps_kg.loop.tracking import Labels, chosen_site
from haps_kg.quantities import parse_duration, sbatch_size, sbatch_time, show_duration, show_size
from haps_kg.results import Row, Table
from haps_kg.sites.dialects import Dialect
from haps_kg.sizing import request as requests
from haps_kg.sizing.request import Request
from haps_kg.slurm import client, queue, sbatch
from haps_kg.slurm.sbatch import Call, Option
from haps_kg.sources import input_size
from haps_kg.sources.parameter_file import Value

COLUMNS = [
    "job_id", "site", "exit_code", "command", "time_limit_s", "advised_time_limit_s", "memory_limit_bytes",
    "advised_memory_limit_bytes", "sbatch",
]  # fmt: skip
PATIENCE_S = 60
_MEMORY = ("mem", "mem-per-cpu", "mem-per-gpu")


@dataclass(frozen=True)
class Choices:
    keeper: Keeper
    labels: Labels
    site: str | None
    risk: float
    allow_raise: bool
    retry: bool
    tighten: bool
    dry_run: bool


@dataclass
class _Plan:
    site: str | None = None
    given_site: str | None = None  # by the user, and not by SLURM
    name: str | None = None
    throttle: str = ""
    script: bytes | None = None
    settings: dict[str, object] = field(default_factory=dict)  # the options to add
    limits: Row = field(default_factory=dict)
    originals: dict[str, Any] = field(default_factory=dict)
    own_command: bool = False  # the site does not take sbatch
    lines: str | None = None
    work: Mapping[str, Value] = field(default_factory=dict)  # its features
    said: list[str] = field(default_factory=list)


class _Planner:
    def __init__(self, store: Store, call: Call, piped: bytes | None, choices: Choices) -> None:
        self.store, self.call, self.choices, self.plan = store, call, choices, _Plan(script=piped)

    def run(self) -> None:
        plan, labels, options = self.plan, self.choices.labels, self._options()
        cluster = options["clusters"].value if "clusters" in options else None
        elsewhere = cluster if cluster and cluster != queue.cluster_name() else None
        plan.given_site = self.choices.site or (None if elsewhere else chosen_site(None))
        plan.site = plan.given_site or elsewhere or queue.cluster_name()
        plan.own_command = self.choices.keeper.dialect(plan.site, None).dialect != "sbatch"
        plan.work = labels.work(self.store.root)
        given = Request(
            plan.site, user=client.own_name(), application=labels.application, version=labels.version,
            runtime_environment=labels.runtime_environment, params=labels.params, params_from=labels.params_from,
            features=plan.work,
        )  # fmt: skip
        request = requests.from_options(options, plan.name or "", given)
        plan.limits = {"time_limit_s": request.time_limit_s, "memory_limit_bytes": request.memory_limit_bytes}
        request = request if plan.own_command else self._with_defaults(request, options, cluster)
        answer = self.choices.keeper.predict(request, self.choices.risk)
        dialect = self.choices.keeper.dialect(plan.site, answer["partition"])
        if answer["simulated"]:
            raise HapsError("Its model is of simulated jobs, which must not size a real one.")
        plan.said += [f"Warning: {line}" for line in (answer["warnings"] or "").split("\n") if line]
        if plan.own_command:
            plan.lines = answer["sbatch"]
            return
        Spool(self.store.root).prepare()  # a changed request must not go unrecorded
        self._time(request, answer, options)
        self._memory(request, answer, options, dialect)
        if plan.settings:
            plan.said += [
                f"Why: {line}" for line in answer["evidence"].split("\n") if line.startswith(("time", "memory"))
            ]
        if answer["verdict"] == "no":
            plan.said.append(f"Warning: it may not fit: {answer['reasons']}")

    def _options(self) -> dict[str, Option]:
        call, plan = self.call, self.plan
        if ":" in call.rest[:1]:
            raise HapsError("This is a heterogeneous job.")
        if call.rest and not call.has("wrap"):
            path = Path(call.rest[call.rest[0] == "--"])
            if not path.is_file() or path.stat().st_size > requests.MOST_SCRIPT_CHARACTERS:
                raise HapsError(f"{path} is {'over 4 MB' if path.is_file() else 'not a file'}.")
            plan.script, plan.name = path.read_bytes(), path.name
        plan.name = plan.name or ("wrap" if call.has("wrap") else "sbatch")
        script = sbatch.directives((plan.script or b"").decode(errors="replace"), plan.name)
        options = sbatch.in_force(script, os.environ, call)
        plan.name = options["job-name"].value if "job-name" in options else plan.name
        plan.throttle = "".join(options["array"].value.partition("%")[1:]) if "array" in options else ""
        return options

    def _with_defaults(self, request: Request, options: dict[str, Option], cluster: str | None) -> Request:
        """Where the job will run, and for how long, if it does not say."""
        partition, constraint = request.partition, options["constraint"].value if "constraint" in options else None
        if not partition and constraint and self.choices.keeper.dialect(request.site or "", constraint).constraint:
            partition = constraint
        limit = None
        if not partition or "time" not in options:
            with suppress(HapsError):  # a dry run needs no SLURM
                partition, limit = queue.defaults(partition, cluster)
        return replace(request, partition=partition, time_limit_s=request.time_limit_s if "time" in options else limit)

    def _may(self, what: str, asked: float | None, advised: float, show: Callable[[float], str]) -> bool:
        """Whether to change a limit; and if so, or if only a raise would help, say so."""
        if asked == advised:
            return False
        if (asked is None or advised > asked) and not self.choices.allow_raise:
            state = "is not set" if asked is None else f"stays {show(asked)}"
            self.plan.said.append(f"The {what} limit {state}. {show(advised)} is advised; --allow-raise would set it.")
            return False
        change = "set" if asked is None else f"{'lowered' if advised < asked else 'raised'} from {show(asked)}"
        self.plan.said.append(
            f"The {what} limit is {change} to {show(advised)}, at a risk of {self.choices.risk * 100:g}%."
        )
        return True

    def _time(self, request: Request, answer: Row, options: dict[str, Option]) -> None:
        if not answer["advised_time_limit_s"]:
            return
        least = parse_duration(options["time-min"].value, "--time-min") if "time-min" in options else 0
        lead = sbatch.signal_lead_s(options["signal"].value) if "signal" in options else 0
        advised = math.ceil(max(answer["advised_time_limit_s"] + lead, least) / 60) * 60
        asked = request.time_limit_s and math.ceil(request.time_limit_s / 60) * 60
        if self._may("time", asked, advised, show_duration):
            self.plan.settings["time"], self.plan.limits["advised_time_limit_s"] = sbatch_time(advised), advised
            self.plan.originals["original_time_limit_s"] = asked

    def _memory(self, request: Request, answer: Row, options: dict[str, Option], dialect: Dialect) -> None:
        advised, asked, kinds = (
            answer["advised_memory_limit_bytes"],
            request.memory_limit_bytes,
            set(_MEMORY) & set(options),
        )
        if not advised or advised == asked:
            return
        if not dialect.takes_memory:
            cores = math.ceil((request.cpus or 1) / (request.nodes or 1) / dialect.threads)
            for name, cpus in dialect.limit_options(
                None, advised, request.memory_option, cores, request.tasks_per_node
            ):
                self.plan.said.append(
                    f"{name}={cpus} "
                    + (
                        "is set, for its memory."
                        if self.choices.allow_raise
                        else "is advised for its memory; --allow-raise would set it."
                    )
                )
                self.plan.settings |= {name[2:]: cpus} if self.choices.allow_raise else {}
        elif len(kinds) > 1 or (kinds and asked is None):
            self.plan.said.append(
                "The memory request is kept, since it "
                + ("mixes --" + " and --".join(sorted(kinds)) if asked else "is for all of a node's")
                + "."
            )
        elif request.nodes is None or ("nodes" in options and re.search("[-,]", options["nodes"].value)):
            self.plan.said.append(
                "The memory request is kept: without one node count, a node's share of the tasks is not known."
            )
        elif self._may("memory", asked, advised, show_size):
            option, shares = request.memory_option
            self.plan.settings[option[2:]], self.plan.limits["advised_memory_limit_bytes"] = (
                sbatch_size(advised / shares),
                advised,
            )
            self.plan.originals["original_memory_limit_bytes"] = asked


def _planned(store: Store, call: Call, piped: bytes | None, choices: Choices) -> _Plan:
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
    plan, why = planner.plan, faults[0] if faults else f"There was no answer in {PATIENCE_S} s."
    said = [f"Warning: no advice, so the request is unchanged. {why}"]
    return _Plan(
        plan.site,
        plan.given_site,
        plan.name,
        script=plan.script,
        own_command=plan.own_command,
        work=plan.work,
        said=said,
    )


def _resubmission(call: Call, plan: _Plan) -> Resubmission:
    options = replace(call, rest=()).without("wait", "hold", "quiet", "begin").plus({"job-name": plan.name})
    script = None if plan.script is None else plan.script.decode(errors="surrogateescape")
    arguments = call.rest[1 + (call.rest[:1] == ("--",)) :]
    return Resubmission(options.words, script, list(arguments), str(Path.cwd()), dict(os.environ), plan.throttle)


def submit(store: Store, words: Sequence[str], choices: Choices) -> Table:
    call, say = sbatch.parse(words), store.progress.note
    from_input = not call.rest and not any(map(call.has, ("wrap", "help", "usage", "version")))
    if from_input and sys.stdin.isatty():
        raise HapsError("Give a job script, or --wrap, after the options.")
    piped = sys.stdin.buffer.read() if from_input else None
    plan, faults = _planned(store, call, piped, choices), list[str]()
    values = choices.labels.values(faults) | {name: value for name, value in plan.originals.items() if value}
    values |= plan.work
    if choices.labels.inputs and input_size.COLUMN in plan.work:
        size = show_size(float(plan.work[input_size.COLUMN]))
        say(f"haps-kg: The inputs are {size}. They are only measured; for the job's standard input, give -i.")
    if {"--dry-run", "--retry"} & set(call.rest):
        faults.append("Options after the script's name go to the script, as with sbatch.")
    for line in plan.said + [f"Warning: {fault}" for fault in faults]:
        say(f"haps-kg: {line}")
    changed = call.plus(plan.settings)
    row: Row = dict.fromkeys(COLUMNS) | plan.limits | {"site": plan.site, "sbatch": plan.lines}
    if plan.own_command:
        advice = "Put these lines in the script, and submit it" if plan.lines else "Submit the script"
        return Table(COLUMNS, [row | {"exit_code": 1}], [f"Nothing was submitted. {advice} with ccc_msub."])
    row["command"] = shlex.join(["sbatch", *changed.words])

    def track(job: str, cluster: str | None) -> None:
        row["job_id"] = job
        try:
            site = plan.given_site or choices.site or (None if cluster else chosen_site(None))
            retry = _resubmission(call, plan) if choices.retry and plan.name else None
            Spool(store.root).add(Record(job, time.time(), values, True, cluster, site, choices.tighten, retry))
        except OSError as error:
            say(f"haps-kg: Warning: job {job} is not tracked: {error}")

    row["exit_code"] = 0 if choices.dry_run else sbatch.run(changed, piped, track)
    return Table(COLUMNS, [row])
