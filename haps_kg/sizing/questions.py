"""Requests in a history's terms, with what they leave out taken from past jobs."""

from functools import partial

import numpy as np
import pandas as pd

from haps_kg.ingest import rules
from haps_kg.models.features import REQUEST
from haps_kg.models.history.kinds import with_kinds
from haps_kg.models.history.serving import Evidence, SiteModels
from haps_kg.models.history.timelines import Keyring
from haps_kg.rdf.triples import by_value
from haps_kg.rdf.vocabulary import ENGINE
from haps_kg.records.privacy import pseudonyms
from haps_kg.results import Row
from haps_kg.sizing.request import JOB_MEMORY

ASSUMABLE = ("partition", *REQUEST)


def framed(site: SiteModels, requests: list[Row]) -> pd.DataFrame:
    """The rules that an ingest would apply to these jobs are applied here too."""
    snapshot = site.snapshot
    types = dict.fromkeys([*rules.MATCHED.values(), ENGINE, "qos"], "str") | site.jobs.features.dtypes
    types[JOB_MEMORY] = "float64"
    frame = pd.DataFrame(requests, columns=list(types)).astype(types)
    rules.apply(rules.own(snapshot.definitions), frame)
    rules.name_processes(frame, pseudonyms.key_of(snapshot.manifest, site.site))
    frame = frame[list(types)]
    for column in ("user", "name", "account") if site.site in snapshot.manifest.keys else ():
        frame[column] = by_value(frame[column], partial(pseudonyms.as_stored, snapshot.manifest, site.site, column))
    spellings = {name.lower(): name for name in site.summary.partitions}
    return frame.assign(
        nodes=frame.nodes.mask(frame.nodes.isna() & (frame.cpus == 1), 1),
        partition=by_value(frame.partition, lambda name: spellings.get(name.lower(), name)),
        submitted=site.now,
    )


def known_kinds(evidence: Evidence, given: pd.DataFrame, private: bool) -> pd.DataFrame:
    """What no past job says cannot make a job unlike them."""
    recorded = [*evidence.site.summary.recorded, *["user"] * private]  # nobody's jobs are not the asker's
    unrecorded = (name for name in ("user", "name", *ASSUMABLE) if name not in recorded)
    given = with_kinds(given)
    if given.application.notna().any():
        # An application that is new to a user may only have gone unrecorded for their jobs of this name.
        keys, same, named = Keyring(given), ["user", "application"], ["user", "family"]
        ran, namesake = (evidence.keys.last_with(fields, keys(fields)) for fields in (same, named))
        unnamed = (ran < 0) & (namesake >= 0) & evidence.jobs.application.take(namesake).isna().to_numpy()
        given["application"] = given.application.mask(unnamed)
    return with_kinds(given.assign(**{name: given[name].where(given.submitted.isna()) for name in unrecorded}))


def completed(evidence: Evidence, given: pd.DataFrame, private: bool) -> pd.DataFrame:
    """What a question leaves out is taken from the latest past job that agrees with most of what it says."""
    filled = given.copy()
    for _, group in given.groupby([given[name].isna() for name in ("name", "application", *ASSUMABLE)]):
        said = [name for name in ASSUMABLE if group[name].notna().all()]
        own = ["user", *[name for name in ("application", "family") if group[name].notna().all()][:1]]
        sources = np.full(len(group), -1)
        for fields in ([*own, *said], own, ["user", *said], said, ["user"], []):
            if (sources < 0).any() and ("user" in fields or not private):
                sources = np.where(sources < 0, evidence.keys.last_with(fields, Keyring(group)(fields)), sources)
        for name in set(ASSUMABLE) - set(said):
            filled[name] = filled[name].fillna(evidence.jobs[name].take(sources).set_axis(group.index)[sources >= 0])
    filled = filled.assign(gpu_type=filled.gpu_type.where(filled.gpus > 0), gpus=filled.gpus.fillna(0))
    return filled.assign(**evidence.site.jobs.limits.for_jobs(filled))


def with_node_memory(given: pd.DataFrame, filled: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Memory that was asked for the job as a whole is shared among the nodes that it is assumed to get."""
    each = filled[JOB_MEMORY] / filled.cpus * np.maximum(filled.cpus // filled.nodes.fillna(1), 1)
    return given.fillna({"memory_limit_bytes": each}), filled.assign(
        memory_limit_bytes=each.fillna(filled.memory_limit_bytes)
    )
