"""How each result is laid out for a person. JSON and CSV always give every column as it is."""

from collections.abc import Callable
from itertools import groupby
from typing import Any

from haps_kg.cli.console import harmless, paragraph, print_table, reshaped
from haps_kg.models.history.groups import Group
from haps_kg.quantities import sbatch_size, sbatch_time, show_duration, show_energy, show_size
from haps_kg.results import Row, Table


def _if(show: Callable[[Any], str], value: Any) -> str | None:
    return None if value is None else show(value)


def _percent(share: float | None, digits: int = 0) -> str | None:
    return None if share is None else f"{share:.{digits}%}"


def _used_of(show: Callable[[Any], str], used: float | None, asked: float | None) -> str | None:
    if used is None:
        return _if(lambda limit: f"- / {show(limit)}", asked)
    return f"{show(used)} / {show(asked)} {used / asked:.0%}" if asked else show(used)


def jobs(table: Table) -> None:
    several = {column: len({row[column] for row in table}) > 1 for column in ("site", "user")}

    def line(job: Row) -> Row:
        marks = {"estimated": "~", "partial": ">"}
        memory = _used_of(show_size, job["memory_bytes"], job["memory_limit_bytes"])
        name = job["name"] or job["application"]
        return {
            "job": f"{job['job_id']} ({job['array_tasks']})"
            if job.get("array_tasks")
            else job["job_id"] and _short(job["job_id"]),
            **{column: job[column] if shown else None for column, shown in several.items()},
            "name": name and _short(name),
            "state": job["state"],
            "time used / asked": _used_of(show_duration, job["runtime_s"], job["time_limit_s"]),
            "memory used / asked": memory and marks.get(job["memory_quality"], "") + memory,
            "CPU": _percent(job["cpu_efficiency"]),
            "energy": _if(
                lambda joules: show_energy(joules) + " shared" * (job["energy_scope"] == "shared"), job["energy_j"]
            ),
            "advice": job["advice"],
        }

    print_table(reshaped(table, line))


def _short(text: str) -> str:
    return text if len(text) <= 24 else text[:21] + "..."


def fit(table: Table) -> None:
    """A partition's QoS that fail for the same reasons share a line."""
    lines: dict[tuple[Any, ...], Row] = {}
    for row in table:
        key = tuple(row[column] for column in ("site", "partition", "verdict", "reasons", "nearest"))
        line = lines.setdefault(
            key, {column: row[column] for column in table.columns if column != "kind"} | {"qos": None}
        )
        line["qos"] = ", ".join(filter(None, (line["qos"], row["qos"]))) or None
    print_table(reshaped(Table([], list(lines.values())), lambda row: row))


def sites(table: Table) -> None:
    def line(row: Row) -> Row:
        kept = {column: row[column] for column in ("site", "title", "partitions")}
        return kept | {
            "largest node": _if(show_size, row["most_memory_bytes"]),
            "origin": row["origin"],
            "jobs": row["has_jobs"],
        }

    print_table(reshaped(table, line))


def site_facts(table: Table) -> None:
    sources = list(dict.fromkeys(row["source"] for row in table if row["source"]))
    shows: dict[str, Callable[[Any], str]] = {"BYTE": show_size, "SEC": show_duration, "W": "{:g} W".format}
    for (kind, name), rows in groupby(table, lambda row: (row["kind"], row["name"])):
        print(harmless(f"{kind} {name}"))
        for row in rows:
            value = (
                shows.get(row["unit"], str)(row["value"])
                if not isinstance(row["value"], bool)
                else "yes"
                if row["value"]
                else "no"
            )
            trust = f"grade {row['grade']}" if row["confirmed"] else "UNCONFIRMED"
            print(
                harmless(
                    f"    {row['fact']:<25} {value:<14}"
                    + (f" {trust} [{sources.index(row['source']) + 1}]" if row["source"] else "")
                ).rstrip()
            )
    for number, source in enumerate(sources, 1):
        print(("\n" if number == 1 else "") + paragraph(f"[{number}] {source}"))


