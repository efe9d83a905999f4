"""The whole answer for one job: estimates, limits, the lines to paste, the grounds, and whether it fits."""

import math
import time

import pandas as pd

from haps_kg import hosts
from haps_kg.errors import HapsError, NoAnswer, unknown
from haps_kg.graph.snapshot import Snapshot
from haps_kg.graph.terms import mint
from haps_kg.learning import registry
from haps_kg.learning.recall import Description
from haps_kg.learning.targets import TARGETS
from haps_kg.quantities import sbatch_size, sbatch_time, show_instant
from haps_kg.results import Row, Table
from haps_kg.sites import feasibility
from haps_kg.sizing import wording
from haps_kg.sizing.answering import ANSWER_COLUMNS, Answered, Sizer, answer_rows, check_risk
from haps_kg.sizing.request import Request

_ASKED = [
    "site",
    "partition",
    "qos",
    "user",
    "name",
    "application",
    "nodes",
    "cpus",
    "gpus",
    "gpu_type",
    "time_limit_s",
    "memory_limit_bytes",
]
COLUMNS = [
    *_ASKED,
    *ANSWER_COLUMNS,
    "energy_scope",
    "simulated",
    "risk",
    "sbatch",
    "verdict",
    "reasons",
    "model",
    "evidence",
    "warnings",
    "explanation",
]
_STALE_S = 90 * 86400
_SITE_RULES = """SELECT * { VALUES (?site) { }
  OPTIONAL { ?site haps:acceptsMemoryOption ?memory_option } OPTIONAL { ?site haps:maxArrayTasks ?most_tasks } }"""


def _checked(request: Request) -> int | None:
    """Refuses amounts that no job has, and returns how many tasks its array has."""
    for option, value in {
        "time": request.time_limit_s,
        "memory": request.memory_limit_bytes,
        "nodes": request.nodes,
        "cpus": request.cpus,
    }.items():
        if value is not None and not 0 < value < 2**62:
            raise HapsError(
                f"--{option} is {value}; expected an amount above 0. Leave it out to be advised without it."
            )
    try:
        return len(hosts.tasks(request.array)) if request.array else None
    except ValueError as error:
        raise HapsError(f'--array is "{request.array}"; {error}.') from None


def one(snapshot: Snapshot, request: Request, risk: float, explain: bool) -> Table:
    check_risk(risk)
    tasks, site = _checked(request), registry.choose_site(snapshot, request.site)
    sizer = Sizer(snapshot, site)
    row: Row = {name: getattr(request, name) for name in _ASKED} | {
        "site": site,
        "user": request.user or sizer.default_user(),
    }
    given = sizer.framed([row | {"array_task_id": 0 if tasks else None}])
    filled = sizer.completed(given)
    found = sizer.answer(given, filled, risk)
    row |= answer_rows(given, found)[0]
    descriptions = {name: one.predictor.describe(one.questions) for name, one in found.items()}
    if all(row[TARGETS[name].estimate] is None for name in ("time", "memory", "energy")):
        raise NoAnswer(
            f'No past job at {site} is like this one: none is of the user "{row["user"]}", and none has this request. '
            "Keep your own request, or give --user."
        )
    rules = (
        snapshot.definitions.graph.select(_SITE_RULES, [{"site": mint("site", site)}])[0]
        if site in snapshot.definitions.sites
        else {}
    )
    warnings = [*wording.doubts(found, 0, risk), *_caveats(sizer, given, filled, found, descriptions)]
    warnings += [
        f"{name}: no past job measures it, so your request is kept"
        for name in ("time", "memory")
        if name not in found and row[TARGETS[name].asked or ""]
    ]
    if rules.get("memory_option") is False and row["advised_memory_limit_bytes"]:
        warnings.append(f"{site} takes no --mem: memory comes with cores, so ask for enough of those")
    if tasks and tasks > (rules.get("most_tasks") or math.inf):
        warnings.append(f"{site} allows arrays of at most {rules['most_tasks']} tasks, and this has {tasks}")
    grounds = [wording.evidence(one, descriptions[name]) for name, one in found.items() if name != "wait"]
    reasons = [
        wording.explanation(one, descriptions[name]) for name, one in found.items() if explain and name != "wait"
    ]
    row |= _fit(sizer, row) | {
        "energy_scope": _energy_scope(sizer, descriptions.get("energy")),
        "simulated": sizer.models.simulated,
        "risk": risk,
        "sbatch": _lines(row, request, rules.get("memory_option") is not False),
        "model": wording.model_names(found),
        "evidence": "\n".join(filter(None, grounds)),
        "warnings": "\n".join(warnings) or None,
        "explanation": "\n\n".join(filter(None, reasons)) or None,
    }
    return Table(COLUMNS, [{column: row[column] for column in COLUMNS}])


def _lines(row: Row, request: Request, takes_memory: bool) -> str | None:
    seconds, memory = row["advised_time_limit_s"], row["advised_memory_limit_bytes"]
    option, shares = request.memory_option
    lines = [f"#SBATCH --time={sbatch_time(seconds)}"] if seconds else []
    lines += [f"#SBATCH {option}={sbatch_size(memory / shares)}"] if memory and takes_memory else []
    return "\n".join(lines) or None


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
    if "memory" in descriptions:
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


def _fit(sizer: Sizer, row: Row) -> Row:
    """The best verdict among the places that the request leaves open."""
    models = sizer.models
    need = feasibility.Need(
        row["advised_memory_limit_bytes"],
        row["advised_time_limit_s"],
        row["nodes"],
        row["cpus"],
        row["gpus"],
        row["gpu_type"],
    )
    described = models.site in models.snapshot.definitions.sites
    seen = {name.lower(): name for name in models.jobs.partition.dropna().unique().tolist()}
    partitions = row["partition"].split(",") if row["partition"] else [None]
    if not described:
        for name in partitions:
            if name and seen and name.lower() not in seen:
                raise unknown(f"past job at {models.site} in the partition", name, seen.values())
        return {"verdict": "unsure", "reasons": f"{models.site}: {feasibility.NOT_DESCRIBED}"}
    places = []
    for name in partitions:
        try:
            places += feasibility.fit(models.snapshot.definitions.graph, need, models.site, name, row["qos"]).rows
        except HapsError:
            if (name and name.lower() not in seen) or (row["qos"] and row["qos"] not in set(models.jobs.qos)):
                raise
            return {"verdict": "unsure", "reasons": f"the description of {models.site} lacks this partition or QoS"}
    best = min(places, key=lambda place: feasibility.VERDICTS.index(place["verdict"]))
    unchecked = [name for name in ("time", "memory") if getattr(need, name) is None]
    words = [
        best["reasons"],
        *(f"its {name} is not known" for name in unchecked),
        *([f"nearest: {best['nearest']}"] if best["nearest"] else []),
    ]
    verdict = "unsure" if unchecked and best["verdict"] == "fits" else best["verdict"]
    return {"verdict": verdict, "reasons": f"{feasibility.where(best)}: {'; '.join(words)}"}
