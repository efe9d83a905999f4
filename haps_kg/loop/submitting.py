"""`submit`: sbatch with advised limits. Whatever goes wrong here, the job is submitted as the user wrote it."""

import os
import shlex
import sys
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from haps_kg.errors import HapsError
from haps_kg.loop.submit_plan import Choices, Plan, planned
from haps_kg.loop.tracking import chosen_site
from haps_kg.quantities import show_size
from haps_kg.results import Row, Table
from haps_kg.slurm import sbatch
from haps_kg.slurm.sbatch import Call
from haps_kg.sources import input_size
from haps_kg.store.resubmission import Resubmission
from haps_kg.store.spool import Record, Spool
from haps_kg.store.store import Store

COLUMNS = [
    "job_id", "site", "exit_code", "command", "time_limit_s", "advised_time_limit_s", "advised_time_min_s",
    "memory_limit_bytes", "advised_memory_limit_bytes", "sbatch",
]  # fmt: skip


def _resubmission(call: Call, plan: Plan) -> Resubmission:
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
    plan, faults = planned(store, call, piped, choices), list[str]()
    values = choices.labels.values(faults) | dict(plan.work)
    originals = {name: value for name, value in plan.originals.items() if value}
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
            retry = _resubmission(call, plan).save() if choices.retry and plan.name else None
            Spool(store.root).add(
                Record(job, time.time(), values | originals, True, cluster, site, choices.tighten, retry)
            )
        except OSError as error:
            say(f"haps-kg: Warning: job {job} is not tracked: {error}")

    try:
        row["exit_code"] = 0 if choices.dry_run else sbatch.run(changed, piped, track, trial=bool(plan.settings))
    except sbatch.Refused as refusal:
        say(f"haps-kg: Warning: SLURM refused the change ({refusal}), so the job goes in as you wrote it.")
        originals.clear()
        row |= {name: None for name in COLUMNS if name.startswith("advised")} | {
            "command": shlex.join(["sbatch", *call.words])
        }
        row["exit_code"] = sbatch.run(call, piped, track)
    return Table(COLUMNS, [row])
