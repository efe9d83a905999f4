"""A site's published history models, ready to answer from what the store holds now."""

import time
from collections.abc import Collection
from functools import cached_property, partial

import numpy as np
import pandas as pd
import pyarrow as pa

from haps_kg.models import registry
from haps_kg.models.history import inputs
from haps_kg.models.history.calibration import Trial
from haps_kg.models.history.estimator import Estimator
from haps_kg.models.history.jobs import MOST_OWN_JOBS, SiteJobs
from haps_kg.models.history.model import HistoryModel, Past
from haps_kg.models.history.similar import SimilarJobs
from haps_kg.models.history.timelines import Keyring
from haps_kg.models.targets import Target
from haps_kg.rdf.definitions import digest
from haps_kg.store import cache
from haps_kg.store.manifest import ModelEntry
from haps_kg.store.snapshot import Snapshot

# A service or a batch that is asked about more users, or more often, is quicker with everyone's jobs at hand.
_FEW_USERS, _FEW_TIMES = 10, 3


class SiteModels:
    def __init__(self, snapshot: Snapshot, site: str) -> None:
        self.snapshot, self.site, self.jobs = snapshot, site, SiteJobs(snapshot, site)
        self.summary, self.warnings = self.jobs.summary, list[str]()
        # A history that has not been brought up to date is read as of its last day, not as one long silence.
        self.now = float(np.clip(time.time(), self.summary.newest + 1, self.summary.newest + 86400))
        self._askers, self._trials = set[frozenset[str]](), dict[str, Trial]()

    @classmethod
    def of(cls, snapshot: Snapshot, site: str) -> "SiteModels":
        return snapshot.remembered(("history", site), lambda: cls(snapshot, site))

    @cached_property
    def everyone(self) -> "Evidence":
        return Evidence(self, self.jobs.whole)

    def evidence_for(self, users: Collection[str]) -> "Evidence":
        self._askers.add(frozenset(users))
        if self.summary.jobs <= MOST_OWN_JOBS or len(self._askers) > _FEW_TIMES or len(users) > _FEW_USERS:
            return self.everyone
        key = ("evidence", self.site, *sorted(users))
        return self.snapshot.remembered(key, lambda: Evidence(self, self.jobs.around(sorted(users))))

    def load(self, entry: ModelEntry) -> Estimator | None:
        try:
            return Estimator.load(registry.folder_of(self.snapshot, entry))
        except (OSError, ValueError) as error:
            said = f"model {entry.number} cannot be read ({error}), so the baseline answers; run `haps-kg train`"
            self.warnings += [said] * (said not in self.warnings)
            return None

    def trial(self, target: Target, estimator: Estimator, name: str, hidden: frozenset[str]) -> Trial:
        """Worked out once after each ingest, from the whole history. `name` tells the estimator from any other."""
        latest = max(ingest.number for ingest in self.snapshot.manifest.ingests if self.site in ingest.sites)
        stem = f"trial-{name}-{digest([self.site, target.name, str(inputs.VERSION), *sorted(hidden)])}"

        def compute() -> pa.Table:
            return HistoryModel(self.everyone.past(target), estimator).tried(hidden, self.now, self.now).table

        if stem not in self._trials:
            self._trials[stem] = Trial(cache.cached(self.snapshot, f"{stem}.{latest}", compute, f"{stem}.*"))
        return self._trials[stem]


class Evidence:
    """Some of a site's jobs, and its models as they answer from those."""

    def __init__(self, site: SiteModels, jobs: pd.DataFrame) -> None:
        self.site, self.jobs, self.keys = site, jobs, Keyring(jobs)

    def past(self, target: Target) -> Past:
        features, limits = self.site.jobs.features, self.site.jobs.limits
        return Past(SimilarJobs(self.jobs, target, features, limits.sampling_interval_s, self.keys), self.site.now)

    def published(self, target: Target) -> tuple[ModelEntry, HistoryModel] | None:
        """The baseline stands in for a model that cannot be read."""
        return self.site.snapshot.remembered((self, target.name), lambda: self._published(target))

    def _published(self, target: Target) -> tuple[ModelEntry, HistoryModel] | None:
        site, past = self.site, self.past(target)
        entry = registry.published(site.snapshot.manifest, site.site, target.name)
        if entry is None or not past.among.outcomes.settled.any():
            return None
        saved = site.load(entry)
        estimator = saved or HistoryModel.baseline(site.everyone.past(target)).estimator
        trials = partial(site.trial, target, estimator, entry.folder or "" if saved else "baseline")
        return entry, HistoryModel(Past(past.among, past.now, trials), estimator)
