"""Commands that run benchmarks and look for lasting changes."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from haps_kg.cli.console import Format, paragraph, print_table, reshaped, show
from haps_kg.cli.options import FormatOption, StoreOption, opened
from haps_kg.results import Table

Application = Annotated[str | None, Option(help="Only this application.")]


def run(
    files: Annotated[list[Path], Argument(metavar="FILE...", help="Benchmarks, as TOML.")],
    slurm: Annotated[bool, Option("--slurm", help="Submit each run as a job, and wait for them.")] = False,
    site: Annotated[
        str | None, Option(help="Where this is. Default: HAPS_KG_SITE, else the cluster, or local.")
    ] = None,
    store: StoreOption = None,
    form: FormatOption = Format.table,
) -> None:
    """Build and run benchmarks, and store every run. Exits 1 if one failed or hung; the rest still run."""
    result = opened(store).run_benchmarks(*files, slurm=slurm, site=site)
    show(result, form, lambda table: print_table(reshaped(table, lambda row: row)))
    raise Exit(int(any(row["state"] != "COMPLETED" for row in result)))


def status(application: Application = None, store: StoreOption = None, form: FormatOption = Format.table) -> None:
    """Show each application's maturity level, and what it lacks for the next."""
    show(opened(store).maturity(application=application), form)


def _view(table: Table) -> None:
    for row in table:
        where = ", ".join(filter(None, (row["site"], row["like"])))
        what = f"{row['indicator']} {row['change']:+.1%} since {row['since']}"
        print(paragraph(f"{row['application']} ({where}): {what}; {row['status']}"))
        sizes = f"{row['before']:.4g} over {row['runs_before']} runs, then {row['after']:.4g} over {row['runs_after']}"
        lines = [
            f"{sizes}; confidence {row['confidence']:.2%}; id {row['id']}",
            row["what_changed"] or "nothing that was recorded changed there",
            row["remark"],
        ]
        for line in filter(None, lines):
            print(paragraph(line, "    "))


def regressions(
    application: Application = None,
    every: Annotated[bool, Option("--all", help="Those that have recovered or were acknowledged too.")] = False,
    acknowledge: Annotated[
        str | None, Option(metavar="ID", help="Accept this change, so that it stops being listed.")
    ] = None,
    store: StoreOption = None,
    form: FormatOption = Format.table,
) -> None:
    """Find lasting changes for the worse among like runs, and say what changed. Exits 1 if it lists any."""
    result = opened(store).regressions(application=application, all=every, acknowledge=acknowledge)
    show(result, form, _view)
    raise Exit(int(bool(result.rows)))
