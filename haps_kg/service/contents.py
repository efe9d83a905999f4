"""What each page shows, worked out from its form."""

import io
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal
from typing import Any

from haps_kg import resources
from haps_kg.api import KnowledgeGraph
from haps_kg.benchmarking.regressions import Survey
from haps_kg.errors import HapsError, NoAnswer
from haps_kg.models.comparison import measured_and_predicted
from haps_kg.rdf.terms import HAPS, short
from haps_kg.results import Row, Table, write_csv
from haps_kg.service import figures
from haps_kg.store.snapshot import Snapshot
from haps_kg.workloads import picture

SHOWN_ROWS = 1000
_SHOWN_JOBS, _SUMMED_JOBS = 100, 5000
Form = Mapping[str, str]


def _number(form: Form, name: str, kind: type) -> Any:
    try:
        value = kind(form[name]) if name in form else None
    except ValueError:
        value = -1
    if value is not None and not 0 < value <= 10**9:
        raise HapsError(f'{name} is "{form[name]}"; expected a number above 0.')
    return value


def _parameters(text: str) -> dict[str, str]:
    pairs = [line.partition("=") for line in text.splitlines() if line.strip()]
    if faulty := next((name for name, _, value in pairs if not value.strip()), None):
        raise HapsError(f'The parameter "{faulty.strip()}" has no value. Write one NAME=VALUE on each line.')
    return {name.strip(): value.strip() for name, _, value in pairs}


def sizing(graph: KnowledgeGraph, form: Form) -> Row:
    """Each part stands without the others: a request can be checked against the sites with no model at all."""
    counts = {name: _number(form, name, int) for name in ("nodes", "cpus")}
    common: Row = {
        "params": _parameters(form.get("params", "")),
        "risk": _number(form, "risk", float) or 0.05,
        "user": form.get("user"),
    }
    job: Row = {name: form.get(name) for name in ("site", "name", "application", "gpus", "time", "memory")} | counts
    shown: Row = {"answer": None, "front": None, "places": None, "plots": [], "no_answer": None}
    if job["application"]:
        with suppress(HapsError):  # the prediction says why
            shown["front"] = front = graph.recommend(job["application"], **common)
            shown["plots"] = [figures.front(front, name) for name in ("predicted_energy_j", "predicted_core_hours")]
            if not job["site"] and front[0]["verdict"] != "no":
                chosen = ("site", "partition") if any(counts.values()) else ("site", "partition", "nodes")
                job |= {name: front[0][name] for name in chosen}
    try:
        shown["answer"] = answer = graph.predict(**job, **common, input_size=form.get("input_size"), explain=True)[0]
    except HapsError as error:
        shown["no_answer"], answer = str(error).replace(str(graph.path), "The store"), {}
    if answer and not shown["front"] and answer["user"]:
        past = graph.jobs(site=answer["site"], user=answer["user"], name=job["name"], state="COMPLETED", last=300)
        shown["plots"] = [figures.among_past_jobs(answer, past)]
    memory, time = (
        answer.get("advised_memory_limit_bytes") or job["memory"],
        answer.get("advised_time_limit_s") or job["time"],
    )
    if memory and time:
        places = graph.fit(
            memory=memory,
            time=time,
            nodes=answer.get("nodes") or counts["nodes"],
            cpus=counts["cpus"],
            gpus=job["gpus"],
            disk=answer.get("advised_disk_bytes"),
        )
        best: dict[str, Row] = {}
        shown["places"] = [best.setdefault(row["site"], row) for row in places if row["site"] not in best]
    return shown | {"plots": list(filter(None, shown["plots"]))}


def waste(graph: KnowledgeGraph, form: Form) -> Row:
    filters: Row = {name: form.get(name) for name in ("site", "user", "name", "state", "since")}
    jobs = graph.jobs(**filters, last=_SUMMED_JOBS)
    by = "user" if len({job["user"] for job in jobs}) > 1 else "name"
    groups: dict[str, Row] = {}
    for job in (job for job in jobs if job["core_hours"] and job["time_efficiency"]):
        name = job[by] or job["application"] or "no name"
        group = groups.setdefault(name, {"name": name, "used": 0, "unused": 0})
        group["used"] += job["core_hours"]
        group["unused"] += job["core_hours"] * max(1 / job["time_efficiency"] - 1, 0)
    return {
        "jobs": jobs.rows[: -_SHOWN_JOBS - 1 : -1],
        "count": len(jobs),
        "summary": jobs.notes[0] if jobs.rows else None,
        "is_part": len(jobs) == _SUMMED_JOBS,
        "simulated": any(job["simulated"] for job in jobs),
        "used": sum(job["core_hours"] or 0 for job in jobs),
        "unused": sum(group["unused"] for group in groups.values()),
        "killed": sum(job["cut_cause"] in ("time", "memory") for job in jobs),
        "by": by,
        "plot": figures.waste(sorted(groups.values(), key=lambda group: -group["unused"])[:12]),
    }


