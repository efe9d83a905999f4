"""How many jobs are of each class, and have each property. Each commit counts its own, since a scan would be slow."""

from collections import Counter
from collections.abc import Mapping

import pandas as pd

from haps_kg.rdf.classes import classify
from haps_kg.rdf.definitions import Definitions
from haps_kg.rdf.terms import HAPS
from haps_kg.rdf.vocabulary import OPEN_PREFIXES, Parameter
from haps_kg.store.manifest import Manifest


def _properties(jobs: pd.DataFrame, definitions: Definitions) -> Counter[str]:
    found = Counter({HAPS + "ingest": len(jobs)})
    for column, count in jobs.count().items():
        if count and (name := str(column)).startswith(OPEN_PREFIXES):
            owners = jobs.application[jobs[name].notna()].fillna("").value_counts()
            found.update({Parameter(str(owner), name).iri: int(own) for owner, own in owners.items()})
        elif count and (indicator := definitions.indicators.get(name)):
            found[indicator.iri] += int(count)
    return found


def _added(kept: Mapping[str, int], more: Mapping[str, int], sign: int) -> dict[str, int]:
    return {name: count for name in {**kept, **more} if (count := kept.get(name, 0) + sign * more.get(name, 0))}


def count(manifest: Manifest, jobs: pd.DataFrame, definitions: Definitions, sign: int) -> None:
    """`sign` is -1 for jobs that are taken out."""
    classes = {name: int(members.sum()) for name, members in classify(jobs, definitions).items()}
    manifest.class_counts = _added(manifest.class_counts, {HAPS + "Execution": len(jobs), **classes}, sign)
    manifest.property_counts = _added(manifest.property_counts, _properties(jobs, definitions), sign)
