"""What jobs used against what they asked for, with advice in plain words."""

import fnmatch
import math
from dataclasses import dataclass

import pandas as pd

from haps_kg.errors import unknown
from haps_kg.quantities import counted
from haps_kg.records.exchange import export
from haps_kg.records.executions import Executions
from haps_kg.records.privacy.pseudonyms import as_stored
from haps_kg.reports import job_advice
from haps_kg.results import Table
from haps_kg.slurm.states import KILLED, UNFINISHED
from haps_kg.store.snapshot import Snapshot

_PEAKS = [
    "runtime_s",
    "memory_bytes",
    "memory_total_bytes",
    "time_limit_s",
    "memory_limit_bytes",
    "time_efficiency",
    "memory_efficiency",
    "ended",
]
_SUMS = [
    "cpu_time_s",
    "energy_j",
    "core_hours",
    "billed_core_hours",
    "haps.billed_gpu_hours",
    "disk_read_bytes",
    "disk_written_bytes",
]


@dataclass(frozen=True)
class Filters:
    site: str | None = None
    user: str | None = None
    account: str | None = None
    partition: str | None = None
    application: str | None = None
    campaign: str | None = None
    name: str | None = None  # a shell pattern
    state: str | None = None  # one, or several with commas
    job: str | None = None  # ids, with commas; an array's gives its tasks
    since: float | None = None
    until: float | None = None


def _chosen(jobs: pd.DataFrame, filters: Filters, snapshot: Snapshot) -> pd.DataFrame:
    keep = pd.Series(True, jobs.index)
    for column in ("user", "account", "name", "partition", "application", "campaign"):
        if (wanted := getattr(filters, column)) is None:
            continue
        sites = snapshot.manifest.keys if column in ("user", "account", "name") else ()
        names = [wanted, *(as_stored(snapshot.manifest, site, column, wanted) for site in sites)]
        names += fnmatch.filter(jobs.name.dropna().unique().tolist(), wanted) if column == "name" else []
        keep &= jobs[column].isin(names)
    if filters.state:
        keep &= jobs.state.isin(filters.state.upper().split(","))
    if filters.job:
        ids = filters.job.split(",")
        keep &= jobs.job_id.isin([filters.job, *ids]) | jobs.job_id.str.replace(r"[_+].*", "", regex=True).isin(ids)
    when = jobs.submitted.fillna(jobs.started).fillna(jobs.ended)
    if filters.since is not None:
        keep &= when >= filters.since
    if filters.until is not None:
        keep &= when < filters.until
    return jobs[keep]


def _by_array(jobs: pd.DataFrame) -> pd.DataFrame:
    """One row an array: the peaks that its request must cover, and the sums of what it cost."""
    tasks = jobs[jobs.array_task_id.notna()].reset_index(drop=True)
    key = [tasks.site, tasks.array_job_id, tasks.user.fillna(""), tasks.name.fillna("")]
    groups = tasks.groupby(key, sort=False)
    whole = tasks[groups.cumcount() == 0].set_index(groups.size().index)
    whole[_PEAKS], whole[_SUMS] = groups[_PEAKS].max(), groups[_SUMS].sum(min_count=1)
    whole["array_tasks"] = groups.size()
    whole["cpu_efficiency"] = groups.cpu_efficiency.mean().round(6)
    whole["state"] = groups.state.agg(_states).astype("str")
    severity = tasks.cut_cause.map({"other": 1, "time": 2, "memory": 3}).astype(float).groupby(key, sort=False).max()
    whole["cut_cause"] = severity.map({1: "other", 2: "time", 3: "memory"}).astype("str")
    whole["cut_short"] = groups.cut_short.max()
    whole["job_id"] = whole.array_job_id + "_*"
    whole[["array_task_id", "node_power_w", "wait_s"]] = math.nan
    for column in ("raw_job_id", "node_list", "exit_status", "execution"):
        whole[column] = whole[column].where(whole.array_tasks == 0)
    return pd.concat([jobs[jobs.array_task_id.isna()], whole], ignore_index=True)


def _states(states: "pd.Series[str]") -> str | None:
    counts = states.value_counts()
    return (
        ", ".join(f"{count} {state}" for state, count in counts.items())
        if len(counts) > 1
        else next(iter(counts.index), None)
    )


def _summary(jobs: pd.DataFrame) -> list[str]:
    done = jobs[jobs.state == "COMPLETED"]
    shares = {
        "their time": done.time_efficiency,
        "their memory": done.memory_efficiency,
        "their cores": done.cpu_efficiency,
    }
    used = ", ".join(f"{values.median():.0%} of {what}" for what, values in shares.items() if values.notna().any())
    lines = [f"{counted(len(jobs), 'job')}." + (f" Completed jobs used, at the median, {used}." if used else "")]
    if killed := int(jobs.cut_cause.isin(["time", "memory"]).sum()):
        lines[0] += f" {killed:,} ran out of time or memory."
    if simulated := int(jobs.simulated.eq(1).sum()):
        lines.append(f"Simulated, not measured: {counted(simulated, 'job')}.")
    return lines


def jobs_table(snapshot: Snapshot, filters: Filters, arrays: bool, last: int | None) -> Table:
    if filters.site and filters.site not in snapshot.manifest.sites_with_jobs:
        raise unknown("site with jobs named", filters.site, snapshot.manifest.sites_with_jobs)
    for state in filters.state.upper().split(",") if filters.state else ():
        if state not in (known := ("COMPLETED", "FAILED", "REVOKED", *KILLED, *UNFINISHED)):
            raise unknown("state", state, known)
    indicators = snapshot.definitions.indicators
    jobs = pd.concat(
        [_chosen(group, filters, snapshot) for group in Executions(snapshot).all(filters.site)], ignore_index=True
    )
    if jobs.empty:
        why = (
            "No job matches."
            if snapshot.manifest.ingests
            else f"{snapshot.root} holds no jobs yet. Add some with `haps-kg ingest`."
        )
        return Table([*export.columns_of(jobs, indicators), "advice"], [], [why])
    notes = _summary(jobs)
    jobs = export.in_order(_by_array(jobs) if arrays and jobs.array_task_id.notna().any() else jobs)
    if last is not None and last < len(jobs):
        notes.append(
            f"The last {last:,} of {len(jobs):,} rows are shown; choose others with --last, --user or --since."
        )
        jobs = jobs.loc[
            jobs.index.isin(
                jobs.submitted.fillna(jobs.ended).sort_values(kind="stable", na_position="first").index[-last:]
            )
        ]
    rows = export.rows_of(jobs, indicators)
    said = job_advice.of(snapshot, rows, notes)
    for row, words, tasks in zip(rows, said, jobs.get("array_tasks", [math.nan] * len(rows)), strict=True):
        row |= {"advice": words, **({"array_tasks": None if math.isnan(tasks) else int(tasks)} if arrays else {})}
    return Table([*export.columns_of(jobs, indicators), "advice", *(["array_tasks"] if arrays else [])], rows, notes)
