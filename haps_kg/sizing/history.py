"""The answer for one job from its site's history: estimates, limits, and their grounds and caveats."""

import time

import pandas as pd

from haps_kg.errors import NoAnswer
from haps_kg.graph.snapshot import Snapshot
from haps_kg.learning import registry
from haps_kg.learning.recall import Description
from haps_kg.learning.targets import TARGETS
from haps_kg.quantities import show_instant
from haps_kg.results import Row
from haps_kg.sizing import wording
from haps_kg.sizing.answering import Answered, Sizer, answer_rows
from haps_kg.sizing.placing import placed
from haps_kg.sizing.request import Request

_STALE_S = 90 * 86400


def one(snapshot: Snapshot, request: Request, risk: float, explain: bool) -> Row:
    site = registry.choose_site(snapshot, request.site)
    sizer = Sizer(snapshot, site, request.private)
    row = request.row() | {"site": site, "user": request.user or sizer.default_user()}
    given = sizer.framed([row | {"array_task_id": 0 if request.array_tasks else None}])
    filled = sizer.completed(given)
    found = sizer.answer(given, filled, risk)
    row |= answer_rows(given, found)[0]
    descriptions = {name: one.predictor.describe(one.questions) for name, one in found.items() if name != "wait"}
    if all(row[TARGETS[name].estimate] is None for name in ("time", "memory", "energy")):
        raise NoAnswer(
            f'No past job at {site} is like this one: none is of the user "{row["user"]}"'
            f"{'' if request.private else ', and none has this request'}. "
            "Keep your own request, or give --user."
        )
    warnings = [*wording.doubts(found, 0, risk), *_caveats(sizer, given, filled, found, descriptions)]
    warnings += [
        f"{name}: no past job measures it, so your request is kept"
        for name in ("time", "memory")
        if name not in found and row[TARGETS[name].asked or ""]
    ]
    grounds = [wording.evidence(one, descriptions[name]) for name, one in found.items() if name != "wait"]
    reasons = [
        wording.explanation(one, descriptions[name]) for name, one in found.items() if explain and name != "wait"
    ]
    row |= {
        "energy_scope": _energy_scope(sizer, descriptions.get("energy")),
        "simulated": sizer.models.simulated,
        "risk": risk,
        "model": wording.model_names(found),
        "evidence": "\n".join(filter(None, grounds)),
        "warnings": warnings,
        "explanation": "\n\n".join(filter(None, reasons)) or None,
    }
    return placed(snapshot, row, request, sizer.models.distinct("partition"), sizer.models.distinct("qos"))


def _energy_scope(sizer: Sizer, description: Description | None) -> str | None:
    rows = next((likes.rows[0] for likes in description.levels if likes.count[0]), None) if description else None
    scopes = set() if rows is None else set(sizer.models.jobs.energy_scope.iloc[rows[rows >= 0]])
    return None if not scopes else scopes.pop() if len(scopes) == 1 else "unknown"


def _caveats(
    sizer: Sizer,
    given: pd.DataFrame,
    filled: pd.DataFrame,
    found: dict[str, Answered],
    descriptions: dict[str, Description],
) -> list[str]:
    models, said = sizer.models, list(sizer.models.warnings)
    if models.simulated:
        said.append("this answer comes from simulated jobs; do not size a real one by it")
    main = next(name for name in found if name != "wait")
    if found[main].predictor.model.setting.has_names and found[main].answers.own_jobs[0]:
        if given.name.isna().all():
            said.append("no --name was given, so all of this user's jobs count as alike; a name gives a closer answer")
        elif not descriptions[main].levels[2].count[0]:
            said.append("no job with a name like this has finished, so the answer leans on this user's other jobs")
    assumed = {
        name: filled[name].iloc[0] for name in ("partition", "nodes", "cpus", "gpus") if given[name].isna().all()
    }
    options = [
        f"--{name} {value if isinstance(value, str) else int(value)}"
        for name, value in assumed.items()
        if value and value == value
    ]
    if options:
        said.append(f"assumed, as in the last like job: {' '.join(options)}")
    if "memory" in descriptions and found["memory"].answers.own_jobs[0]:
        rows = next((likes.rows[0] for likes in descriptions["memory"].levels if likes.count[0]), None)
        qualities = set() if rows is None else set(models.jobs.memory_quality.iloc[rows[rows >= 0][:5]])
        remarks = {
            "cache": "like jobs' peaks seem to include file cache, so less may do",
            "estimated": "like jobs' peaks on one node are estimated, not measured",
        }
        said += [f"memory: {remark}" for quality, remark in remarks.items() if quality in qualities]
    if time.time() - models.newest > _STALE_S and not models.simulated:
        said.append(f"the newest evidence is from {show_instant(models.newest)[:10]}; ingest recent jobs")
    return said
