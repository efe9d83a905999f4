"""`collect`: one pass over the spool. A record leaves it only once all of its jobs are in the store."""

import tempfile
import time
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

from haps_kg.errors import HapsError, SlurmFailed
from haps_kg.graph import disk
from haps_kg.graph.store import Store
from haps_kg.loop import haps_jobs, matching
from haps_kg.loop.matching import Standing, family, key
from haps_kg.loop.spool import Progress, Record, Resubmission, Spool
from haps_kg.quantities import counted
from haps_kg.results import Row, Table
from haps_kg.slurm import queue, sbatch
from haps_kg.slurm.queue import Attempt

COLUMNS = ["job_id", "site", "application", "state", "outcome"]
LOST_AFTER_S = 7 * 86400


class _Busy(Exception):
    pass


def _refuse() -> None:
    raise _Busy


def collect(store: Store, site: str | None, haps_command: str | None, train: bool) -> Table:
    """A part that fails does not stop the others, and is raised at the end."""
    spool, table, faults = Spool(store.root), Table(COLUMNS, []), list[HapsError]()
    with store.read():  # refuses a folder that is no store
        spool.prepare()
    try:
        with disk.locked(spool.folder / "collect.lock", on_busy=_refuse):
            spool.sweep()
            if haps_command:
                try:
                    haps_jobs.spool_new(spool, haps_command, site, table.notes)
                except HapsError as error:
                    faults.append(error)
            faults += _each_cluster(store, spool, site, table)
    except _Busy:
        table.notes.append("Another collect is at work on this store, so this one did nothing.")
    if train and table.rows:
        _retrain(store, table)
    if faults:
        done = [f"{counted(len(table), 'job')} stored."] if table.rows else []
        raise SlurmFailed(
            "\n".join([*map(str, faults), *done, *table.notes, "Nothing is lost: the records keep waiting."])
        )
    return table


def _retrain(store: Store, table: Table) -> None:
    from haps_kg.learning import publishing

    for site in sorted({row["site"] for row in table}):
        with store.read() as snapshot:
            made = publishing.train(store, snapshot, site, None, None, if_needed=True)
        if published := sum(model["status"] == "published" for model in made):
            table.notes.append(f"{site}: {counted(published, 'new model')}; see `haps-kg models`.")


def _each_cluster(store: Store, spool: Spool, site: str | None, table: Table) -> list[HapsError]:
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
            _Pass(store, spool, group, cluster, cluster != here, site, table).run()
        except HapsError as error:
            faults.append(error)
    if waiting := {(record.cluster, record.job) for record in spool.records().values()}:
        table.notes.append(f"{counted(len(waiting), 'tracked job')} still to end, or to show in sacct.")
    return faults


class _Pass:
    def __init__(
        self,
        store: Store,
        spool: Spool,
        records: dict[str, Record],
        cluster: str,
        remote: bool,
        site: str | None,
        table: Table,
    ) -> None:
        self.store, self.spool, self.records, self.table = store, spool, records, table
        self.remote, self.usual_site = cluster if remote else None, cluster if remote else site or cluster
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
        return {
            name: matching.standing(record, attempts[record.job], queued[record.job], now)
            for name, record in self.records.items()
        }

    def run(self) -> None:
        standings = self._standings()
        stored = {name: set(progress.stored) for name, progress in self.progress.items()}
        new = {key(one) for name, found in standings.items() for one in found.ready if key(one) not in stored[name]}
        labels, sites = defaultdict[str, dict[str, Any]](dict), dict[str, str]()
        for name, record in self.records.items():
            for attempt, values in _shared_out(record, standings[name].ready):
                if key(attempt) in new:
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
            from haps_kg.loop.storing import store_jobs

            labels = {one: values for one, (own, values) in wanted.items() if own == site}
            found = store_jobs(self.store, site, self.remote, labels, self.table.notes)
            self.table.rows.extend(job | {"site": site, "outcome": "stored"} for job in found.values())
            jobs |= found
        self.table.rows[:] = [{column: row[column] for column in COLUMNS} for row in self.table.rows]
        return jobs

    def _finish(self, name: str) -> None:
        record, progress = self.records[name], self.progress[name]
        if record.retry and progress.resubmitting:
            self.table.notes.append(f"Job {record.job} may or may not have been resubmitted. Check with squeue.")
        elif record.retry and progress.died:
            # Noted first: after a crash, a job is better missing than running twice.
            self.spool.note(name, replace(progress, resubmitting=True))
            try:
                new = _resubmit(record.retry, progress, self.spool.folder)
            except TimeoutError:
                return
            except HapsError as error:
                self.table.notes.append(
                    f"Job {record.job} could not be resubmitted: {error} The next collect tries again."
                )
                self.spool.note(name, progress)
                return
            values = {column: value for column, value in record.values.items() if not column.startswith("original_")}
            self.spool.add(Record(new, time.time(), values, True, record.cluster, record.site))
            outcome = f"died at a limit that haps-kg set; resubmitted as {new} with its own request"
            row = [", ".join(progress.died), record.site or self.usual_site, values.get("application"), None, outcome]
            self.table.rows.append(dict(zip(COLUMNS, row, strict=True)))
        self.spool.remove(name)


def _shared_out(record: Record, ready: list[Attempt]) -> list[tuple[Attempt, dict[str, Any]]]:
    """Every try of a requeued job has its labels, but a metric belongs to the try that reported it."""
    labels = {column: value for column, value in record.values.items() if not column.startswith("metric.")}
    reporting = {attempt.job_id: attempt for attempt in ready}
    if record.alive:
        reporting |= {attempt.job_id: attempt for attempt in ready if (attempt.started or record.at) < record.at}
    return [(attempt, record.values if reporting[attempt.job_id] is attempt else labels) for attempt in ready]


def _resubmit(job: Resubmission, progress: Progress, scratch: Path) -> str:
    """Of an array, only the tasks that died. What it once waited for is over, and SLURM may have forgotten it."""
    tasks = [job_id.partition("_")[2] for job_id in progress.died if "_" in job_id]
    words = [*job.words, "--dependency=", *([f"--array={','.join(tasks)}"] if tasks else [])]
    with tempfile.NamedTemporaryFile(dir=scratch, prefix=".") as script:
        script.write((job.script or "").encode(errors="surrogateescape"))
        script.flush()
        rest = [] if job.script is None else [script.name, *job.arguments]
        return sbatch.run_again([*words, *rest], job.folder, job.environment)