def models(table: Table) -> None:
    def line(row: Row) -> Row:
        return {
            **{
                column: row[column]
                for column in ("model", "site", "application", "version", "target", "method", "status")
            },
            "trained": row["trained_jobs"] or None,
            "tested": row["tested_jobs"],
            "accuracy": _if("{:.2f}".format, row["accuracy"]),
            "baseline": _if("{:.2f}".format, row["baseline_accuracy"]),
            "killed": _percent(row["killed"], 1),
            "saved": _percent(row["saved"]),
            "reason": row["reason"],
        }

    print_table(reshaped(table, line))
    listed = [row for row in table if row["features"] and row["status"] != "rejected"]
    if listed:
        print("\nFeatures. A number is the accuracy that is lost without one; the others mattered little.")
    for row in listed:
        losses = dict(part.rsplit(" ", 1) for part in (row["features_that_mattered"] or "").split(", ") if part)
        features = (f"{name} {losses.get(name, '')}".strip() for name in row["features"].split(", "))
        print(paragraph(f"{row['model']} ({row['target']}): {', '.join(features)}"))
    _kills_by_group({f"{row['model']} ({row['target']})": row for row in table if row["status"] != "rejected"})


def _kills_by_group(rows: dict[str, Row]) -> None:
    def cell(row: Row, key: str) -> str | None:
        return row[f"jobs_{key}"] and f"{row[f'killed_{key}']:.1%} of {row[f'jobs_{key}']:,}"

    lines = [
        {"killed, by group": group.meaning, **cells}
        for group in Group
        if any((cells := {name: cell(row, group.key) for name, row in rows.items()}).values())
    ]
    if lines:
        print()
        print_table(reshaped(Table([], lines), lambda line: line))


def _estimates(row: Row) -> Row:
    return {
        "time": _if(show_duration, row["predicted_runtime_s"]),
        "--time": _if(sbatch_time, row["advised_time_limit_s"]),
        "memory": _if(show_size, row["predicted_memory_bytes"]),
        "--mem": _if(sbatch_size, row["advised_memory_limit_bytes"]),
        "energy": _if(show_energy, row["predicted_energy_j"]),
    }


def answers(table: Table) -> None:
    given = [
        name for name in ("job_id", "site", "user", "name", "application", "nodes", "cpus") if name in table.columns
    ]
    print_table(
        reshaped(
            table, lambda row: {name: row[name] for name in given} | _estimates(row) | {"warnings": row["warnings"]}
        )
    )


def answer(table: Table) -> None:
    row, lines = table[0], []
    for name, show, estimate, limit, asked in (
        ("time", show_duration, "predicted_runtime_s", "advised_time_limit_s", "time_limit_s"),
        ("memory", show_size, "predicted_memory_bytes", "advised_memory_limit_bytes", "memory_limit_bytes"),
        ("energy", show_energy, "predicted_energy_j", "", ""),
    ):
        lines.append(
            {
                "": name,
                "expect": _if(show, row[estimate]),
                "ask for": _if(show, row.get(limit)),
                "you asked": _if(show, row.get(asked)),
            }
        )
    for column in (name for name in table.columns if name.startswith("predicted_metric.")):
        disk = row["advised_disk_bytes"] if column.endswith(".output_bytes") else None
        expected = show_size(row[column]) if column.endswith("_bytes") else f"{row[column]:,}"
        lines.append(
            {"": column.partition(".")[2], "expect": expected, "ask for": _if(show_size, disk), "you asked": None}
        )
    if row["wait_high_s"] is not None:
        waits = f"{show_duration(row['wait_low_s'])} to {show_duration(row['wait_high_s'])}"
        lines.append({"": "queue wait", "expect": waits, "ask for": None, "you asked": None})
    print_table(reshaped(Table([], [line for line in lines if line["expect"] or line["ask for"]]), lambda line: line))
    print(f"\n{harmless(row['sbatch'])}\n" if row["sbatch"] else "")
    fits = f"{row['verdict']}: {row['reasons']}"
    for label, text in (
        ("Evidence", row["evidence"]),
        ("Model", row["model"]),
        ("Fit", fits),
        ("Warning", row["warnings"]),
    ):
        for part in text.split("\n") if text else ():
            print(paragraph(f"{label}: {part}"))
    if row["explanation"]:
        print("\n" + harmless(row["explanation"]))


def backtest(table: Table) -> None:
    def line(row: Row) -> Row:
        return {
            **{column: row[column] for column in ("target", "method", "jobs")},
            "accuracy": _if("{:.3f}".format, row["accuracy"]),
            "killed": _percent(row["killed"], 1),
            "work killed": _percent(row["killed_work"], 1),
            "waste saved": _percent(row["saved"], 1),
            "within range": _percent(row["within_range"]),
        }

    print_table(reshaped(table, line))
    _kills_by_group({row["target"]: row for row in table if row["method"] == "haps-kg"})
