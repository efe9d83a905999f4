"""What a published model said of jobs that it had not seen, beside what they used."""

import numpy as np

from haps_kg.graph.manifest import ModelEntry
from haps_kg.graph.snapshot import Snapshot
from haps_kg.learning.campaigns import serving
from haps_kg.learning.serving import SiteModels
from haps_kg.learning.targets import TARGETS

MOST_PAIRS = 600


def measured_and_predicted(snapshot: Snapshot, entry: ModelEntry) -> tuple[list[float], list[float]]:
    if entry.application:
        model = serving.load(snapshot, {entry.target: entry})[entry.target].model
        ran = model.table[model.table.settled > 0]
        return model.scale.back(ran.level.to_numpy()).tolist(), model.scale.back(ran.held_out.to_numpy()).tolist()
    published = SiteModels.of(snapshot, entry.site or "").predictor(TARGETS[entry.target])
    if published is None:
        return [], []
    predictor = published[1]
    recall, model_of_site = predictor.recall, predictor.model
    rows = np.flatnonzero(recall.outcomes.settled & (recall.submitted >= model_of_site.setting.trained_until))
    rows = rows[:: len(rows) // MOST_PAIRS + 1]
    estimate = model_of_site.advise_all(recall, recall.jobs.iloc[rows], predictor.hidden(False, False)).estimate
    known = ~np.isnan(estimate)
    return recall.outcomes.value[rows][known].tolist(), estimate[known].tolist()
