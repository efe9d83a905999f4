"""`collect`: one pass over the spool. A record leaves it only once all of its jobs are in the store."""

import os
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from haps_kg.errors import HapsError, Unreachable
from haps_kg.loop import haps_jobs, matching
from haps_kg.loop.backend import Backend, Labelled
from haps_kg.loop.matching import Standing, family, key
from haps_kg.loop.splitting import ARRAY_SIZE
from haps_kg.quantities import counted
from haps_kg.results import Row, Table
from haps_kg.slurm import client, queue, sbatch, script
from haps_kg.slurm.queue import Attempt
from haps_kg.store import locks, resubmission
from haps_kg.store.resubmission import Resubmission
from haps_kg.store.spool import OUR_MINIMUM, Progress, Record, Spool
from haps_kg.store.store import Store

COLUMNS = ["job_id", "site", "application", "state", "outcome"]
LOST_AFTER_S = 7 * 86400
_MOST_REFUSALS = 20
Keep = Callable[[str, str | None, Labelled], dict[str, Row]]


def collect(store: Store, backend: Backend, site: str | None, haps_command: str | None, train: bool) -> Table:
    """A part that fails does not stop the others, and is raised at the end."""
    spool, table, faults = Spool(store.root), Table(COLUMNS, []), list[HapsError]()
    with store.read():  # refuses a folder that is no store
        spool.prepare()
    try:
        with locks.locked(spool.folder / "collect.lock", on_busy=locks.refuse):
            spool.sweep()
            if haps_command:
                try:
                    haps_jobs.spool_new(spool, haps_command, site, table.notes)
                except HapsError as error:
                    faults.append(error)
            faults += _each_cluster(partial(backend.keep, train=train, notes=table.notes), spool, site, table)
    except locks.Busy:
        table.notes.append("Another collect is at work on this store, so this one did nothing.")
    for name in sorted({row["site"] for row in table if train}):
        backend.retrain(name, table.notes)
    if faults:
        done = [f"{counted(len(table), 'job')} stored."] if table.rows else []
        raise Unreachable(
            "\n".join([*map(str, faults), *done, *table.notes, "Nothing is lost: the records keep waiting."])
        )
    return table


def _each_cluster(keep: Keep, spool: Spool, site: str | None, table: Table) -> list[HapsError]:
    records, faults = spool.records(table.notes), []
    groups: dict[str, dict[str, Record]] = defaultdict(dict)
    try:
        here = queue.cluster_name() if records else ""
    except HapsError as error:
        return [error]
    for name, record in records.items():
        groups[record.cluster or here][name] = record
    for cluster, group in groups.items():
        try:
            _Pass(keep, spool, group, cluster, cluster != here, site, table).run()
        except HapsError as error:
            faults.append(error)
    if waiting := {(record.cluster, record.job) for record in spool.records().values()}:
        table.notes.append(f"{counted(len(waiting), 'tracked job')} still to end, or to show in sacct.")
    return faults


