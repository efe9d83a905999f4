"""A backtest's figures, beside those of the usual methods."""

import io
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from haps_kg.errors import HapsError, unknown
from haps_kg.models import registry
from haps_kg.models.history import scores, training, usual_methods
from haps_kg.models.history.replay import Replay, replay
from haps_kg.models.history.serving import Evidence, SiteModels
from haps_kg.models.history.similar import SimilarJobs
from haps_kg.models.history.usual_methods import Guess
from haps_kg.models.scoring import fewest_jobs
from haps_kg.models.targets import TARGETS, WAIT, Ints
from haps_kg.progress import Progress
from haps_kg.quantities import counted, show_instant
from haps_kg.records.executions import Executions
from haps_kg.reports.waste import KEYS
from haps_kg.results import Row, Table, write_csv
from haps_kg.sizing.answer import ESTIMATE_COLUMNS
from haps_kg.sizing.answering import check_risk, figures
from haps_kg.store import disk
from haps_kg.store.snapshot import Snapshot

COLUMNS = [
    "target", "method", "jobs", "accuracy", "killed", "killed_work", "saved", "within_range", "unused_hours",
    "saved_hours", "killed_core_hours", *registry.BY_GROUP,
]  # fmt: skip
OURS = "haps-kg"
_DEFAULT_SHARE = 0.3
_HOURS_WORTH_SAYING = 10


def _advance(progress: Progress, task: str, index: int, total: int, share: float) -> None:
    progress.advance(task, index + share, total)


def _scored(among: SimilarJobs, rows: Ints, method: str, guess: Guess, groups: Ints) -> Row:
    estimate, low, limit = guess
    found = scores.score(among, rows, estimate, limit, groups)
    ranged = among.outcomes.settled[rows] & ~np.isnan(limit)
    if among.target is WAIT and ranged.any():
        waited = among.outcomes.value[rows]
        found["within_range"] = float(((low <= waited) & (waited <= limit))[ranged].mean())
    rounded = {name: None if (value := found.get(name)) is None else round(value, 4) for name in COLUMNS[2:]}
    return {"target": among.target.name, "method": method, **rounded}


def _accounts(snapshot: Snapshot, site: str, jobs: pd.DataFrame) -> "pd.Series[str]":
    """Models do not see a job's account, so it is looked up."""
    every = pd.concat(some[["job_id", "submitted", "account"]] for some in Executions(snapshot).all(site))
    keys = ["job_id", "submitted"]
    return jobs[keys].merge(every.drop_duplicates(keys), how="left", on=keys).account.set_axis(jobs.index)


def _by_key(keys: pd.DataFrame, replays: list[tuple[SimilarJobs, Replay]]) -> list[Row]:
    """This product's figures for each, those with most unused first. `keys` has a row for each job replayed."""
    found = []
    groups = keys.groupby(list(keys.columns), dropna=False, sort=False).ngroup().to_numpy()
    members = pd.Series(groups).groupby(groups).indices.values()
    for among, done in replays:
        rows: list[Row] = [
            {str(name): None if value != value else value for name, value in keys.iloc[at[0]].items()}
            | _scored(among, done.rows[at], OURS, (done.estimate[at], done.low[at], done.limit[at]), done.group[at])
            for at in map(np.asarray, members)
        ]
        found += sorted(
            (row for row in rows if row["jobs"]), key=lambda row: (-(row["unused_hours"] or 0), -row["jobs"])
        )
    return found


