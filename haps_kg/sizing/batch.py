"""Answers for every row of a run table."""

from itertools import groupby

import pandas as pd

from haps_kg.errors import HapsError
from haps_kg.graph.snapshot import Snapshot
from haps_kg.ingest.export import plain_values
from haps_kg.ingest.reading import Dialect, Reading
from haps_kg.learning import history, registry
from haps_kg.quantities import counted
from haps_kg.results import Row, Table
from haps_kg.sizing import wording
from haps_kg.sizing.answering import ANSWER_COLUMNS, Sizer, answer_rows, check_risk
from haps_kg.sources.source import open_source

MOST_ROWS = 200_000
_ADDED = [*ANSWER_COLUMNS, "risk", "model", "warnings"]


def _read(snapshot: Snapshot, path: str) -> tuple[list[str], list[Row]]:
    """The table's columns and rows. A row that cannot be read has `warnings`."""
    indicators, columns, rows = snapshot.definitions.indicators, dict[str, None](), list[Row]()
    with open_source(path) as source:
        reading = Reading(source, snapshot.definitions, Dialect(timezone="UTC"), is_table=True)
        batches, numbers = reading.table_rows()
        for batch in batches:
            if len(rows) + len(batch.cells) > MOST_ROWS:
                raise HapsError(f"{source.name} has over {MOST_ROWS:,} rows, the most in one batch. Split it.")
            frame, faults = reading.table.values(batch, reading.clock, numbers)
            names = list(reading.table.columns(batch.fields, source.name).values())
            values = [
                plain_values(frame[name], indicators.get("job_id" if name == "execution" else name)) for name in names
            ]
            columns |= dict.fromkeys(names)
            for index, cells in enumerate(zip(*values, strict=True)):
                fault = f"line {batch.lines[index]}: {faults[index]}" if index in faults.index else None
                rows.append(dict(zip(names, cells, strict=True)) | {"warnings": fault})
        if not rows:
            raise HapsError(f"{source.name} has no rows. Give one for each job, under a header such as user,name,cpus.")
    return list(columns), rows


def predict_batch(snapshot: Snapshot, path: str, site: str | None, risk: float) -> Table:
    check_risk(risk)
    columns, rows = _read(snapshot, path)
    default = registry.choose_site(snapshot, site) if site or not all(row.get("site") for row in rows) else ""
    for row in rows:
        low = next((name for name in history.NUMBERS if (row.get(name) or 0) < 0), None)
        row["warnings"] = row["warnings"] or (low and f"{low} is negative")

    def site_of(row: Row) -> str:
        return row.get("site") or default

    for name, group in groupby(sorted((row for row in rows if not row["warnings"]), key=site_of), site_of):
        _answer(snapshot, name, list(group), risk)
    columns += _ADDED
    missed = sum(not any(row.get(name) for name in ANSWER_COLUMNS if name.startswith("predicted")) for row in rows)
    notes = [f"No answer for {missed:,} of {counted(len(rows), 'row')}; see the warnings column."] if missed else []
    return Table(columns, [{name: row.get(name) for name in columns} for row in rows], notes)


def _answer(snapshot: Snapshot, site: str, rows: list[Row], risk: float) -> None:
    try:
        sizer = Sizer(snapshot, site)
    except HapsError as error:
        for row in rows:
            row["warnings"] = str(error)
        return
    user = sizer.default_user()
    given: pd.DataFrame = sizer.framed([row | {"user": row.get("user") or user} for row in rows])
    found = sizer.answer(given, sizer.completed(given), risk)
    general = sizer.models.warnings + ["from simulated jobs"] * sizer.models.simulated
    for index, (row, answer) in enumerate(zip(rows, answer_rows(given, found), strict=True)):
        warnings = "; ".join(general + wording.doubts(found, index, risk)) or None
        row |= answer | {"risk": risk, "model": wording.model_names(found), "warnings": warnings}
