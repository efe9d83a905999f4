"""The records by the month that their jobs ended in, so that a question about one month reads only that."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from haps_kg import memory_cap
from haps_kg.records import parquet
from haps_kg.records.batch import completed
from haps_kg.records.executions import Executions
from haps_kg.slurm.states import UNFINISHED
from haps_kg.store.snapshot import Snapshot

# In place of a month: the jobs with no end on record, and those of an array or an id that spans months.
ANY = "any"
_FAMILIES_AT_ONCE = memory_cap.scaled(20_000)
_READ = pa.schema({"family": pa.large_string(), "ended": pa.float64(), "state": pa.large_string()})


@dataclass(frozen=True)
class Month:
    """Where its records are. It changes whenever they do."""

    name: str  # 2026-03
    rows: dict[str, np.ndarray]  # in each part

    @property
    def identity(self) -> list[str]:
        return [f"{part} {len(rows)}" for part, rows in self.rows.items()]


def of(seconds: np.ndarray) -> np.ndarray:
    return seconds.astype("datetime64[s]").astype("datetime64[M]")


def index(snapshot: Snapshot) -> tuple[list[Month], tuple[float, float] | None]:
    """Oldest first, with the first and the last end on record."""
    tables = parquet.columns(snapshot, _READ)
    if not len(records := pa.concat_tables([_READ.empty_table(), *tables.values()])):
        return [], None
    families = pc.dictionary_encode(records["family"].combine_chunks(), null_encoding="encode").indices.to_numpy()
    ended = records["ended"].to_numpy()
    is_dated, is_open = ~np.isnan(ended), pc.is_in(records["state"], pa.array(UNFINISHED, pa.large_string())).to_numpy()
    numbers = of(np.nan_to_num(ended)).astype(float)
    # A record of an unfinished job says nothing of its end; any other with no end leaves its month open.
    first, last = np.full(families.max() + 1, np.inf), np.full(families.max() + 1, -np.inf)
    np.minimum.at(first, families, np.where(is_dated, numbers, np.where(is_open, np.inf, -np.inf)))
    np.maximum.at(last, families, np.where(is_dated, numbers, np.where(is_open, -np.inf, np.inf)))
    found, start = dict[float, dict[str, np.ndarray]](), 0
    for part, table in tables.items():
        own, start = np.where(first == last, first, np.inf)[families[start : start + len(table)]], start + len(table)
        for number in np.unique(own).tolist():
            found.setdefault(number, {})[part] = np.flatnonzero(own == number).astype(np.int32)
    names = {number: ANY if number == np.inf else str(np.datetime64(int(number), "M")) for number in found}
    span = (float(ended[is_dated].min()), float(ended[is_dated].max())) if is_dated.any() else None
    return [Month(names[number], found[number]) for number in sorted(found)], span


def executions(snapshot: Snapshot, month: Month) -> Iterator[pd.DataFrame]:
    """In groups of bounded size."""
    parts = [parquet.read(snapshot, part).take(rows) for part, rows in month.rows.items()]
    records, merged = pa.concat_tables(parts, promote_options="permissive"), Executions(snapshot)
    groups = pc.dictionary_encode(records["family"].combine_chunks(), null_encoding="encode").indices.to_numpy()
    groups = groups // _FAMILIES_AT_ONCE
    for group in range(groups.max() + 1):
        yield merged.of(completed(records.filter(groups == group).to_pandas(), snapshot.definitions.indicators))
