"""/roofline and /trends."""

from collections import Counter, defaultdict

from haps_kg.api import KnowledgeGraph
from haps_kg.benchmarking.regressions import Survey
from haps_kg.errors import NoAnswer
from haps_kg.results import Row
from haps_kg.service.pages import figures
from haps_kg.service.pages.forms import Form
from haps_kg.store.snapshot import Snapshot
from haps_kg.workloads import picture

TREND_FIELDS = {"series": "Series"}


def roofline(graph: KnowledgeGraph) -> Row:
    try:
        jobs = graph.workloads()
    except NoAnswer:
        return {"notes": []}
    drawn, places = picture.of(jobs), defaultdict[str, Counter[str | None]](Counter)
    for job in jobs:
        places[picture.application_of(job)][job["roofline"]] += 1
    return {
        "plot": drawn and figures.roofline(drawn),
        "simulated": drawn and drawn.simulated,
        "notes": jobs.notes,
        "places": dict(sorted(places.items())),
        "regimes": graph.regimes(),
    }


def trends(snapshot: Snapshot, form: Form) -> Row:
    survey = Survey.of(snapshot)
    changes = sorted(survey.rows, key=lambda row: row["since"], reverse=True)
    if name := form.get("series"):
        form.choice("series", {one.name: one for one in survey.series}, name)
    name = name or next((row["id"].partition("-")[0] for row in changes if row["status"] == "stands"), None)
    chosen = next((one for one in survey.series if one.name == name), next(iter(survey.series), None))
    drawn = {"plot": figures.trend(chosen), "comparison": figures.drift(survey.series)} if chosen else {}
    return {"series": survey.series, "chosen": chosen, "changes": changes, **drawn}
