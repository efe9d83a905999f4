"""The pages' plots, as plotly's JSON."""

import html
from itertools import pairwise
from statistics import median
from typing import Any

from haps_kg.benchmarking.series import Series
from haps_kg.quantities import show_instant
from haps_kg.results import Row, Table
from haps_kg.workloads import picture

Figure = dict[str, Any]
_COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9"]
_UNITS = {"time": (3600, "hours"), "wait": (3600, "hours"), "memory": (2**30, "GiB"), "energy": (3.6e6, "kWh")}


def _figure(traces: list[Row], across: str, up: str, **layout: Any) -> Figure:
    axes: Row = {"xaxis": {"title": {"text": across}}, "yaxis": {"title": {"text": up}}}
    for name, axis in axes.items():
        axis |= {"automargin": True, **layout.pop(name, {"rangemode": "tozero"})}
    return {"data": traces, "layout": {"colorway": _COLOURS} | axes | layout}


def front(table: Table, column: str) -> Figure | None:
    """Time against energy or cost. plotly reads tags in text, so names are escaped."""
    per, title = (3.6e6, "energy, kWh") if column == "predicted_energy_j" else (1, "billed core-hours")
    places: dict[str, list[Row]] = {}
    for row in (row for row in table if row[column]):
        scope = f" ({row['energy_scope']})" if per > 1 else ""
        places.setdefault(html.escape(f"{row['site']} {row['partition'] or ''}{scope}"), []).append(row)
    order = list(dict.fromkeys((row["site"], row["partition"]) for row in table))
    traces = [
        {
            "name": name,
            "mode": "markers",
            "x": [row["predicted_runtime_s"] / 3600 for row in rows],
            "y": [row[column] / per for row in rows],
            "text": [f"{row['nodes']} nodes, {row['cpus']} CPUs, {row['evidence_kind']}" for row in rows],
            "marker": {
                "size": 10,
                "color": _COLOURS[order.index((rows[0]["site"], rows[0]["partition"])) % len(_COLOURS)],
                "symbol": ["circle" if row["evidence_kind"] == "within the runs" else "circle-open" for row in rows],
            },
        }
        for name, rows in places.items()
    ]
    return _figure(traces, "run time, hours", title, showlegend=True) if traces else None


def among_past_jobs(answer: Row, jobs: Table) -> Figure | None:
    """Time against energy, or against memory where no energy is metered."""
    name, column = ("energy", "energy_j") if answer["predicted_energy_j"] else ("memory", "memory_bytes")
    past, per = [job for job in jobs if job["runtime_s"] and job[column]], _UNITS[name][0]
    if not past or not answer[f"predicted_{column}"] or not answer["predicted_runtime_s"]:
        return None
    points = {
        "past jobs": [(job["runtime_s"], job[column]) for job in past],
        "this job, expected": [(answer["predicted_runtime_s"], answer[f"predicted_{column}"])],
    }
    marks = [{"size": 6, "opacity": 0.5}, {"size": 15, "symbol": "diamond"}]
    traces = [
        {
            "name": title,
            "mode": "markers",
            "marker": mark,
            "x": [x / 3600 for x, _ in pairs],
            "y": [y / per for _, y in pairs],
        }
        for (title, pairs), mark in zip(points.items(), marks, strict=True)
    ]
    return _figure(traces, "run time, hours", f"{name}, {_UNITS[name][1]}")


def waste(groups: list[Row]) -> Figure | None:
    names = [html.escape(group["name"][:40]) + "\u200b" * index for index, group in enumerate(groups)]
    bars = [
        {"type": "bar", "orientation": "h", "name": title, "y": names, "x": [group[key] for group in groups]}
        for key, title in (("used", "used"), ("unused", "reserved and not used"))
    ]
    return (
        _figure(bars, "core-hours", "", barmode="stack", yaxis={"autorange": "reversed", "type": "category"})
        if groups
        else None
    )


def roofline(drawn: picture.Picture) -> Figure:
    traces: list[Row] = [
        {"name": "the roofs", "mode": "lines", "x": drawn.roof[0], "y": drawn.roof[1], "line": {"color": "#888"}}
    ]
    for index, (name, points) in enumerate(drawn.series.items()):
        x, y, jobs = zip(*points, strict=True)
        mark = {"size": 7, "opacity": 0.65, "symbol": index // len(_COLOURS), "color": _COLOURS[index % len(_COLOURS)]}
        traces.append(
            {
                "name": html.escape(name),
                "mode": "markers",
                "marker": mark,
                "x": x,
                "y": y,
                "text": [*map(html.escape, jobs)],
            }
        )
    scale = {"type": "log", "dtick": 1, "tickformat": "~g"}
    return _figure(traces, picture.ACROSS, picture.UP, xaxis=scale, yaxis=scale)


def trend(series: Series) -> Figure:
    at = [show_instant(instant) for instant in series.runs["at"].to_numpy()[series.rows]]
    edges, x, y = [0, *(shift.first for shift in series.shifts), len(at)], list[str](), list[float]()
    for start, end in pairwise(edges):
        x, y = [*x, at[start], at[min(end, len(at) - 1)]], y + [median(series.values[start:end].tolist())] * 2
    traces: list[Row] = [
        {
            "name": "runs",
            "mode": "markers",
            "x": at,
            "y": series.values.tolist(),
            "marker": {"size": 6, "opacity": 0.6},
        },
        {"name": "level", "mode": "lines", "x": x, "y": y},
    ]
    return _figure(traces, "", html.escape(series.indicator), xaxis={}, yaxis={})


def drift(every: list[Series]) -> Figure | None:
    """For each application, the median over its series of run time."""
    ratios: dict[str, list[float]] = {}
    for one in (one for one in every if one.indicator == "runtime_s"):
        first, last = (one.levels(one.shifts[0])[0], one.levels(one.shifts[-1])[1]) if one.shifts else (1, 1)
        ratios.setdefault(html.escape(str(one.key["application"])), []).append(100 * (last / (first or 1) - 1))
    names = sorted(
        sorted(ratios, key=lambda name: -abs(median(ratios[name])))[:25], key=lambda name: -median(ratios[name])
    )
    bars: list[Row] = [{"type": "bar", "x": names, "y": [median(ratios[name]) for name in names]}]
    return _figure(bars, "", "change in run time, %", xaxis={"type": "category"}) if any(bars[0]["y"]) else None


def agreement(target: str, measured: list[float], predicted: list[float]) -> Figure | None:
    if not measured:
        return None
    per, unit = _UNITS.get(
        target, (2**30, "GiB") if target.endswith("_bytes") else (1, html.escape(target.removeprefix("metric.")))
    )
    x, y = [value / per for value in measured], [value / per for value in predicted]
    ends = [min(x + y), max(x + y)]
    traces: list[Row] = [
        {"name": "jobs", "mode": "markers", "x": x, "y": y, "marker": {"size": 6, "opacity": 0.55}},
        {"name": "exact", "mode": "lines", "x": ends, "y": ends, "line": {"width": 1, "color": "#888"}},
    ]
    scale = {"type": "log", "dtick": 1 if ends[1] > 100 * ends[0] else "D2", "tickformat": "~g"} if ends[0] > 0 else {}
    return _figure(traces, f"measured, {unit}", f"predicted, {unit}", xaxis=scale, yaxis=scale, showlegend=False)
