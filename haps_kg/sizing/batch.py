"""Answers for every row of a run table."""

import difflib
from itertools import groupby

from haps_kg.errors import HapsError, unknown
from haps_kg.ingest.reading import Dialect, Reading
from haps_kg.models import registry
from haps_kg.models.campaign import serving
from haps_kg.models.campaign.inputs import BUILD
from haps_kg.quantities import counted
from haps_kg.records.export import plain_values
from haps_kg.results import Row, Table, table_of
from haps_kg.sites.rulebook import Rulebook
from haps_kg.sizing import parameters
from haps_kg.sizing.answering import ANSWER_COLUMNS, Sizer, check_risk
from haps_kg.sizing.campaign import CampaignSizer, prefers_campaign
from haps_kg.sizing.placing import site_warnings
from haps_kg.sizing.predict import no_campaign_model
from haps_kg.sources.opening import open_source
from haps_kg.store.snapshot import Snapshot

MOST_ROWS = 200_000
_NUMBERS = ("nodes", "cpus", "gpus", "array_task_id", "time_limit_s", "memory_limit_bytes")


def _read(snapshot: Snapshot, path: str) -> tuple[list[str], list[Row]]:
    """The table's columns and rows. A row that cannot be read has `warnings`."""
    indicators, columns, rows = snapshot.definitions.indicators, dict[str, None](), list[Row]()
    with open_source(path) as source:
        known = [one.column.removeprefix("param.") for one in snapshot.manifest.parameters]
        reading = Reading(source, snapshot.definitions, Dialect(timezone="UTC"), is_table=True, parameters=known)
        batches, numbers = reading.table_rows()
        for batch in batches:
            if len(rows) + len(batch.cells) > MOST_ROWS:
                raise HapsError(f"{source.name} has over {MOST_ROWS:,} rows, the most in one batch. Split it.")
            frame, faults = reading.table.values(batch, reading.clock, numbers)
            names = [one.column for one in reading.table.headings.meanings(batch.fields, source.name).values()]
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


def predict_batch(snapshot: Snapshot, path: str, site: str | None, risk: float, only_user: str | None) -> Table:
    check_risk(risk)
    columns, rows = _read(snapshot, path)
    for row in rows:
        low = next((name for name in _NUMBERS if (row.get(name) or 0) < 0), None)
        row["warnings"] = row["warnings"] or (low and f"{low} is negative")
        if only_user and row.get("user") not in (None, only_user):
            row["warnings"] = f"this token is for the jobs of {only_user} alone"
    answer(snapshot, rows, site, risk, only_user)
    extra = {
        name for row in rows for name in row if name.startswith("predicted_metric.") or name == "advised_disk_bytes"
    }
    columns += [*ANSWER_COLUMNS, *sorted(extra), "risk", "model", "warnings"]
    missed = sum(not any(row.get(name) is not None for name in columns if name.startswith("predicted")) for row in rows)
    notes = [f"No answer for {missed:,} of {counted(len(rows), 'row')}; see the warnings column."] if missed else []
    return table_of(columns, rows, notes)


def answer(snapshot: Snapshot, rows: list[Row], site: str | None, risk: float, only_user: str | None) -> None:
    """Adds its answer to each row that has no `warnings` yet."""
    waiting = _answer_by_campaigns(snapshot, [row for row in rows if not row["warnings"]], site, risk)
    default = registry.choose_site(snapshot, site) if site else ""
    if not site and (unsited := [row for row in waiting if not row.get("site")]):
        try:
            default = registry.choose_site(snapshot, None)
        except HapsError as error:
            if not any(row.get("application") for row in rows):
                raise
            for row in unsited:
                name = row.get("application")
                row["warnings"] = str(no_campaign_model(snapshot, name, bool(only_user)) if name else error)
            waiting = [row for row in waiting if row.get("site")]

    def site_of(row: Row) -> str:
        return row.get("site") or default

    for name, group in groupby(sorted(waiting, key=site_of), site_of):
        _answer(snapshot, name, list(group), risk, only_user)


def _answer_by_campaigns(snapshot: Snapshot, rows: list[Row], site: str | None, risk: float) -> list[Row]:
    """Returns the rows that are left for history models."""
    groups: dict[tuple[str | None, ...], list[Row]] = {}
    for row in rows:
        groups.setdefault(tuple(row.get(name) for name in ("application", *BUILD)), []).append(row)
    left = []
    for (application, version, environment), group in groups.items():
        chosen = serving.entries(snapshot, application, version, environment) if application else {}
        if not chosen:
            left += group
            continue
        sizer, ran_at = (
            CampaignSizer.of(snapshot, chosen),
            {name for entry in chosen.values() for name in entry.run_sites},
        )
        default = None if all(row.get("site") for row in group) else site or (min(ran_at) if len(ran_at) == 1 else None)
        names, ours, questions = parameters.known(snapshot.manifest, application or ""), [], []
        for row in group:
            question = row | {"site": row.get("site") or registry.choose_site(snapshot, default)}
            given = [name for name, value in row.items() if name.startswith("param.") and value is not None]
            if not prefers_campaign(snapshot, chosen, question["site"], bool(given or version or environment)):
                left.append(row)
                continue
            try:
                _refuse_misspelt([name.removeprefix("param.") for name in given], names)
                sizer.require_numbers(row)
            except HapsError as error:
                row["warnings"] = str(error)
                continue
            ours.append(row)
            questions.append(question)
        for row, question, said in zip(ours, questions, sizer.answers(questions, risk), strict=True):
            kept = {name: value for name, value in said.items() if name not in ("energy_scope", "simulated")}
            row |= kept | {"warnings": _joined(snapshot, dict.fromkeys(ANSWER_COLUMNS) | question | said)}
    return left


def _refuse_misspelt(given: list[str], known: list[str]) -> None:
    """A table may have columns of its own, but not one that stands where a parameter is missing."""
    missing = {name.lower(): name for name in known if name not in given}
    for name in set(given) - set(known) if missing else ():
        if difflib.get_close_matches(name.lower(), missing, 1, 0.75):
            raise unknown("parameter", name, missing.values())


def _answer(snapshot: Snapshot, site: str, rows: list[Row], risk: float, only_user: str | None) -> None:
    try:
        sizer = Sizer(snapshot, site, bool(only_user))
    except HapsError as error:
        for row in rows:
            row["warnings"] = str(error)
        return
    user = only_user or sizer.default_user()
    answers = sizer.answer([row | {"user": row.get("user") or user} for row in rows], risk).rows()
    for row, said in zip(rows, answers, strict=True):
        row |= said | {"warnings": _joined(snapshot, row | said | {"site": site})}


def _joined(snapshot: Snapshot, row: Row) -> str | None:
    """The warnings that a single answer would have."""
    partition = Rulebook.of(snapshot.definitions).site(row["site"]).partition(row.get("partition"))
    return "; ".join([*row["warnings"], *site_warnings(partition, row["advised_memory_limit_bytes"])]) or None
