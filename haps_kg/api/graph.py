"""Using the graph as a graph."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from haps_kg.api import arguments
from haps_kg.api.arguments import File
from haps_kg.api.base import Base
from haps_kg.errors import unknown
from haps_kg.rdf.sparql import vet
from haps_kg.reports import questions
from haps_kg.results import Table
from haps_kg.store import disk

if TYPE_CHECKING:
    from haps_kg.reports.validation import Validation

EXPORT_FORMATS = ("turtle", "ntriples", "jopins", "jopins-lines", "parquet", "influx")


class GraphUse(Base):
    def query(self, query: File) -> Table:
        """Run SPARQL: its text, its file, or the name of a research question."""
        with self._read() as snapshot:
            vet(text := questions.text_of(query if isinstance(query, str) else Path(query), snapshot))
            table = snapshot.graph.table(text)
            if snapshot.manifest.rollups or snapshot.manifest.ingests:  # the first is quicker to tell
                return table
            return Table(table.columns, table.rows, [f"{self.path} holds no jobs yet."])

    def questions(self) -> Table:
        """The research questions that `query` runs by name."""
        return questions.listing(self.path / "extensions")

    def export(self, out: File | BinaryIO, *, format: str = "turtle", since: str | None = None) -> None:
        """Write the whole graph (turtle, ntriples) or every execution (jopins, jopins-lines, parquet, influx).

        With `since`, only the executions that were ingested or changed from then on.
        """
        start = arguments.instant(since, "--since")
        if format not in EXPORT_FORMATS:
            raise unknown("export format", format, EXPORT_FORMATS)
        if isinstance(out, str | os.PathLike):
            with disk.writing(Path(out)) as file:
                return self.export(file, format=format, since=since)
        with self._read() as snapshot:
            if format in ("turtle", "ntriples") and start is None:
                return snapshot.graph.write(out, turtle=format == "turtle")
            from haps_kg.records import export

            if format in ("turtle", "ntriples"):
                return export.write_triples(snapshot, out, start or 0)
            if format == "influx":
                return export.write_influx(snapshot, out, start)
            if format == "parquet":
                return export.write_parquet(snapshot, out, start)
            return export.write_jopins(snapshot, out, format == "jopins-lines", start)

    def validate(self, file: File | None = None, *, reason: bool = False, sample: int | None = None) -> "Validation":
        """Check the store, or a Turtle file, with pySHACL; with `reason`, with HermiT too. No rows means no faults."""
        from haps_kg.reports.validation import validate

        with self._read() as snapshot:
            return validate(snapshot, arguments.path(file), reason, sample, self._store.progress)
