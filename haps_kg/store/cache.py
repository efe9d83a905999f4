"""Results of the feature queries, kept as Parquet so that only new ingests are queried. It can always be deleted."""

import shutil
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import reduce
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from haps_kg.rdf.definitions import digest
from haps_kg.rdf.sparql import bind
from haps_kg.rdf.terms import mint
from haps_kg.store import disk
from haps_kg.store.snapshot import Snapshot

_ARROW = {"string": pa.string(), "dateTime": pa.timestamp("s", "UTC"), "boolean": pa.bool_()}
_INGESTS_A_QUERY, _FEW_ROWS = 100, 1000
_ROWS_A_GROUP = 100_000


def _path(snapshot: Snapshot, key: str) -> Path:
    return snapshot.root / "cache" / snapshot.manifest.epoch / f"{key}.parquet"


def _read(path: Path) -> pa.Table | None:
    try:
        return pq.ParquetFile(path, page_checksum_verification=True).read()
    except (OSError, pa.ArrowException):
        return None


def _write(path: Path, table: pa.Table, outdated: Iterable[Path]) -> None:
    with suppress(OSError):  # a store that cannot be written to still answers
        if not path.parent.exists():
            shutil.rmtree(path.parent.parent, ignore_errors=True)
            disk.make_folder(path.parent.parent)
            disk.make_folder(path.parent)
        # What a killed process was writing goes too.
        for old in [*outdated, *(one for one in path.parent.glob(".*") if time.time() - one.stat().st_mtime > 3600)]:
            old.unlink(missing_ok=True)
        with disk.replacing(path) as scratch:
            pq.write_table(table, scratch, row_group_size=_ROWS_A_GROUP, write_page_checksum=True)


def cached(snapshot: Snapshot, key: str, compute: Callable[[], pa.Table], outdates: str) -> pa.Table:
    """`outdates` is a pattern for the keys that this one replaces."""
    if (table := _read(path := _path(snapshot, key))) is None:
        _write(path, table := compute(), path.parent.glob(f"{outdates}.parquet"))
    return table


def part_of(
    snapshot: Snapshot,
    key: str,
    compute: Callable[[], pa.Table],
    outdates: str,
    choose: Callable[[Iterable[pa.Table]], pa.Table],
) -> pa.Table:
    """What `choose` takes from a cached table, which it is given piece by piece from the end."""
    try:
        file = pq.ParquetFile(_path(snapshot, key), page_checksum_verification=True)
        return choose(map(file.read_row_group, reversed(range(file.num_row_groups))))
    except (OSError, pa.ArrowException):
        return choose([cached(snapshot, key, compute, outdates)])


def _select(snapshot: Snapshot, query: str, site: str, ingests: Sequence[str]) -> pa.Table:
    text = snapshot.graph.select_csv(bind(query, [{"ingest": one, "site": mint("site", site)} for one in ingests]))
    indicators = snapshot.definitions.indicators
    types = {one.variable: _ARROW.get(one.datatype, pa.float64()) for one in indicators.values()}
    columns = {one.variable: column for column, one in indicators.items()}
    table = pyarrow.csv.read_csv(
        pa.BufferReader(text),
        parse_options=pyarrow.csv.ParseOptions(newlines_in_values=True),
        convert_options=pyarrow.csv.ConvertOptions(
            column_types=types | dict.fromkeys(("execution", "words"), pa.string()),
            null_values=[""],
            strings_can_be_null=True,
        ),
    )
    names = [columns.get(variable, variable) for variable in table.column_names]
    return pa.table([_as_in_frames(column) for column in table.columns], names)


def _latest(older: pa.Table, newer: pa.Table) -> pa.Table:
    """An execution that a later ingest changed is in both results, and the later is right."""
    changed = pc.is_in(older["execution"], newer["execution"].combine_chunks())
    return pa.concat_tables([older.filter(pc.invert(changed)) if pc.any(changed).as_py() else older, newer])


def executions(snapshot: Snapshot, query: str, site: str, order: str | None = None) -> pd.DataFrame:
    """One row an execution of the site. The query selects `?execution`, and is asked only about new ingests.

    A file holds the results for a span of ingests. Spans of like size are joined, so they stay few.
    Each file is kept sorted by the column `order`, which makes sorting the whole result far quicker.
    """
    stem, ingests = digest([query, site]), [one for one in snapshot.manifest.ingests if site in one.sites]
    files = sorted(_path(snapshot, stem).parent.glob(f"{stem}.*-*.parquet"))
    ends = {int(first): int(last) for first, last in (path.stem.partition(".")[2].split("-") for path in files)}
    newest, first, spans = ingests[-1].number if ingests else 0, 1, list[tuple[int, pa.Table]]()

    def path(first: int, last: int) -> Path:
        return _path(snapshot, f"{stem}.{first:08}-{last:08}")

    while ends.get(first, newest + 1) <= newest and (table := _read(path(first, ends[first]))) is not None:
        spans, first = [*spans, (first, table)], ends[first] + 1
    if first <= newest or not spans:
        new = [one.iri for one in ingests if one.number >= first] or [mint("ingest", "0")]
        chunks = (new[at : at + _INGESTS_A_QUERY] for at in range(0, len(new), _INGESTS_A_QUERY))
        table = pa.concat_tables(_select(snapshot, query, site, chunk) for chunk in chunks)
        while spans and len(spans[-1][1]) < 2 * len(table) + _FEW_ROWS:
            first, older = spans.pop()
            table = _latest(older, table)
        if order:
            table = table.sort_by(order)
        if ingests:
            _write(path(first, newest), table, (file for file in files if file >= path(first, 0)))
        spans.append((first, table))
    frame: pd.DataFrame = reduce(
        lambda newer, older: _latest(older, newer), [t for _, t in reversed(spans)]
    ).to_pandas()
    return frame


def _as_in_frames(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_timestamp(column.type):
        column = column.cast(pa.int64())
    return column if pa.types.is_string(column.type) else column.cast(pa.float64())
