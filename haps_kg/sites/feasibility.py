"""Whether a job fits each place. This runs the rules in queries/feasibility, and words the result."""

import math
from dataclasses import dataclass, replace
from typing import Any

from haps_kg import resources
from haps_kg.errors import HapsError, unknown
from haps_kg.graph.sparql import Graph
from haps_kg.graph.terms import HAPS, Iri
from haps_kg.quantities import GIB, MIB, sbatch_size, sbatch_time, show_duration, show_size
from haps_kg.results import Row, Table

COLUMNS = ["site", "partition", "qos", "verdict", "reasons", "nearest", "kind"]
VERDICTS = ("fits", "unsure", "no")
NOT_DESCRIBED = "its limits are not known; add them with `haps-kg sites import`"
_RULES = ("memory", "limits", "gpus", "nodes", "remarks")
_SHOW: dict[str | None, Any] = {"size": show_size, "time": show_duration}
_KINDS = ("cpu", "large-memory", "gpu", "service", None)


@dataclass(frozen=True)
class Need:
    memory: int | None = None  # on each node
    time: int | None = None
    nodes: int | None = None  # if not given, the fewest that hold the CPUs and GPUs
    cpus: int | None = None
    gpus: int | None = None
    gpu_type: str | None = None
    disk: int | None = None


@dataclass(frozen=True)
class Case:
    place: Row
    need: Need
    findings: list[Row]

    @property
    def verdict(self) -> str:
        return max((finding["verdict"] or "fits" for finding in self.findings), key=VERDICTS.index, default="fits")


def places_of(graph: Graph, site: str | None, partition: str | None, qos: str | None) -> list[Row]:
    places = graph.select(resources.query_text("feasibility/places"))
    for column, wanted in (("site", site), ("partition", partition), ("qos", qos)):
        if wanted is None:
            continue
        # Where nothing of this kind is described, there is nothing to choose among.
        known = {place[column] for place in places} - {None}
        chosen = [place for place in places if (place[column] or "").lower() == wanted.lower()]
        if not chosen and known:
            raise unknown(column, wanted, known)
        places = chosen or [place | {column: wanted} for place in places]
    return places


def sized(need: Need, place: Row) -> Need:
    shares = [(need.cpus, place["cpusPerNode"]), (need.gpus, place["gpusPerNode"])]
    fewest = max([1, *(math.ceil(total / each) for total, each in shares if total and each)])
    return replace(need, nodes=need.nodes or fewest)


def judge(graph: Graph, pairs: list[tuple[Row, Need]]) -> list[Case]:
    cases = [Case(place, need, []) for place, need in pairs]
    values = [
        {
            "case": index,
            **case.place,
            "qosNode": case.place["qosNode"] or Iri(HAPS + "none"),
            **vars(case.need),
            "gpuType": case.need.gpu_type,
        }
        for index, case in enumerate(cases)
    ]
    for rule in _RULES if cases else ():
        found = graph.select(resources.query_text(f"feasibility/{rule}"), values)
        for finding in sorted(found, key=lambda finding: finding["reason"]):
            cases[finding["case"]].findings.append(finding)
    return cases


def _changed(case: Case) -> Need | None:
    """The need with each broken limit met, if each can be."""
    changes: dict[str, Any] = {}
    for finding in case.findings:
        option, value = finding.get("option"), finding.get("nearest")
        if finding["verdict"] == "no" and not value:
            return None
        if option and value:
            if option != "gpu_type":
                value = int(
                    value // (unit := GIB if value >= GIB else MIB) * unit if finding["unit"] == "size" else value
                )
                value = min(value, changes.get(option, value))
            changes[option] = value
    if changes.get("nodes", math.inf) < (case.need.nodes or 1):  # fewer nodes hold fewer CPUs and GPUs
        for option, each in (("cpus", case.place["cpusPerNode"]), ("gpus", case.place["gpusPerNode"])):
            if each and (changes.get(option) or getattr(case.need, option) or 0) > changes["nodes"] * each:
                changes[option] = changes["nodes"] * each
    return replace(case.need, **changes) if changes else None


