"""The arithmetic of roll-ups, on tables with a row for each group."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from haps_kg.rdf.triples import instants
from haps_kg.records.summaries.kinds import KINDS, Share

KEYS = ["key1", "key2", "key3", "key4"]
GROUP = ["site", "month", "kind", *KEYS]
_SUMS = {"jobs": "sum", "total": "sum", "least": "min", "greatest": "max", "lost_least": "min", "lost_greatest": "max"}
_TEXT = pa.large_string()
SCHEMA = pa.schema([*((name, _TEXT) for name in GROUP), *((name, pa.float64()) for name in _SUMS)])


def _text(cells: "pd.Series[Any]") -> pa.Array:
    array = pa.array(cells)
    array = array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
    return (array.cast(pa.int64(), safe=False) if pa.types.is_floating(array.type) else array).cast(_TEXT)


def amounts(jobs: pd.DataFrame, shares: Iterable[Share], sign: int) -> pa.Table:
    """A row for each job in each of its groups. `sign` is -1 for jobs that are taken out."""
    dates = jobs.submitted.fillna(jobs.started).fillna(jobs.ended), jobs.ended
    sites, months = _text(jobs.site), [_text(instants(date).str.slice(0, 7).fillna("")) for date in dates]

    def tables() -> Iterator[pa.Table]:
        for share in shares:
            values = np.zeros(len(jobs)) if share.amounts is None else np.asarray(share.amounts, float)
            flagged = share.chosen.dtype == bool
            rows = np.flatnonzero(share.chosen & ~np.isnan(values)) if flagged else share.chosen
            keys = [
                pa.repeat(pa.scalar(key, _TEXT), len(rows)) if isinstance(key, str)
                else _text(key).take(rows) if flagged else _text(key)
                for key in (share.kind, *share.keys)
            ]  # fmt: skip
            keys += [pa.nulls(len(rows), _TEXT)] * (1 + len(KEYS) - len(keys))
            columns = [sites.take(rows), months[share.by_end].take(rows), *keys]
            yield pa.table([*columns, values[rows], np.full(len(rows), float(sign))], [*GROUP, "amount", "jobs"])

    return pa.concat_tables(tables())


def _grouped(table: pa.Table, by: list[str], sums: dict[str, str]) -> pa.Table:
    found = table.group_by(by, use_threads=False).aggregate(list(sums.items()))
    return found.rename_columns({f"{name}_{how}": name for name, how in sums.items()})


def change(added: pa.Table, removed: pa.Table | None) -> pa.Table:
    """How each group changes. What a job adds again, as it did before, is no change."""
    net = added
    if removed is not None:
        net = _grouped(pa.concat_tables([added, removed]), [*GROUP, "amount"], {"jobs": "sum"})
        net = net.filter(pc.field("jobs") != 0)
    amount, jobs = net["amount"].to_numpy(), net["jobs"].to_numpy()
    gained, lost = pa.array(amount, mask=jobs < 0), pa.array(amount, mask=jobs > 0)
    columns = [*net.select(GROUP).columns, jobs, amount * jobs, gained, gained, lost, lost]
    return summed([pa.table(columns, schema=SCHEMA)])


def summed(tables: list[pa.Table]) -> pa.Table:
    return _grouped(pa.concat_tables(tables), GROUP, _SUMS).select(SCHEMA.names)


def _of_kinds(table: pa.Table, names: Iterable[str]) -> pa.ChunkedArray:
    return pc.is_in(table["kind"], pa.array(list(names), _TEXT))


def needs_recount(month: pa.Table) -> bool:
    """A sum can be undone, but not a least, a greatest, or a place among the top."""
    extreme = (pc.field("lost_least") <= pc.field("least")) | (pc.field("lost_greatest") >= pc.field("greatest"))
    bounded = month.filter(_of_kinds(month, (name for name, kind in KINDS.items() if kind.extremes)))
    ranked = month.filter(_of_kinds(month, (name for name, kind in KINDS.items() if kind.top)))
    return bool(len(bounded.filter(extreme & (pc.field("jobs") > 0))) or ranked["lost_least"].null_count < len(ranked))


def settled(month: pa.Table) -> pa.Table:
    """The groups that are kept, in a form that does not depend on the order in which their jobs came."""
    month = month.filter(pc.field("jobs") > 0)
    for name, kind in KINDS.items():
        if kind.top and len(totals := month.filter(pc.field("kind") == name)["total"]) > kind.top:
            least = np.sort(totals.to_numpy())[-kind.top]
            month = month.filter((pc.field("kind") != name) | (pc.field("total") >= least))
    bounded = _of_kinds(month, (name for name, kind in KINDS.items() if kind.extremes))
    extremes = (pc.if_else(bounded, month[name], None) for name in ("least", "greatest"))
    nothing = pa.nulls(len(month), pa.float64())
    figures = [month["jobs"], month["total"].to_numpy().round(9) + 0.0, *extremes, nothing, nothing]
    return pa.table([*month.select(GROUP).columns, *figures], schema=SCHEMA)
