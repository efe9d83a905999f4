"""Keeping a transaction's monthly summaries in step with its executions.

Each month of each site is a table beside the records. The graph mirrors the tables, and gets only their differences.
"""

import hashlib
import json
from collections.abc import Iterator
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from haps_kg.rdf.terms import HAPS, TYPE, XSD, mint, term
from haps_kg.records import parquet
from haps_kg.records.executions import Executions
from haps_kg.records.summaries import tally
from haps_kg.store.transaction import Transaction

_MOST_WAITING = 8  # tables of changes, before they are summed


class Summaries:
    def __init__(self, transaction: Transaction) -> None:
        self._transaction, self._changes = transaction, list[pa.Table]()
        self._declared = transaction.definitions.summaries

    def _amounts(self, jobs: pd.DataFrame, sign: int) -> pa.Table:
        return tally.amounts(jobs, self._transaction.definitions, sign)

    def make_anew(self) -> None:
        """After their declarations have changed."""
        files = self._transaction.manifest.rollups
        for name, file in files.items():
            (site, _, month), rows = name.rpartition(" "), _rows(parquet.read(self._transaction, file))
            self._transaction.remove(_group_iri(site, month, row) for row in rows)
            self._transaction.remove({_table_iri(site, month, row[0]) for row in rows})
        files.clear()
        self._changes = [self._all(None)]
        self.write()

    def note(self, added: pd.DataFrame, removed: pd.DataFrame | None = None) -> None:
        """Executions that go into the graph, and the earlier states of them that leave it."""
        gone = self._amounts(removed, -1) if removed is not None and len(removed) else None
        if len(added) or gone is not None:
            self._changes.append(tally.change(self._amounts(added, 1), gone))
        if len(self._changes) > _MOST_WAITING:
            self._changes = [tally.summed(self._changes)]

    def write(self) -> None:
        """Once the records of all that was noted are kept."""
        changes, self._changes = pa.concat_tables(self._changes or [tally.SCHEMA.empty_table()]), []
        files, recounts = self._transaction.manifest.rollups, dict[str, pa.Table]()
        gone, triples = list[str](), list[str]()
        for site, month in sorted(set(zip(changes["site"].to_pylist(), changes["month"].to_pylist(), strict=True))):
            here, name = (pc.field("site") == site) & (pc.field("month") == month), f"{site} {month}"
            old = parquet.read(self._transaction, files[name]) if name in files else tally.SCHEMA.empty_table()
            files.pop(name, None)
            new = tally.summed([old, changes.filter(here)])
            if tally.needs_recount(new, self._declared):
                new = (recounts[site] if site in recounts else recounts.setdefault(site, self._all(site))).filter(here)
            if len(new := tally.settled(new, self._declared)):
                files[name] = parquet.written(self._transaction, "month", new)
            before, after = _rows(old), _rows(new)
            had, has = ({row[0] for row in rows} for rows in (before, after))
            gone += [_group_iri(site, month, row) for row in before - after]
            gone += [_table_iri(site, month, kind) for kind in had - has]
            triples += [line for kind in has - had for line in _table_lines(site, month, kind)]
            triples += self._group_lines(site, month, after - before)
        self._transaction.remove(gone)
        self._transaction.add("".join(triples).encode())

    def _all(self, site: str | None) -> pa.Table:
        groups = (jobs for jobs in Executions(self._transaction).all(site) if len(jobs))
        return tally.summed([tally.SCHEMA.empty_table(), *(tally.change(self._amounts(j, 1), None) for j in groups)])

    def _group_lines(self, site: str, month: str, rows: set[tuple[Any, ...]]) -> Iterator[str]:
        for row in rows:
            subject, (kind, *keys, jobs, total, least, greatest) = f"<{_group_iri(site, month, row)}>", row
            yield f"{subject} <{HAPS}inRollUp> <{_table_iri(site, month, kind)}> .\n"
            yield f'{subject} <{HAPS}jobCount> "{jobs:.0f}"^^<{XSD}integer> .\n'
            for key, text in zip(self._declared[kind].keys, keys, strict=False):
                if text is not None:
                    yield f"{subject} <{key.iri}> {_literal(text, key.expression.datatype)} .\n"
            for name, amount in (("total", total), ("least", least), ("greatest", greatest)):
                if amount is not None:
                    yield f'{subject} <{HAPS}{name}> "{amount!r}"^^<{XSD}double> .\n'


def _rows(month: pa.Table) -> set[tuple[Any, ...]]:
    names = ["kind", *tally.KEYS, "jobs", "total", "least", "greatest"]
    return set(zip(*(month[name].to_pylist() for name in names), strict=True))


def _literal(text: str, datatype: str) -> str:
    if datatype == "string":
        return json.dumps(text, ensure_ascii=False)
    return str(term({"boolean": bool, "integer": int}.get(datatype, float)(float(text))))


def _table_iri(site: str, month: str, kind: str) -> str:
    return mint("roll-up", site, month or "undated", kind)


def _group_iri(site: str, month: str, row: tuple[Any, ...]) -> str:
    keys = json.dumps(row[1 : 1 + len(tally.KEYS)]).encode()
    return f"{_table_iri(site, month, row[0])}/{hashlib.sha256(keys).hexdigest()[:20]}"


def _table_lines(site: str, month: str, kind: str) -> Iterator[str]:
    subject = f"<{_table_iri(site, month, kind)}>"
    yield f"{subject} <{TYPE}> <{HAPS}RollUp> .\n"
    for name, text in (("rollUpKind", kind), ("rollUpSite", site), ("rollUpMonth", month)):
        if text:
            yield f"{subject} <{HAPS}{name}> {term(text)} .\n"
