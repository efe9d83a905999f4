"""A site's jobs as history models see them: the result of the feature query, whole or for some users."""

import json
from collections.abc import Collection, Iterable
from dataclasses import asdict, dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from haps_kg.models.features import Features
from haps_kg.models.history import inputs
from haps_kg.models.history.kinds import with_kinds
from haps_kg.models.site_limits import SiteLimits
from haps_kg.rdf.definitions import digest
from haps_kg.slurm.states import UNFINISHED
from haps_kg.store import cache
from haps_kg.store.snapshot import Snapshot

# One user's answers rest on no more than their own newest jobs, and the site's.
MOST_OWN_JOBS, MOST_SITE_JOBS = 50_000, 20_000


@dataclass(frozen=True)
class Summary:
    """What is needed of a history without reading it."""

    jobs: int
    newest: float  # the last instant that it knows anything of
    simulated: bool
    recorded: list[str]  # the columns that any job has
    only_user: str | None
    partitions: list[str]
    qos: list[str]


class SiteJobs:
    """In order of submission. They are worked out once after each ingest, since every prediction needs them."""

    def __init__(self, snapshot: Snapshot, site: str) -> None:
        self._snapshot, self._site = snapshot, site
        self.features, self.limits = Features.of(snapshot.definitions), SiteLimits.of(snapshot, site)
        self._query = self.features.query("history")
        self._stem = digest([self._query, site, str(inputs.VERSION)])

    def _key(self, part: str) -> tuple[str, str]:
        """Of a file in the cache, and the pattern of those that it replaces."""
        return f"{part}-{self._stem}.{self._snapshot.manifest.last_ingest}", f"{part}-{self._stem}.*"

    def _queried(self) -> pa.Table:
        jobs = _prepared(cache.executions(self._snapshot, self._query, self._site, order="submitted"))
        return pa.Table.from_pandas(jobs).replace_schema_metadata()

    def _framed(self, table: pa.Table) -> pd.DataFrame:
        jobs: pd.DataFrame = table.to_pandas()
        return jobs.assign(**self.limits.for_jobs(jobs))

    @cached_property
    def whole(self) -> pd.DataFrame:
        key, outdates = self._key("history")
        return self._framed(cache.cached(self._snapshot, key, self._queried, outdates))

    def around(self, users: Collection[str]) -> pd.DataFrame:
        """The bounded set that answers these users."""

        def chosen(newest_first: Iterable[pa.Table]) -> pa.Table:
            parts, read, own = list[pa.Table](), 0, 0
            for part in newest_first:
                recent = np.arange(len(part))[::-1] < MOST_SITE_JOBS - read
                theirs = pc.is_in(part["user"], pa.array(users, part["user"].type)).to_numpy()
                theirs &= theirs[::-1].cumsum()[::-1] <= MOST_OWN_JOBS * len(users) - own
                parts.insert(0, part.filter(recent | theirs))
                read, own = read + len(part), own + int(theirs.sum())
                if read >= MOST_SITE_JOBS and own >= MOST_OWN_JOBS * len(users):
                    break
            return pa.concat_tables(parts)

        key, outdates = self._key("history")
        return self._framed(cache.part_of(self._snapshot, key, self._queried, outdates, chosen))

    @cached_property
    def summary(self) -> Summary:
        def compute() -> pa.Table:
            return pa.table({"json": [json.dumps(asdict(_summary(self.whole)))]})

        key, outdates = self._key("summary")
        return Summary(**json.loads(cache.cached(self._snapshot, key, compute, outdates)["json"][0].as_py()))


def _summary(jobs: pd.DataFrame) -> Summary:
    running_until = (jobs.started + jobs.runtime_s).where(jobs.ended.isna())
    users, partitions, qos = (jobs[column].dropna().unique().tolist() for column in ("user", "partition", "qos"))
    return Summary(
        jobs=len(jobs),
        newest=float(np.nanmax([0, jobs.submitted.max(), jobs.ended.max(), running_until.max()])),
        simulated=bool(jobs.simulated.eq(1).any()),
        recorded=[column for column in jobs.columns if jobs[column].notna().any()],
        only_user=users[0] if len(users) == 1 else None,
        partitions=partitions,
        qos=qos,
    )


def _prepared(jobs: pd.DataFrame) -> pd.DataFrame:
    # Simulated runs stand in only where nothing was measured.
    kept = jobs.submitted.notna() & ~jobs.job_id.str.contains("[", regex=False)
    kept = real if (real := kept & (jobs.simulated != 1)).any() else kept
    keys = pa.table({"submitted": pa.array(jobs.submitted), "execution": pa.array(jobs.execution)})
    order = pc.sort_indices(keys, [("submitted", "ascending"), ("execution", "ascending")]).to_numpy()
    jobs = jobs.drop(columns="execution").take(order[kept.to_numpy(bool)[order]]).reset_index(drop=True)
    unfinished = jobs.state.isin(UNFINISHED)
    started = jobs.started.fillna(jobs.ended - jobs.runtime_s).fillna(jobs.submitted.where(jobs.runtime_s.notna()))
    started = started.clip(lower=jobs.submitted)
    return with_kinds(jobs).assign(
        queued_for=jobs.started - jobs.submitted,
        started=started,
        ended=jobs.ended.fillna(started + jobs.runtime_s).clip(lower=jobs.submitted).mask(unfinished),
        cpus=jobs.requested_cpus.fillna(jobs.cpus),
        gpus=jobs.gpus.fillna(0),
        memory_granted=jobs.memory_limit_bytes,
        # The user's own request, not one that was set for them afterwards.
        time_limit_s=jobs.original_time_limit_s.fillna(jobs.time_limit_s),
        memory_limit_bytes=jobs.original_memory_limit_bytes.fillna(jobs.memory_limit_bytes),
    )