def verdict(row: Row, risk: float) -> str | None:
    """One of this product's rows, as a sentence."""
    if row["method"] != OURS or row["killed"] is None:
        return None
    kept = "within" if row["killed"] <= risk else "ABOVE"
    few = f" But {counted(row['jobs'], 'job')} cannot show such a risk." * (row["jobs"] < fewest_jobs(risk))
    saved = "" if row["saved"] is None else f", and given back {row['saved']:.0%} of what was reserved and not used"
    unit = "GiB-hours" if row["target"] == "memory" else "core-hours"
    if (row["unused_hours"] or 0) >= _HOURS_WORTH_SAYING:
        saved += f" ({row['saved_hours']:,.0f} of {row['unused_hours']:,.0f} {unit})"
    return (
        f"The advised {row['target']} limits would have killed {row['killed']:.1%} "
        f"of jobs, {kept} the risk of {risk * 100:g}%{saved}.{few}"
    )


def run(
    snapshot: Snapshot,
    site: str | None,
    start: float | None,
    risk: float,
    by: str | None,
    out: Path | None,
    report: Path | None,
    progress: Progress,
) -> Table:
    check_risk(risk)
    if by and by not in KEYS:
        raise unknown("key to sum by", by, KEYS)
    site = registry.choose_site(snapshot, site)
    if site not in snapshot.manifest.sites_with_jobs:
        raise HapsError(f"The store holds no jobs of {site} to replay. Add some with `haps-kg ingest`.")
    with ExitStack() as stack:
        files = [stack.enter_context(disk.writing(path)) if path else None for path in (out, report)]
        progress.advance(f"Querying the features of {site}", 0, None)
        models = SiteModels(snapshot, site)
        everything = Evidence(models, jobs := models.jobs.whole())
        pasts = (everything.past(target) for target in TARGETS.values())
        histories = [past for past in pasts if past.among.outcomes.settled.sum() >= training.FEWEST_JOBS]
        if not histories:
            raise HapsError(
                f"{site} has too few completed jobs with submit times to replay. Ingest more, with Submit and Elapsed."
            )
        start = float(jobs.submitted.iloc[int(len(jobs) * (1 - _DEFAULT_SHARE))]) if start is None else start
        rows = np.flatnonzero(jobs.submitted >= start)
        if not len(rows):
            raise HapsError(
                f"--from is after the last job of {site}, of {show_instant(jobs.submitted.max())}. Give an earlier one."
            )
        answers: dict[str, list[Any]] = {"job_id": [None if i != i else i for i in jobs.job_id.iloc[rows].tolist()]}
        answers["submitted"] = [show_instant(instant) for instant in jobs.submitted.iloc[rows]]
        results, replays = [], []
        for index, history in enumerate(histories):
            among = history.among
            advance = partial(_advance, progress, f"Replaying {among.target.name}", index, len(histories))
            done = replay(history, start, risk, advance)
            answers |= figures(among.target, done.estimate, done.low, done.limit, done.time_min)
            guesses = {OURS: (done.estimate, done.low, done.limit)} | usual_methods.guesses(among, rows)
            results += [_scored(among, rows, method, guess, done.group) for method, guess in guesses.items()]
            replays.append((among, done))
        scope = (
            f"{counted(len(rows), 'simulated job' if models.summary.simulated else 'job')} of "
            f"{site}, submitted from {show_instant(start)[:10]} on"
        )
        table = Table(COLUMNS, results, [f"Replayed {scope}.", *filter(None, (verdict(row, risk) for row in results))])
        if files[0]:
            lines = [dict(zip(answers, values, strict=True)) for values in zip(*answers.values(), strict=True)]
            write_csv(Table(["job_id", "submitted", *ESTIMATE_COLUMNS], lines), text := io.StringIO())
            files[0].write(text.getvalue().encode())
        if files[1]:
            from haps_kg.reports.backtest_page import page

            files[1].write(page(site, table, replays, risk).encode())
    if not by:
        return table
    keys = jobs.iloc[rows].assign(site=site)
    keys = keys.assign(account=_accounts(snapshot, site, keys)) if by == "account" else keys
    keys = keys[list(KEYS[by].values())].set_axis(list(KEYS[by]), axis=1)
    return Table([*KEYS[by], *COLUMNS], _by_key(keys, replays), table.notes)
