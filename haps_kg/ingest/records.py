"""Each ingest's normalised records, as Parquet. Executions are merged from them, so the graph can be rebuilt."""

import uuid
from collections.abc import Callable, Iterator
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from haps_kg.errors import HapsError
from haps_kg.graph import disk
from haps_kg.graph.manifest import IngestEntry
from haps_kg.graph.snapshot import Snapshot
from haps_kg.ingest.batch import DOUBT, completed

_GROUP_RECORDS = 250_000
# Beside the indicators: the execution's IRI; the site and the id's leading number, by which records are looked up;
# the ingest's number; and whether the record changed its execution when it came.
_KEYS = pa.schema({"execution": pa.string(), "family": pa.string(), "ingest": pa.float64(), "changed": pa.bool_()})


def keep(snapshot: Snapshot, entry: IngestEntry, records: pd.DataFrame) -> None:
    if records.empty:
        return
    filled = [
        name
        for name in records.columns.drop(["line", "text"], errors="ignore")
        if (records[name].fillna(0).any() if name.startswith(DOUBT) else records[name].notna().any())
    ]
    name = f"{entry.number:06}-{uuid.uuid4().hex[:8]}.parquet"
    with disk.replacing(snapshot.root / "records" / name) as scratch:
        table = pa.Table.from_pandas(records[filled], preserve_index=False).replace_schema_metadata()
        pq.write_table(table, scratch, compression="zstd", write_page_checksum=True)
    entry.parts.append(name)
    entry.kept += len(records)
    entry.sites = sorted({*entry.sites, *records.site.unique()})


def _table(path: Path, columns: list[str] | None = None) -> pa.Table:
    try:
        return pq.ParquetFile(path, page_checksum_verification=True).read(columns)
    except (OSError, pa.ArrowException) as error:
        raise HapsError(f"{path} is missing or damaged ({error}). Restore the store from a copy.") from None


def _frame(snapshot: Snapshot, tables: list[pa.Table]) -> pd.DataFrame:
    whole = pa.concat_tables(tables or [_KEYS.empty_table()], promote_options="permissive")
    return completed(whole.to_pandas(), snapshot.definitions.indicators)


def of_part(snapshot: Snapshot, part: str) -> pd.DataFrame:
    return _frame(snapshot, [_table(snapshot.root / "records" / part)])


def _chosen(snapshot: Snapshot, choose: Callable[[pa.ChunkedArray], pa.Array], sites: set[str] | None) -> pd.DataFrame:
    tables = []
    for entry in snapshot.manifest.ingests:
        for part in entry.parts if sites is None or sites & set(entry.sites) else ():
            path = snapshot.root / "records" / part
            wanted = choose(_table(path, ["family"])["family"])
            if pc.any(wanted).as_py():
                tables.append(_table(path).filter(wanted))
    return _frame(snapshot, tables)


def related_to(snapshot: Snapshot, records: pd.DataFrame) -> pd.DataFrame:
    """The kept records that might be of the same executions, oldest first."""
    families = pa.array(records.family.unique(), pa.large_string())
    return _chosen(snapshot, lambda column: pc.is_in(column, families), set(records.site))


def in_groups(snapshot: Snapshot, site: str | None = None) -> Iterator[pd.DataFrame]:
    """All records, in groups of bounded size that each hold whole executions."""
    count = sum(entry.kept for entry in snapshot.manifest.ingests) // _GROUP_RECORDS + 1
    for group in range(count):

        def choose(column: pa.ChunkedArray, group: int = group) -> pa.Array:
            return pa.array(
                pd.util.hash_array(column.to_numpy(zero_copy_only=False), categorize=False) % count == group
            )

        yield _chosen(snapshot, choose, None if site is None else {site})
