"""Deciding which of a site's history models to refit, and refitting them."""

import math
import time
import uuid

import numpy as np

from haps_kg.graph.manifest import ModelEntry
from haps_kg.graph.snapshot import Snapshot
from haps_kg.learning import registry, training
from haps_kg.learning.model import Model
from haps_kg.learning.recall import Recall
from haps_kg.learning.registry import Made
from haps_kg.learning.serving import SiteModels
from haps_kg.learning.targets import ENERGY, TARGETS
from haps_kg.progress import Progress
from haps_kg.quantities import counted

_FEWEST_FOR_DRIFT = 30
_DRIFT = 0.1  # in accuracy


def _why_refit(site: SiteModels, recall: Recall, entry: ModelEntry, model: Model) -> str | None:
    attempts = [m for m in site.snapshot.manifest.models if m.scope == entry.scope]
    last = attempts[-1]
    if len(site.jobs) >= training.due_at(last.history_jobs):
        return f"{counted(len(site.jobs) - last.history_jobs, 'new job')}"
    rows = np.flatnonzero((recall.submitted > (last.evidence_until or 0)) & recall.outcomes.settled)[-2000:]
    if len(rows) < _FEWEST_FOR_DRIFT:
        return None
    now, then = training.measure(recall, model, rows, site.now), entry.figures.get("accuracy") or 0
    if (now["accuracy"] or 0) < then - max(_DRIFT, 1 / math.sqrt(len(rows))):
        return f"drift: accuracy fell from {then:.2f} to {now['accuracy']:.2f}"
    return f"drift: it {fault}" if (fault := training.kills_too_many(now)) else None


def _refit(site: SiteModels, recall: Recall, if_needed: bool, notes: list[str]) -> list[Made]:
    manifest, name = site.snapshot.manifest, recall.target.name
    entry = registry.published(manifest, site.site, name)
    current = site.load(entry) if entry else None
    if if_needed and entry and current:
        if entry.imported or not (why := _why_refit(site, recall, entry, current)):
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
        made.append(Made(new, one.model.save))
        if new.folder and recall.target is not ENERGY:  # so that the first prediction does not have to
            predictor = site.remembering(recall, one.model, new.folder)
            for hidden in {predictor.hidden(a, b) for a in (False, True) for b in (False, True)}:
                predictor.trial(hidden, site.now, site.now)
    return made


def refit_site(
    snapshot: Snapshot, name: str, if_needed: bool, progress: Progress, notes: list[str]
) -> list[Made] | None:
    """None if nothing can be learnt from the site's history."""
    progress.advance(f"Querying the features of {name}", 0, None)
    site, made, lacking = SiteModels.of(snapshot, name), list[Made](), []
    for step, target in enumerate(TARGETS.values()):
        progress.advance(f"Training {name} {target.name}", step, len(TARGETS))
        recall = site.recall(target)
        if recall.outcomes.settled.sum() < training.FEWEST_JOBS:
            lacking.append(target.name)
        else:
            made += _refit(site, recall, if_needed, notes)
    if lacking and len(site.jobs):
        notes.append(
            f"{name}: no history model of {' or '.join(lacking)}, "
            f"since fewer than {training.FEWEST_JOBS} completed jobs measure it."
        )
    notes += site.warnings
    return made if len(lacking) < len(TARGETS) else None
