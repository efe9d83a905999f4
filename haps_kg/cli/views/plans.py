"""A workflow's plan, and the runs to explore."""

from haps_kg.cli.tables import paragraph, print_rows
from haps_kg.cli.views.cells import gpus, hours
from haps_kg.quantities import sbatch_time, show_duration, show_size
from haps_kg.results import Row, Table, harmless


def _allocation(row: Row) -> Row:
    memory = row["advised_memory_limit_bytes"]
    return {
        "place": " ".join(filter(None, (row["site"], row["partition"]))),
        **{name: row[name] for name in ("nodes", "cpus")},
        "gpus": gpus(row),
        "--time": sbatch_time(row["advised_time_limit_s"]),
        "--mem": memory and show_size(memory),
    }


def _print_unsure(table: Table) -> None:
    unsure = (row for row in table if row["verdict"] == "unsure")
    for line in dict.fromkeys(
        f"Unsure at {row['site']} {row['partition'] or ''}".strip() + f": {row['reasons']}" for row in unsure
    ):
        print(paragraph(line))


def plan(table: Table) -> None:
    def line(row: Row) -> Row:
        doubts = [row["planned_state"], row["evidence_kind"], row["verdict"], "tentative" * row["plan_tentative"]]
        return {"task": row["workflow_task"]} | _allocation(row) | {
            "transfer": show_duration(row["planned_transfer_s"]) if row["planned_transfer_s"] else None,
            "start": show_duration(row["planned_start_s"]),
            "end": show_duration(row["planned_end_s"]),
            "core-h": hours(row["predicted_core_hours"]),
            "GPU-h": hours(row["predicted_gpu_hours"]),
            "doubt": ", ".join(one for one in doubts if one and one not in ("within the runs", "fits")) or None,
        }  # fmt: skip

    print_rows(table, line)
    _print_unsure(table)


def explore(table: Table) -> None:
    def line(row: Row) -> Row:
        settings = {name.removeprefix("param.") + " ": row[name] for name in row if name.startswith("param.")}
        return settings | _allocation(row) | {
            "core-h": hours(row["predicted_core_hours"]),
            "GPU-h": hours(row["predicted_gpu_hours"]),
            "at most": hours(row["most_core_hours"]),
            "doubt removed": f"{row['doubt_removed']:.1%}",
        }  # fmt: skip

    print_rows(table, line)
    _print_unsure(table)
    for site in dict.fromkeys(row["site"] for row in table):
        print(harmless("\n".join([f"\n# at {site}", *(row["submit_command"] for row in table if row["site"] == site)])))
