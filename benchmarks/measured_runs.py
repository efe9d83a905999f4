"""Real campaigns as a supply of truth: every configuration that was measured, with its median time."""

from pathlib import Path

import pandas as pd

from haps_kg import KnowledgeGraph
from haps_kg.models.campaign import runs
from haps_kg.store.store import Store


def configurations(files: list[Path], store: Path) -> dict[str, pd.DataFrame]:
    """By application, in the models' terms."""
    KnowledgeGraph(store).ingest(*files)
    with Store(store).read() as snapshot:
        loaded = runs.load(snapshot)
    found = {}
    for name, own in loaded.items():
        keys = ["site", "partition", "nodes", "cores", *(column for column in own.columns if "param." in column)]
        found[name] = own.assign(runtime_s=own.groupby(keys, dropna=False).runtime_s.transform("median"))
        found[name] = found[name].drop_duplicates(keys, ignore_index=True)
    return found
