"""For a family of jobs, a user's of one kind: what `predict` advises, and what that would have saved."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from haps_kg.models import scoring
from haps_kg.quantities import GIB, counted, show_hours
from haps_kg.reports import job_advice
from haps_kg.reports.waste import measures
from haps_kg.results import Row
from haps_kg.sizing import next_time
from haps_kg.slurm.resources import Resources
from haps_kg.store.snapshot import Snapshot

COLUMNS = ["advice", "saved_time_core_hours", "saved_memory_gib_hours"]
_MOST_REQUESTS, _FEWEST_OF_A_FAMILY = 300, 10  # those that took most core-hours are advised


def badness(sums: pd.DataFrame) -> "pd.Series[float]":
    """Its shares of all the waste of each kind, added up."""
    wasted = sums[[kind.column for kind in measures.KINDS.values()]]
    return (wasted / wasted.sum()).sum(axis=1)


def _requests(snapshot: Snapshot, jobs: pd.DataFrame, most: int) -> list[pd.DataFrame]:
    """The jobs that ran their course or died at a limit, by what they asked for."""
    jobs = jobs[jobs.cut_cause.isin(["time", "memory"]) | (jobs.state.eq("COMPLETED") & (jobs.runtime_s > 0))]
    columns = [name for name in next_time.asked_columns(snapshot, jobs.columns) if jobs[name].count()]
    groups = jobs.groupby(["family", *columns], dropna=False, sort=False).ngroup()
    if groups.max() >= most:  # then one name stands for all that made a request
        groups = jobs.groupby(["family", *(set(columns) - {"name"})], dropna=False, sort=False).ngroup()
    largest = jobs.core_hours.fillna(1).groupby(groups).sum().nlargest(most).index
    members = groups.groupby(groups).indices
    return [jobs.iloc[members[group]] for group in largest]


def _saved(jobs: pd.DataFrame, asked: Resources, advised: Resources) -> tuple[float, float, int]:
    """Core-hours of time limits, GiB-hours, and the jobs that the advice would have killed."""
    nodes = int(jobs.nodes.fillna(1).iloc[0])
    peaks, gib_hours = measures.memory_used(jobs), measures.node_hours(jobs) / GIB
    targets = (
        ("time", jobs.runtime_s, asked.time_s, advised.time_s, jobs["haps.cores"] / 3600),
        ("memory", peaks, asked.node_memory(nodes), advised.node_memory(nodes), gib_hours),
    )  # fmt: skip
    saved, killed = [], np.zeros(len(jobs), bool)
    for cause, used, old, new, weights in targets:
        limit, before, use = np.full(len(jobs), new or np.nan), np.full(len(jobs), old or np.nan), used.to_numpy(float)
        dead = scoring.kills(limit, before, use, jobs.cut_cause.eq(cause).to_numpy())
        gains = weights.mul(scoring.spare(before, use) - scoring.waste(limit, before, use, dead))
        saved.append(float(gains.sum(min_count=1)) if not (new and old and new > old) else 0)
        killed |= dead
    return saved[0], saved[1], int(killed.sum())


def _row(snapshot: Snapshot, requests: list[pd.DataFrame], rows: list[Row], pairs: Sequence[job_advice.Pair]) -> Row:
    answered = [(jobs, row, pair) for jobs, row, pair in zip(requests, rows, pairs, strict=True) if pair]
    savings = pd.DataFrame([_saved(jobs, *pair) for jobs, _, pair in answered], columns=["time", "memory", "killed"])
    changes = ((jobs, row, job_advice.change(snapshot, row, *pair)) for jobs, row, pair in answered)
    words = [job_advice.idle_cpus(_on_average(requests[0], rows[0]))] if rows else []
    if found := next((one for one in changes if one[2]), None):
        _, row, change = found
        asked = job_advice.request(row)
        which = (
            f"For jobs like {row['name'] or row['job_id'] or 'the latest'}{f', which asked for {asked}' * bool(asked)}"
        )
        words.insert(0, f"{which}: {change}.")
        if killed := int(savings.killed.sum()):
            judged = sum(len(jobs) for jobs, _, _ in answered)
            words.append(f"Such limits would have killed {killed:,} of {counted(judged, 'job')}.")
    elif answered:
        words.insert(0, "Keep the limits: nothing shows that lower ones are safe.")
    sums = measures.as_rows(pd.DataFrame([savings[["time", "memory"]].astype(float).sum(min_count=1).clip(lower=0)]))[0]
    return dict(zip(COLUMNS, [" ".join(filter(None, words)) or None, *sums.values()], strict=True))


def _on_average(jobs: pd.DataFrame, row: Row) -> Row:
    """As busy as nine in ten of them were, at most."""
    done = jobs[jobs.state.eq("COMPLETED") & jobs.cpu_efficiency.notna()]
    if done.empty:
        return row | {"cpu_efficiency": None}
    return row | {"cpu_efficiency": float(done.cpu_efficiency.quantile(0.9, "higher")), "state": "COMPLETED"}


def freed(row: Row) -> str:
    savings = {"GiB-hours": row["saved_memory_gib_hours"], "core-hours of time limits": row["saved_time_core_hours"]}
    return " and ".join(f"{show_hours(hours)} {unit}" for unit, hours in savings.items() if hours)


def advised(snapshot: Snapshot, jobs: pd.DataFrame, families: Sequence[int], notes: list[str]) -> list[Row]:
    """Each job is given the advice for its own request, and one that this would have killed is charged a rerun."""
    members = dict(list(jobs[jobs.family.isin(families)].groupby("family")))
    most = max(_MOST_REQUESTS // max(len(families), 1), _FEWEST_OF_A_FAMILY)
    requests = [_requests(snapshot, members[family], most) for family in families]
    latest = [some.sort_values("ended").tail(1) for own in requests for some in own]
    rows = job_advice.rows_of(snapshot, pd.concat(latest)) if latest else []
    pairs, found, at = job_advice.advised(snapshot, rows, notes, covering=False), [], 0
    for own in requests:
        found.append(_row(snapshot, own, rows[at : at + len(own)], pairs[at : at + len(own)]))
        at += len(own)
    return found