def _nearest(graph: Graph, cases: list[Case]) -> dict[int, Case]:
    """For each case that does not fit, a changed one that was judged again and does better."""
    found, trying = {}, {index: case for index, case in enumerate(cases) if case.verdict != "fits"}
    for _ in range(3):  # meeting one limit can break another
        changed = {index: (case.place, need) for index, case in trying.items() if (need := _changed(case))}
        trying = dict(zip(changed, judge(graph, list(changed.values())), strict=True))
        for index, case in list(trying.items()):
            if VERDICTS.index(case.verdict) < VERDICTS.index(cases[index].verdict):
                found[index] = trying.pop(index)
    return found


def _distance(old: Need, new: Need) -> float:
    pairs = [
        (before, after) for before, after in zip(vars(old).values(), vars(new).values(), strict=True) if before != after
    ]
    return sum(abs(math.log(a / b)) if isinstance(a, int) and a and b else 1 for a, b in pairs)


def _change_words(old: Need, changed: Case) -> str:
    new, words = changed.need, []
    if old.memory and new.memory and new.memory < old.memory:
        words.append(f"--memory {sbatch_size(new.memory)}")
    if old.time and new.time and new.time < old.time:
        words.append(f"--time {sbatch_time(new.time)}")
    words += [
        f"--{name} {getattr(new, name)}" for name in ("nodes", "cpus") if getattr(new, name) != getattr(old, name)
    ]
    if (new.gpus, new.gpu_type) != (old.gpus, old.gpu_type):
        words.append(f"--gpus {f'{new.gpu_type}:' if new.gpu_type else ''}{new.gpus}")
    if new.disk and new.disk != old.disk:
        words.append(f"--disk {sbatch_size(new.disk)}")
    return " ".join(words) + (" (then unsure)" if changed.verdict == "unsure" else "")


def reasons_of(case: Case) -> str:
    words = ["within every limit"] if case.verdict == "fits" else []
    for finding in sorted(case.findings, key=lambda finding: -VERDICTS.index(finding["verdict"] or "fits")):
        reason, show = finding["reason"], _SHOW.get(finding.get("unit"), "{:,.0f}".format)
        for name in ("need", "limit"):
            reason = reason.replace(f"{{{name}}}", show(finding[name])) if finding.get(name) is not None else reason
        words.append(reason)
    return "; ".join(words)


def fit(
    graph: Graph, need: Need, site: str | None = None, partition: str | None = None, qos: str | None = None
) -> Table:
    for name in ("memory", "time", "nodes", "cpus"):
        if (value := getattr(need, name)) is not None and not 0 < value < 2**62:
            raise HapsError(f"--{name} is {value}; expected an amount above 0.")
    places = places_of(graph, site, partition, qos)
    cases = judge(graph, [(place, sized(need, place)) for place in places if place["type"]])
    nearest = _nearest(graph, cases)

    def rank(index: int) -> tuple[int, bool, float]:
        changed = nearest.get(index)
        distance = _distance(cases[index].need, changed.need) if changed else math.inf
        return VERDICTS.index(cases[index].verdict), not changed or changed.verdict != "fits", distance

    # A partition with several node types is as good as its best.
    rows: dict[tuple[str, ...], Row] = {}
    for index in sorted(range(len(cases)), key=rank):
        case = cases[index]
        change = _change_words(case.need, nearest[index]) if index in nearest else None
        row = _row(case.place, case.verdict, reasons_of(case), change)
        rows.setdefault((row["site"], row["partition"], row["qos"]), row)
    unknown_sites = [_row(place, "unsure", NOT_DESCRIBED, None) for place in places if not place["type"]]
    best = next((row for row in rows.values() if row["nearest"]), None)
    ordered = sorted([*rows.values(), *unknown_sites], key=_order)
    notes = []
    if all(row["verdict"] == "no" for row in ordered):
        notes.append("Nothing fits." + (f" Nearest: {where(best)} with {best['nearest']}." if best else ""))
    return Table(COLUMNS, ordered, notes)


def where(row: Row) -> str:
    return " ".join(filter(None, (row["site"], row["partition"], row["qos"] and f"({row['qos']})")))


def _row(place: Row, verdict: str, reasons: str, nearest: str | None) -> Row:
    return dict(
        zip(
            COLUMNS,
            [place["site"], place["partition"], place["qos"], verdict, reasons, nearest, place["kind"]],
            strict=True,
        )
    )


def _order(row: Row) -> tuple[Any, ...]:
    kind = _KINDS.index(row["kind"]) if row["verdict"] != "no" else 0
    return VERDICTS.index(row["verdict"]), kind, row["site"], row["partition"] or "", row["qos"] or ""
