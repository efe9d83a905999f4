"""/query and the ontology's page."""

import io
import json
import re
from decimal import Decimal

from haps_kg import resources
from haps_kg.rdf.terms import HAPS, short
from haps_kg.results import Row, Table, write_csv
from haps_kg.store.snapshot import Snapshot

SHOWN_ROWS = 1000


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
