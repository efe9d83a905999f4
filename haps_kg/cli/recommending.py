"""The command that chooses a site and an allocation."""

from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from haps_kg.api import DEFAULT_RISK
from haps_kg.cli import options
from haps_kg.cli.console import Format, harmless, paragraph, print_table, reshaped, show
from haps_kg.cli.options import FormatOption, Partition, Risk, StoreOption, opened, pairs
from haps_kg.errors import HapsError
from haps_kg.quantities import sbatch_time, show_duration, show_energy, show_size
from haps_kg.results import Row, Table
from haps_kg.sources.parameter_file import typed

_SHOWN = 15


class Aim(StrEnum):
    time = "time"
    energy = "energy"
    cost = "cost"
    edp = "edp"


def recommend(
    application: Annotated[str, Option(help="The application.")],
    param: options.Param = None,
    params_from: options.ParamsFrom = None,
    version: options.Version = None,
    runtime_environment: options.Environment = None,
    minimise: Annotated[
        Aim, Option(help="What comes first. Cost is billed core-hours; edp is energy times time.")
    ] = Aim.cost,
    site: options.Sites = None,
    partition: Partition = None,
    nodes: options.NodeCounts = None,
    tune: Annotated[
        list[str] | None,
        Option(metavar="NAME[=A,B]", help="Choose this parameter too, among these or its past values."),
    ] = None,
    memory: options.OwnMemory = None,
    tasks_per_node: Annotated[int, Option(min=1, help="How many tasks share a node's cores in the lines.")] = 1,
    deadline: Annotated[
        str | None, Option(help="When a run must have ended: a date, or a time from now (36h).")
    ] = None,
    account: options.Accounts = None,
    grant: Annotated[
        list[str] | None, Option(metavar="SITE=HOURS", help="The core-hours left at a site. Repeatable.")
    ] = None,
    campaign: Annotated[str | None, Option(help="Show the core-hours that this campaign has spent.")] = None,
    runs: Annotated[
        int, Option(min=1, max=10**9, help="How many such runs remain, to forecast and to hold against a grant.")
    ] = 1,
    user: options.Waiter = None,
    risk: Risk = DEFAULT_RISK,
    haps: Annotated[bool, Option("--haps", help="Show HAPS's resources table in place of the site's lines.")] = False,
    plot: Annotated[Path | None, Option(metavar="FILE", help="Draw the Pareto front as PNG, SVG or PDF.")] = None,
    server: options.Server = None,
    store: StoreOption = None,
    form: FormatOption = Format.table,
) -> None:
    """Choose a site and an allocation for a run, trading time against cost and energy. Exits 1 if nothing fits."""
    grants = {name: typed(hours) for name, hours in pairs(grant, "--grant").items()}
    if any(isinstance(hours, str | bool) for hours in grants.values()):
        raise HapsError("--grant takes a site and its remaining core-hours, such as adastra=50000.")
    result = opened(store, server).recommend(
        application,
        params=pairs(param, "--param"),
        params_from=params_from,
        version=version,
        runtime_environment=runtime_environment,
        minimise=minimise.value,
        sites=options.listed(site),
        partition=partition,
        nodes=nodes,
        tune=options.value_lists(tune),
        memory=memory,
        tasks_per_node=tasks_per_node,
        deadline=deadline,
        accounts=pairs(account, "--account"),
        grants={name: float(hours) for name, hours in grants.items()},
        campaign=campaign,
        runs=runs,
        user=user,
        risk=risk,
        plot=plot,
    )
    show(result, form, partial(_view, "haps_resources" if haps else "sbatch"))
    if result[0]["verdict"] == "no":
        raise Exit(1)


def _view(lines: str, table: Table) -> None:
    first, settings = table[0], [name for name in table.columns if name.startswith("param.")]
    varied = [name for name in settings if len({row[name] for row in table}) > 1]

    def line(row: Row) -> Row:
        energy, memory = row["predicted_energy_j"], row["advised_memory_limit_bytes"]
        doubts = [row["evidence_kind"]] * (row["evidence_kind"] != "within the runs") + ["unsure"] * (
            row["verdict"] == "unsure"
        )
        return {
            **{name: row[name] for name in ("site", "partition", "nodes", "cpus", "gpus")},
            **{name.removeprefix("param.") + " ": row[name] for name in varied},
            "time": show_duration(row["predicted_runtime_s"]),
            "--time": sbatch_time(row["advised_time_limit_s"]),
            "--mem": memory and show_size(memory),
            "core-hours": round(cost) if (cost := row["predicted_core_hours"]) >= 100 else cost,
            "GPU-hours": row["predicted_gpu_hours"],
            "energy": energy and f"{show_energy(energy)} {row['energy_scope']}".removesuffix(" unknown"),
            "regime": row["regime"],
            "wait": row["wait_high_s"] and f"{show_duration(row['wait_low_s'])} to {show_duration(row['wait_high_s'])}",
            "why not" if row["verdict"] == "no" else "doubt": row["reasons"]
            if row["verdict"] == "no"
            else ", ".join(doubts) or None,
        }

    # The first, and an even spread of the rest.
    shown = (
        [table[round(step * (len(table) - 1) / (_SHOWN - 1))] for step in range(_SHOWN)]
        if len(table) > _SHOWN
        else table.rows
    )
    print_table(reshaped(Table([], shown), line))
    if len(shown) < len(table):
        print(f"({len(shown)} of {len(table)} rows; --format csv gives all)")
    if first[lines]:
        print(f"\n{harmless(first[lines])}\n")
        if settings:
            print(paragraph("For: " + ", ".join(f"{name.removeprefix('param.')}={first[name]}" for name in settings)))
        print(paragraph(f"Fit: {first['verdict']}: {first['reasons']}"))
    print(paragraph(f"Model: {first['model']}"))
    for warning in first["warnings"].split("\n") if first["warnings"] else ():
        print(paragraph(f"Warning: {warning}"))
