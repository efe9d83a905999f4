"""Results of the feature queries, kept as Parquet so that only new ingests are queried. It can always be deleted."""

import io
import shutil
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from haps_kg.graph import disk
from haps_kg.graph.definitions import digest
from haps_kg.graph.snapshot import Snapshot
from haps_kg.graph.sparql import bind
from haps_kg.graph.terms import mint

_ARROW = {"string": pa.string(), "dateTime": pa.timestamp("s", "UTC"), "boolean": pa.bool_()}


def cached(snapshot: Snapshot, key: str, compute: Callable[[], pa.Table], outdates: str | None = None) -> pa.Table:
    """`outdates` is a pattern for the keys that this one replaces."""
    path = snapshot.root / "cache" / snapshot.manifest.epoch / f"{key}.parquet"
    with suppress(OSError, pa.ArrowException):
        return pq.ParquetFile(path, page_checksum_verification=True).read()
    table = compute()
    with suppress(OSError):  # a store that cannot be written to still answers
        if not path.parent.exists():
            shutil.rmtree(path.parent.parent, ignore_errors=True)
            path.parent.mkdir(parents=True)
        for old in path.parent.glob(f"{outdates}.parquet") if outdates else ():
            old.unlink()
        with disk.replacing(path) as scratch:
            pq.write_table(table, scratch, write_page_checksum=True)
    return table


def executions(snapshot: Snapshot, query: str, site: str) -> pd.DataFrame:
    """One row an execution of the site. The query is run once for each ingest, and selects `?execution`."""

    def select(ingest: str) -> pa.Table:
        text = snapshot.graph.select_csv(bind(query, [{"ingest": ingest, "site": mint("site", site)}]))
        indicators = snapshot.definitions.indicators
        types = {column: _ARROW.get(indicator.datatype, pa.float64()) for column, indicator in indicators.items()}
        table = pyarrow.csv.read_csv(
            io.BytesIO(text),
            parse_options=pyarrow.csv.ParseOptions(newlines_in_values=True),
            convert_options=pyarrow.csv.ConvertOptions(
                column_types=types | dict.fromkeys(("execution", "words"), pa.string()),
                null_values=[""],
                strings_can_be_null=True,
            ),
        )
        return pa.table([_as_in_frames(column) for column in table.columns], table.column_names)

    ingests = [ingest for ingest in snapshot.manifest.ingests if site in ingest.sites]
    tables = [
        cached(snapshot, f"{digest([query, site])}-{ingest.number}", partial(select, ingest.iri)) for ingest in ingests
    ]
    frame: pd.DataFrame = pa.concat_tables(tables or [select(mint("ingest", "0"))]).to_pandas()
    # An execution that a later ingest changed is in both results, and the later is right.
    return frame.drop_duplicates("execution", keep="last", ignore_index=True) if len(tables) > 1 else frame


def _as_in_frames(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_timestamp(column.type):
        column = column.cast(pa.int64())
    return column if pa.types.is_string(column.type) else column.cast(pa.float64())
