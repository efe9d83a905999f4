"""The commands that place a workflow and propose runs."""

import re
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from haps_kg.api import DEFAULT_RISK
from haps_kg.cli import options
from haps_kg.cli.console import Format, harmless, paragraph, print_table, reshaped, show
from haps_kg.cli.options import FormatOption, Risk, StoreOption, Threads, opened, pairs
from haps_kg.errors import HapsError
from haps_kg.quantities import sbatch_time, show_duration, show_size
from haps_kg.results import Row, Table


class Aim(StrEnum):
    makespan = "makespan"
    energy = "energy"
    cost = "cost"


Minimise = Annotated[Aim, Option(help="What the plan keeps least. Cost is billed core-hours.")]
Seed = Annotated[int, Option(help="The seed of random choices.")]


def plan(
    workflow: Annotated[Path, Argument(help="The workflow's TOML file.")],
    minimise: Minimise = Aim.makespan,
    deadline: Annotated[str | None, Option(help="When all must have ended: a date, or a time from now (36h).")] = None,
    budget: Annotated[float | None, Option(metavar="CORE_HOURS", help="The most for the remaining tasks.")] = None,
    fast: Annotated[bool, Option("--fast", help="Plan at once by the policy, with no search.")] = False,
    seconds: Annotated[float, Option(help="How long to search, where the choices are too many to try all.")] = 10,
    seed: Seed = 0,
    learn: Annotated[bool, Option("--learn", help="Move the store's policy towards the plan found.")] = False,
    done: Annotated[
        list[str] | None, Option(metavar="TASK=SITE", help="A task or step that has finished, and where. Repeatable.")
    ] = None,
    since: Annotated[
        str | None, Option(help="Take as done the tasks whose jobs were submitted from then on and collected.")
    ] = None,
    fan_out: Annotated[
        list[str] | None, Option(metavar="STEP=COUNT", help="A fan-out that has become known. Repeatable.")
    ] = None,
    user: options.Waiter = None,
    risk: Risk = DEFAULT_RISK,
    plot: Annotated[Path | None, Option(metavar="FILE", help="Draw a Gantt chart as PNG, SVG or PDF.")] = None,
    scripts: Annotated[Path | None, Option(metavar="DIR", help="Write job scripts into this new folder.")] = None,
    _threads: Threads = None,
    store: StoreOption = None,
    form: FormatOption = Format.table,
) -> None:
    """Place a workflow's steps across sites. Exits 1 with no plan, or one likelier to miss its deadline or budget."""
    counts = pairs(fan_out, "--fan-out")
    if not all(re.fullmatch("[0-9]{1,9}", count) for count in counts.values()):
        raise HapsError("--fan-out takes a step and its number of tasks, such as run=12.")
    result = opened(store).plan(
        workflow, minimise=minimise.value, deadline=deadline, budget=budget, fast=fast, seconds=seconds, seed=seed,
        learn=learn, done=pairs(done, "--done"), since=since, fan_outs={name: int(n) for name, n in counts.items()},
        user=user, risk=risk, plot=plot, scripts=scripts,
    )  # fmt: skip
    show(result, form, _plan_view)
    if any(row["plan_chance"] is not None and row["plan_chance"] < 0.5 for row in result):
        raise Exit(1)


def _allocation(row: Row) -> Row:
    memory = row["advised_memory_limit_bytes"]
    return {name: row[name] for name in ("site", "partition", "nodes", "cpus", "gpus")} | {
        "--time": sbatch_time(row["advised_time_limit_s"]),
        "--mem": memory and show_size(memory),
    }


def _hours(amount: float | None) -> float | None:
    return amount and (round(amount) if amount >= 100 else float(f"{amount:.2g}"))


def _print_unsure(table: Table) -> None:
    unsure = (row for row in table if row["verdict"] == "unsure")
    for line in dict.fromkeys(
        f"Unsure at {row['site']} {row['partition'] or ''}".strip() + f": {row['reasons']}" for row in unsure
    ):
        print(paragraph(line))


def _plan_view(table: Table) -> None:
    def line(row: Row) -> Row:
        doubts = [row["evidence_kind"], row["verdict"], "tentative" * row["plan_tentative"]]
        return {"task": row["workflow_task"]} | _allocation(row) | {
            "transfer": show_duration(row["planned_transfer_s"]) if row["planned_transfer_s"] else None,
            "start": show_duration(row["planned_start_s"]),
            "end": show_duration(row["planned_end_s"]),
            "core-hours": _hours(row["predicted_core_hours"]),
            "GPU-hours": _hours(row["predicted_gpu_hours"]),
            "doubt": ", ".join(one for one in doubts if one and one not in ("within the runs", "fits")) or None,
        }  # fmt: skip

    print_table(reshaped(table, line))
    _print_unsure(table)


def explore(
    application: Annotated[str, Option(help="The application, which may be new.")],
    budget: Annotated[float, Option(metavar="CORE_HOURS", help="The most, even if every run reaches its limit.")],
    runs: Annotated[int, Option(help="The most runs to propose.")] = 10,
    param: options.Param = None,
    vary: Annotated[
        list[str] | None, Option(metavar="NAME=A,B", help="A parameter's values to choose among. Default: past ones.")
    ] = None,
    site: options.Sites = None,
    partition: options.Partition = None,
    nodes: options.NodeCounts = None,
    cpus_per_node: Annotated[
        int | None, Option(min=1, max=10**6, help="Default: as in past runs at the site, else all.")
    ] = None,
    time: Annotated[str | None, Option(help="Each run's time limit, in place of the prediction.")] = None,
    memory: options.OwnMemory = None,
    account: options.Accounts = None,
    script: Annotated[str, Option(help="The job script to name in the lines.")] = "job.sh",
    workflow: Annotated[
        Path | None, Option(metavar="FILE", help="Choose the runs likeliest to change this workflow's plan.")
    ] = None,
    minimise: Minimise = Aim.makespan,
    seed: Seed = 0,
    risk: Risk = DEFAULT_RISK,
    _threads: Threads = None,
    store: StoreOption = None,
    form: FormatOption = Format.table,
) -> None:
    """Propose the runs that would teach an application's model most for their cost, as lines to submit."""
    result = opened(store).explore(
        application, budget=budget, runs=runs, params=pairs(param, "--param"), vary=options.value_lists(vary),
        sites=options.listed(site), partition=partition, nodes=nodes,
        cpus_per_node=cpus_per_node, time=time, memory=memory, accounts=pairs(account, "--account"), script=script,
        workflow=workflow, minimise=minimise.value, seed=seed, risk=risk,
    )  # fmt: skip
    show(result, form, _explore_view)


def _explore_view(table: Table) -> None:
    def line(row: Row) -> Row:
        settings = {name.removeprefix("param.") + " ": row[name] for name in row if name.startswith("param.")}
        return settings | _allocation(row) | {
            "core-hours": _hours(row["predicted_core_hours"]),
            "GPU-hours": _hours(row["predicted_gpu_hours"]),
            "at most": _hours(row["most_core_hours"]),
            "doubt removed": f"{row['doubt_removed']:.1%}",
        }  # fmt: skip

    print_table(reshaped(table, line))
    _print_unsure(table)
    for site in dict.fromkeys(row["site"] for row in table):
        print(harmless("\n".join([f"\n# at {site}", *(row["submit_command"] for row in table if row["site"] == site)])))
