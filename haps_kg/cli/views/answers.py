"""Advice for jobs to come. The lines to paste come first."""

from haps_kg.cli.tables import paragraph, print_rows
from haps_kg.cli.views.cells import gpus, hours, shown, wait_range
from haps_kg.quantities import counted, evenly_spaced, sbatch_size, sbatch_time, show_duration, show_energy, show_size
from haps_kg.results import Row, Table, harmless

_MOST_ALLOCATIONS = 15


def _estimates(row: Row) -> Row:
    return {
        "time": shown(show_duration, row["predicted_runtime_s"]),
        "--time": shown(sbatch_time, row["advised_time_limit_s"]),
        "--time-min": shown(sbatch_time, row["advised_time_min_s"]),
        "memory": shown(show_size, row["predicted_memory_bytes"]),
        "--mem": shown(sbatch_size, row["advised_memory_limit_bytes"]),
        "energy": shown(show_energy, row["predicted_energy_j"]),
    }


def batch(table: Table) -> None:
    given = [
        name for name in ("job_id", "site", "user", "name", "application", "nodes", "cpus") if name in table.columns
    ]
    print_rows(table, lambda row: {name: row[name] for name in given} | _estimates(row) | {"warnings": row["warnings"]})


def _print_labelled(texts: dict[str, str | None]) -> None:
    for label, text in texts.items():
        for line in text.split("\n") if text else ():
            print(paragraph(f"{label}: {line}"))


def _amounts(table: Table) -> list[Row]:
    row = table[0]
    lines = [
        {"": name, "expect": shown(show, row[estimate])}
        | {"ask for": shown(show, row.get(f"advised_{limit}")), "you asked": shown(show, row.get(limit))}
        for name, show, estimate, limit in (
            ("time", show_duration, "predicted_runtime_s", "time_limit_s"),
            ("memory", show_size, "predicted_memory_bytes", "memory_limit_bytes"),
            ("energy", show_energy, "predicted_energy_j", ""),
        )
    ]
    lines.insert(1, {"": "--time-min", "expect": None, "ask for": shown(show_duration, row["advised_time_min_s"])})
    for column in (name for name in table.columns if name.startswith("predicted_metric.")):
        disk = row["advised_disk_bytes"] if column.endswith(".output_bytes") else None
        expected = show_size(row[column]) if column.endswith("_bytes") else f"{row[column]:,}"
        lines.append({"": column.partition(".")[2], "expect": expected, "ask for": shown(show_size, disk)})
    lines.append({"": "queue wait", "expect": wait_range(row), "ask for": None})
    return [line for line in lines if line["expect"] or line["ask for"]]


def each_class(table: Table) -> None:
    if len(table) == 1:
        _one(table)
        return
    for row in table:
        print(f"For --array={row['array_indices']}:\n")
        _one(Table(table.columns, [row]))
        print()


def _one(table: Table) -> None:
    row = table[0]
    if row["verdict"] == "no":
        print("This job does not fit.\n")
    if row["sbatch"]:
        print(f"{harmless(row['sbatch'])}\n")
    print_rows(_amounts(table))
    print()
    fit = f"{row['verdict']}: {row['reasons']}"
    _print_labelled({"Fit": fit, "Warning": row["warnings"], "Evidence": row["evidence"], "Model": row["model"]})
    if row["explanation"]:
        for line in ["", *row["explanation"].split("\n")]:
            print(paragraph(line))


def recommendation(lines: str, table: Table) -> None:
    """`lines` is the column to paste."""
    first, settings = table[0], [name for name in table.columns if name.startswith("param.")]
    varied = [name for name in settings if len({row[name] for row in table}) > 1]

    def line(row: Row) -> Row:
        energy, fits = row["predicted_energy_j"], row["verdict"] != "no"
        doubts = [one for one in (row["evidence_kind"], row["verdict"]) if one not in ("within the runs", "fits", "no")]
        return {
            "place": " ".join(filter(None, (row["site"], row["partition"]))),
            "runs": row["runs"] or None,
            "at once": row["runs_at_once"],
            "nodes": row["nodes"],
            "gpus": gpus(row),
            **{name.removeprefix("param.") + " ": row[name] for name in varied},
            "time": show_duration(row["predicted_runtime_s"]),
            "core-h": hours(row["predicted_core_hours"]),
            "GPU-h": hours(row["predicted_gpu_hours"]),
            "energy": energy and f"{show_energy(energy)} {row['energy_scope']}".removesuffix(" unknown"),
            "wait up to": shown(show_duration, row["wait_high_s"]),
            "regime": row["regime"],
            "doubt": ", ".join(doubts) or None,
            "why not": None if fits or row["runs"] else row["reasons"],
        }

    if first[lines]:
        for row in [row for row in table if row["runs"]] or [first]:
            what = f"{row['runs']:,}" if row["runs"] else "it"
            print(f"Run {what} at {harmless(line(row)['place'])}, on {counted(row['nodes'], 'node')}:\n")
            print(f"{harmless(row[lines])}\n")
        given = ", ".join(f"{name.removeprefix('param.')}={first[name]}" for name in settings)
        _print_labelled({"For": given, "Fit": f"{first['verdict']}: {first['reasons']}"})
    elif first["runs"]:
        print("Not all the runs can be placed. The table has those that can.\n")
    elif first["verdict"] == "no":
        print("Nothing fits. The table has what comes nearest.\n")
    _print_labelled({"Warning": first["warnings"], "Model": first["model"]})
    print()
    listed = evenly_spaced(len(table), _MOST_ALLOCATIONS) | {at for at, row in enumerate(table) if row["runs"]}
    print_rows((table[at] for at in sorted(listed)), line)
    if len(table) > len(listed):
        print(f"({len(listed)} of {len(table)} rows; --format csv gives all, with their limits)")


def tightened(table: Table) -> None:
    def line(row: Row) -> Row:
        if row["advised_time_min_s"]:
            limits = {"--time": sbatch_time(row["time_limit_s"]), "--time-min": sbatch_time(row["advised_time_min_s"])}
        else:
            limits = {"from": sbatch_time(row["time_limit_s"]), "to": sbatch_time(row["advised_time_limit_s"])}
        return {
            "job": row["job_id"],
            "tasks": row["tasks"],
            **limits,
            "outcome": row["outcome"],
            "why": row["evidence"],
        }

    print_rows(table, line)