class _Pass:
    def __init__(
        self,
        keep: Keep,
        spool: Spool,
        records: dict[str, Record],
        cluster: str,
        remote: bool,
        site: str | None,
        table: Table,
    ) -> None:
        self.keep, self.spool, self.records, self.table = keep, spool, records, table
        named = [record.site for record in records.values() if record.site]
        self.remote = cluster if remote else None
        self.usual_site = spool.site_of(cluster, (None if remote else site) or next(reversed(named), None))
        self.progress = {name: spool.progress(name) for name in records}

    def _standings(self) -> dict[str, Standing]:
        # The queue is asked first, so that a job which it shows as over cannot be still to come in accounting.
        queued, attempts = defaultdict(list), defaultdict(list)
        for job in queue.own_jobs(self.remote):
            for name in {job.job_id, family(job.job_id)}:
                queued[name].append(job)
        for attempt in queue.attempts(sorted({family(record.job) for record in self.records.values()}), self.remote):
            for name in {attempt.job_id, family(attempt.job_id), attempt.raw_id}:
                attempts[name].append(attempt)
        now = time.time()
        for task in {record.job for record in self.records.values() if "_" in record.job} - attempts.keys():
            attempts[task] = [attempt for attempt in attempts[family(task)] if "[" in attempt.job_id]
        return {
            name: matching.standing(record, attempts[record.job], queued[record.job], now)
            for name, record in self.records.items()
        }

    def run(self) -> None:
        standings = self._standings()
        stored = {name: set(progress.stored) for name, progress in self.progress.items()}
        labels, sites = defaultdict[str, dict[str, Any]](dict), dict[str, str]()
        for name, record in self.records.items():
            for attempt, values in _shared_out(record, standings[name].ready):
                if key(attempt) not in stored[name]:
                    # The first request on record is the user's own; of anything else, the latest stands.
                    firsts = {
                        column: value
                        for column, value in labels[key(attempt)].items()
                        if column.startswith("original_")
                    }
                    labels[key(attempt)] |= values | firsts
                    sites |= {key(attempt): record.site} if record.site else {}
        jobs = self._store({one: (sites.get(one, self.usual_site), values) for one, values in labels.items()})
        for name, found in standings.items():
            progress, own = self.progress[name], {key(one) for one in found.ready}
            if arrived := (own & jobs.keys()) - stored[name]:
                progress.stored += sorted(arrived)
                progress.died += sorted(jobs[one]["job_id"] for one in arrived if jobs[one]["died"])
            if found.finished and own <= set(progress.stored):
                self._finish(name)
            elif arrived:
                self.spool.note(name, progress)
            elif not found.known and time.time() - self._spooled_at(name) > LOST_AFTER_S:
                path = self.spool.set_aside(name)
                self.table.notes.append(f"SLURM has not known job {self.records[name].job} for a week; see {path}.")

    def _spooled_at(self, name: str) -> float:
        return (self.spool.folder / f"{name}.json").stat().st_mtime

    def _store(self, wanted: dict[str, tuple[str, dict[str, Any]]]) -> dict[str, Row]:
        jobs: dict[str, Row] = {}
        for site in sorted({site for site, _ in wanted.values()}):
            labels = {one: values for one, (own, values) in wanted.items() if own == site}
            found = self.keep(site, self.remote, labels)
            self.table.rows.extend(job | {"site": site, "outcome": "stored"} for job in found.values())
            jobs |= found
        self.table.rows[:] = [{column: row[column] for column in COLUMNS} for row in self.table.rows]
        return jobs

    def _finish(self, name: str) -> None:
        record, progress = self.records[name], self.progress[name]
        if record.retry and progress.died and not self._retried(name, record, record.retry, progress):
            return
        self.spool.remove(name)

    def _retried(self, name: str, record: Record, file: str, progress: Progress) -> bool:
        """False if it is to be tried again."""
        say, died = self.table.notes.append, f"Job {record.job} died at a limit that haps-kg set"
        try:
            job = resubmission.load(file)
        except HapsError as error:
            say(f"{died}, but {error} Resubmit it yourself.")
            return True
        if "_" in progress.died[0] and ARRAY_SIZE.search(f"{job.script}{job.words}"):
            say(f"{died}, but its tasks depend on the array's size, so resubmit by hand: {', '.join(progress.died)}.")
            return True
        new = None
        if not progress.resubmitting:
            # Noted first: after a crash, a job is better missing than running twice.
            self.spool.note(name, replace(progress, resubmitting=True))
            try:
                new = _resubmit(job, progress)
            except HapsError as error:
                self.spool.note(name, replace(progress, refusals=progress.refusals + 1))
                last = progress.refusals + 1 >= _MOST_REFUSALS
                say(
                    f"{died}, and could not be resubmitted: {error} "
                    + ("Resubmit it yourself." if last else "It is kept.")
                )
                return last
        if new is None:
            say(f"{died}, and may or may not have been resubmitted. Check with squeue.")
            return True
        values = {column: value for column, value in record.values.items() if not column.startswith("original_")}
        values.pop(OUR_MINIMUM, None)
        self.spool.add(Record(new, time.time(), values, True, record.cluster, record.site))
        outcome = f"died at a limit that haps-kg set; resubmitted as {new} with its own request"
        row = [", ".join(progress.died), record.site or self.usual_site, values.get("application"), None, outcome]
        self.table.rows.append(dict(zip(COLUMNS, row, strict=True)))
        if lacking := [name for name in job.secrets if name not in os.environ]:
            say(f"Job {new} runs without {', '.join(lacking)}: secrets are not kept. Set them for `collect`.")
        say(f"Any job that depends on {record.job} still does. Point it at {new} with scontrol update Dependency=.")
        return True


def _shared_out(record: Record, ready: list[Attempt]) -> list[tuple[Attempt, dict[str, Any]]]:
    """Every try of a requeued job has its labels, but a metric belongs to the try that reported it."""
    labels = {column: value for column, value in record.values.items() if not column.startswith("metric.")}
    reporting = {attempt.job_id: attempt for attempt in ready}
    if record.alive:
        reporting |= {attempt.job_id: attempt for attempt in ready if (attempt.started or record.at) < record.at}
    return [(attempt, record.values if reporting[attempt.job_id] is attempt else labels) for attempt in ready]


def _lasting_dependency(job: Resubmission) -> str:
    """The jobs that it once waited for are over, and SLURM may have forgotten them. But singleton still holds."""
    waits = script.read(job.script or "", "", job.environment, sbatch.parse(job.words)).text("dependency")
    return "singleton" * ("singleton" in (waits or "").lower())


def _script_name(job_id: str) -> str:
    """A rerun shows what the job needed, so accounting must show it as the same program."""
    if "SubmitLine" not in client.sacct_fields():
        return "script"
    line = client.run(["sacct", "-X", "-n", "-P", "-j", job_id, "-o", "SubmitLine"])
    call = sbatch.parse(line.split()[1:], "the submit line: ")
    names = (Path(word).name[:60] for word in call.rest if word != "--")
    return next((name for name in names if name.strip(".")), "script")


def _resubmit(job: Resubmission, progress: Progress) -> str | None:
    """Of an array, only the tasks that died."""
    tasks = [job_id.partition("_")[2] for job_id in progress.died if "_" in job_id]
    words = [
        *job.words,
        f"--dependency={_lasting_dependency(job)}",
        *([f"--array={','.join(tasks)}{job.throttle}"] if tasks else []),
    ]
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, _script_name(progress.died[0]))
        copy.write_bytes((job.script or "").encode(errors="surrogateescape"))
        rest = [] if job.script is None else [str(copy), *job.arguments]
        return sbatch.run_again([*words, *rest], job.folder, job.environment_with(os.environ))