def agreement(snapshot: Snapshot, number: str | None) -> Row:
    published = [
        entry for entry in snapshot.manifest.models if entry.status == "published" and (entry.site or entry.application)
    ]
    entry = next((entry for entry in published if str(entry.number) == number), next(iter(published), None))
    if entry is None:
        return {}
    pairs = snapshot.remembered(("agreement", entry.number), lambda: measured_and_predicted(snapshot, entry))
    return {"chosen": entry, "plot": figures.agreement(entry.target, *pairs)}


def roofline(graph: KnowledgeGraph) -> Row:
    try:
        jobs = graph.workloads()
    except NoAnswer:
        return {"notes": []}
    drawn = picture.of(jobs)
    return {
        "plot": drawn and figures.roofline(drawn),
        "simulated": drawn and drawn.simulated,
        "notes": jobs.notes,
        "regimes": graph.regimes(),
    }


def trends(snapshot: Snapshot, name: str | None) -> Row:
    survey = snapshot.remembered("trends", lambda: Survey(snapshot))
    changes = sorted(survey.rows, key=lambda row: row["since"], reverse=True)
    name = name or next((row["id"].partition("-")[0] for row in changes if row["status"] == "stands"), None)
    chosen = next((one for one in survey.series if one.name == name), next(iter(survey.series), None))
    drawn = {"plot": figures.trend(chosen), "comparison": figures.drift(survey.series)} if chosen else {}
    return {"series": survey.series, "chosen": chosen, "changes": changes, **drawn}


def results(body: bytes) -> Row:
    """From SPARQL's JSON results."""
    found = json.loads(body)
    if "boolean" in found:
        return {"headings": ["answer"], "rows": [[{"text": "yes" if found["boolean"] else "no"}]], "count": 1}
    columns, solutions = found["head"]["vars"], found["results"]["bindings"]
    rows = [[_cell(solution.get(column)) for column in columns] for solution in solutions[:SHOWN_ROWS]]
    headings = ["#" * any(row[index].get("number", False) for row in rows) + name for index, name in enumerate(columns)]
    return {"headings": headings, "rows": rows, "count": len(solutions)}


def _cell(term: Row | None) -> Row:
    text = str(term["value"]) if term else ""
    if not term or term["type"] != "uri":
        return {"text": text, "number": bool(term and _is_number(term))}
    own = text.startswith(HAPS[:-1]) and text[len(HAPS) - 1 : len(HAPS)] in ("#", "/")
    return {
        "text": short(text).strip("<>"),
        "link": text.rpartition("w3id.org/")[2] if own and text.count("w3id.org/") == 1 else None,
    }


def terms(snapshot: Snapshot, wanted: str) -> dict[str, list[Row]]:
    """By kind."""
    found: dict[str, list[Row]] = {}
    for row in snapshot.definitions.graph.select(resources.query_text("pages/terms")):
        if wanted.lower() in f"{row['name']} {row['label']} {row['definition']} {row['column']}".lower():
            found.setdefault(row["kind"], []).append(row)
    return found


def as_csv(body: bytes) -> str:
    """For a spreadsheet, so unlike the protocol's CSV, text that looks like a formula is guarded."""
    found = json.loads(body)
    columns, solutions = found["head"].get("vars", []), found.get("results", {}).get("bindings", [])
    rows = [
        {name: Decimal(term["value"]) if _is_number(term) else term["value"] for name, term in solution.items()}
        for solution in solutions
    ]
    write_csv(
        Table(columns, rows) if columns else Table(["answer"], [{"answer": found.get("boolean")}]), out := io.StringIO()
    )
    return out.getvalue()


def _is_number(term: Row) -> bool:
    is_numeric = term.get("datatype", "").endswith(("integer", "double", "decimal"))
    return bool(is_numeric and re.fullmatch(r"[+-]?\d+(\.\d+)?([eE][+-]?\d{1,3})?", term["value"]))
