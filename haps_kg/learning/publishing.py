"""`train`: deciding what to refit, and recording the outcome."""

import math
import time
import uuid
from dataclasses import dataclass

import numpy as np

from haps_kg.errors import HapsError
from haps_kg.graph import disk
from haps_kg.graph.manifest import ModelEntry
from haps_kg.graph.snapshot import Snapshot
from haps_kg.graph.store import Store
from haps_kg.learning import registry, training
from haps_kg.learning.model import Model
from haps_kg.learning.recall import Recall
from haps_kg.learning.serving import SiteModels
from haps_kg.learning.targets import ENERGY, TARGETS
from haps_kg.quantities import counted
from haps_kg.results import Table

_FEWEST_FOR_DRIFT = 30
_DRIFT = 0.1  # in accuracy


@dataclass(frozen=True)
class _Made:
    entry: ModelEntry
    model: Model


def _why_refit(site: SiteModels, recall: Recall, entry: ModelEntry, model: Model) -> str | None:
    attempts = [m for m in site.snapshot.manifest.models if (m.site, m.target) == (entry.site, entry.target)]
    last = attempts[-1]
    if len(site.jobs) >= training.due_at(last.history_jobs):
        return f"{counted(len(site.jobs) - last.history_jobs, 'new job')}"
    rows = np.flatnonzero((recall.submitted > last.evidence_until) & recall.outcomes.settled)[-2000:]
    if len(rows) < _FEWEST_FOR_DRIFT:
        return None
    now, then = training.measure(recall, model, rows, site.now), entry.figures.get("accuracy") or 0
    if (now["accuracy"] or 0) < then - max(_DRIFT, 1 / math.sqrt(len(rows))):
        return f"drift: accuracy fell from {then:.2f} to {now['accuracy']:.2f}"
    return f"drift: it {fault}" if (fault := training.kills_too_many(now)) else None


def _refit(site: SiteModels, recall: Recall, if_needed: bool, notes: list[str]) -> list[_Made]:
    manifest, name = site.snapshot.manifest, recall.target.name
    entry = registry.published(manifest, site.site, name)
    current = site.load(entry) if entry else None
    if if_needed and entry and current:
        if not (why := _why_refit(site, recall, entry, current)):
            notes.append(f"{site.site} {name}: model {entry.number} is up to date.")
            return []
        notes.append(f"{site.site} {name}: refitting for {why}.")
    tested, winner = training.contest(recall, site.now, current)
    if entry and winner is current:
        notes.append(f"{site.site} {name}: model {entry.number} stays.")
    made = []
    for one in tested:
        new = ModelEntry(
            number=0,
            site=site.site,
            target=name,
            method=one.model.method,
            status="published" if one.passed else "rejected",
            reason=one.verdict + ("; simulated jobs" if site.simulated else ""),
            at=time.time(),
            ingest=manifest.ingests[-1].number,
            folder=uuid.uuid4().hex[:12] if one.passed else None,
            trained_jobs=one.trained_jobs,
            tested_jobs=int(one.figures.get("jobs") or 0),
            trained_until=one.model.setting.trained_until or None,
            evidence_until=site.newest,
            history_jobs=len(site.jobs),
            simulated=site.simulated,
            figures=one.figures,
        )
        made.append(_Made(new, one.model))
        if new.folder and recall.target is not ENERGY:  # so that the first prediction does not have to
            predictor = site.remembering(recall, one.model, new.folder)
            for hidden in {predictor.hidden(a, b) for a in (False, True) for b in (False, True)}:
                predictor.trial(hidden, site.now, site.now)
    return made


def train(store: Store, snapshot: Snapshot, only: str | None, if_needed: bool) -> Table:
    sites = [registry.choose_site(snapshot, only)] if only else sorted(snapshot.manifest.sites_with_jobs)
    if not set(sites) & snapshot.manifest.sites_with_jobs:
        raise HapsError(
            f"{snapshot.root} holds no jobs{f' of {only}' if only else ''} to "
            "learn from. Add some with `haps-kg ingest`."
        )
    made, notes, learnable = list[_Made](), list[str](), False
    for index, name in enumerate(sites):
        store.progress.advance(f"Querying the features of {name}", index, len(sites))
        site, lacking = SiteModels(snapshot, name), []
        for step, target in enumerate(TARGETS.values(), 1):
            store.progress.advance(f"Training {name} {target.name}", index + step / (len(TARGETS) + 1), len(sites))
            recall = site.recall(target)
            if recall.outcomes.settled.sum() < training.FEWEST_JOBS:
                lacking.append(target.name)
            else:
                made += _refit(site, recall, if_needed, notes)
        learnable |= len(lacking) < len(TARGETS)
        if lacking:
            cause = (
                f"fewer than {training.FEWEST_JOBS} completed jobs measure it"
                if len(site.jobs)
                else "its jobs have no submit times"
            )
            notes.append(f"{name}: no model of {' or '.join(lacking)}, since {cause}.")
        notes += site.warnings
    if not learnable and not if_needed:
        raise HapsError(
            "Nothing can be learnt yet. " + " ".join(notes) + " Ingest more, with Submit, State and Elapsed."
        )
    if made:
        _record(store, snapshot, made)
    return registry.table([one.entry for one in made], notes)


def _record(store: Store, snapshot: Snapshot, made: list[_Made]) -> None:
    with store.write() as draft:
        if draft.manifest.epoch != snapshot.manifest.epoch:
            raise HapsError("The store was rebuilt during training, perhaps by `forget`. Run `haps-kg train` again.")
        for one in made:
            one.entry.number = draft.manifest.last_model = draft.manifest.last_model + 1
            if one.entry.folder:
                one.model.save(store.root / "models" / one.entry.folder)
                disk.sync_tree(store.root / "models" / one.entry.folder)
            registry.enter(draft.manifest, one.entry)
