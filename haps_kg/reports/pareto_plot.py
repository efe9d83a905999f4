"""A picture of a recommendation's trade-offs."""

from pathlib import Path
from typing import Any

from haps_kg.reports.figures import COLOURS, drawing, time_unit
from haps_kg.results import Row, Table

_SCOPES = {"node": "whole nodes", "cpu": "CPUs only", "rated": "from rated power", "unknown": "scope unknown"}


def _label(row: Row, rows: list[Row]) -> str:
    varies = [name for name in row if name.startswith("param.") and len({other[name] for other in rows}) > 1]
    cpus = [f"{row['cpus']} CPUs"] if len({other["cpus"] / other["nodes"] for other in rows}) > 1 else []
    settings = [f"{name.removeprefix('param.')} {row[name]}" for name in varies]
    return ", ".join([*(cpus or [f"{row['nodes']} node{'s' * (row['nodes'] > 1)}"]), *settings])


def _panel(axes: Any, table: Table, column: str, units: tuple[float, float]) -> None:
    places: dict[tuple[str, str | None], list[Row]] = {}
    for row in table:
        places.setdefault((row["site"], row["partition"]), []).append(row)
    labels = []
    for index, (place, every) in enumerate(places.items()):
        rows = sorted((row for row in every if row[column]), key=lambda row: row["predicted_runtime_s"])
        if not rows:
            continue
        colour, name = COLOURS[index % len(COLOURS)], " ".join(filter(None, place))
        x, y = [row["predicted_runtime_s"] / units[0] for row in rows], [row[column] / units[1] for row in rows]
        axes.hlines(y, x, [row["advised_time_limit_s"] / units[0] for row in rows], colour, lw=1, alpha=0.35)
        scope = f" ({_SCOPES[rows[0]['energy_scope']]})" if column == "predicted_energy_j" else ""
        axes.plot([], [], "o", color=colour, label=name + scope)
        faces = [colour if row["evidence_kind"] == "within the runs" else "white" for row in rows]
        axes.scatter(x, y, c=faces, edgecolors=colour, zorder=3)
        labels += [(spot, _label(row, rows), colour) for spot, row in zip(zip(x, y, strict=True), rows, strict=True)]
    if table[0][column] and table[0]["verdict"] != "no":
        spot = table[0]["predicted_runtime_s"] / units[0], table[0][column] / units[1]
        axes.scatter(*spot, s=220, facecolors="none", edgecolors="black", label="recommended")
    axes.set_xlim(left=0)
    axes.set_ylim(0, axes.get_ylim()[1] * 1.1)
    width, height, taken = axes.get_xlim()[1], axes.get_ylim()[1], list[tuple[float, float]]()
    for (across, up), text, colour in labels:
        if all(abs(across - a) > 0.012 * len(text) * width or abs(up - b) > 0.04 * height for a, b in taken):
            taken.append((across, up))
            axes.annotate(text, (across, up), (5, 5), textcoords="offset points", size=7, color=colour)
    axes.grid(alpha=0.25)
    axes.legend(fontsize=8)


def write(table: Table, path: Path) -> None:
    seconds, unit = time_unit(max(row["predicted_runtime_s"] for row in table))
    most = max(row["predicted_energy_j"] or 0 for row in table)
    panels = [("predicted_core_hours", 1.0, "billed core-hours")]
    if most:
        panels.append(
            ("predicted_energy_j", 3.6e6, "energy, kWh") if most > 3.6e6 else ("predicted_energy_j", 3600, "energy, Wh")
        )
    with drawing(path, 6 * len(panels), 5) as figure:
        for axes, (column, per, title) in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels, strict=True):
            _panel(axes, table, column, (seconds, per))
            axes.set(xlabel=f"run time, {unit}", ylabel=title)
        verdict = "nothing fits; these come nearest" if table[0]["verdict"] == "no" else "the best trade-offs"
        figure.suptitle(f"{table[0]['application']}: {verdict}" + " (SIMULATED runs)" * table[0]["simulated"])
        figure.supxlabel(
            "A line runs from the estimate to the time limit. Hollow points are extrapolated or borrowed.", size=8
        )
