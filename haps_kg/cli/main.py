"""The `haps-kg` command. Exit 0 is success, 1 is the answer no, and 2 is a wrong call or unreadable input."""

import errno
import gc
import os
import sys
from collections.abc import Callable
from typing import Annotated, Any

import typer

from haps_kg import threads
from haps_kg.cli import (
    benchmarking,
    capped,
    demo,
    graph,
    loop,
    options,
    planning,
    recommending,
    records,
    service,
    sites,
    sizing,
    upkeep,
    usage,
    workloads,
)
from haps_kg.cli.console import BAR, tell
from haps_kg.errors import HapsError, NoAnswer

Function = Callable[..., None]
_KINDS = {"submit": loop.WrapsSbatch, "track": loop.NeverFailsAJob}


def _group(**settings: Any) -> typer.Typer:
    return typer.Typer(
        cls=usage.Group,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"max_content_width": 120},
        **settings,
    )


def _nested(purpose: str | Function, commands: dict[str, Function]) -> typer.Typer:
    """`purpose` is its help, or what it does when no command follows."""
    if isinstance(purpose, str):
        group = _group(no_args_is_help=True, help=purpose)
    else:
        group = _group(invoke_without_command=True, callback=purpose)
    for name, command in commands.items():
        group.command(name, cls=usage.Command)(command)
    return group


_PANELS: dict[str, tuple[Function, ...]] = {
    "Size a job": (demo.demo, sizing.predict, recommending.recommend, sites.fit),
    "Plan many jobs": (planning.plan, planning.explore),
    "Bring in jobs": (records.ingest, records.jobs, records.forget),
    "Work with a live SLURM": (loop.submit, loop.track, loop.collect, loop.tighten),
    "Learn from them": (sizing.train, sizing.backtest),
    "Watch for changes": (benchmarking.regressions,),
    "Use the graph": (graph.query, graph.export, graph.validate),
    "Share it": (service.serve,),
    "Keep it safe": (upkeep.backup, upkeep.restore, upkeep.repair),
}
_NESTED = {
    ("Size a job", "sites"): _nested(
        "List, show and import site descriptions.",
        {"list": sites.listing, "show": sites.facts, "import": sites.importing, "remove": sites.remove},
    ),
    ("Learn from them", "models"): _nested(
        sizing.models, {"export": sizing.export_models, "import": sizing.import_models}
    ),
    ("Learn from them", "workloads"): _nested(
        "Characterise jobs from their Roofline telemetry.",
        {"train": workloads.train, "list": workloads.listing, "regimes": workloads.regimes},
    ),
    ("Watch for changes", "bench"): _nested(
        "Run benchmarks, and see how mature each is.", {"run": benchmarking.run, "status": benchmarking.status}
    ),
    ("Share it", "tokens"): _nested(
        "Create, list and revoke tokens for the service.",
        {"create": service.create_token, "list": service.list_tokens, "revoke": service.revoke_token},
    ),
}

app = _group(no_args_is_help=True)
for panel, commands in _PANELS.items():
    for command in commands:
        app.command(rich_help_panel=panel, cls=_KINDS.get(command.__name__, usage.Command))(command)
for (panel, name), group in _NESTED.items():
    app.add_typer(group, name=name, rich_help_panel=panel)


def _version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"haps-kg {version('haps-kg')}")
        raise typer.Exit


@app.callback()
def _start(
    context: typer.Context,
    store: options.StoreOption = None,
    _threads: options.Threads = None,
    _: Annotated[bool, typer.Option("--version", callback=_version, is_eager=True, help="Print the version.")] = False,
) -> None:
    """What to ask SLURM for, and where a job can run, from the evidence of past jobs.

    --store and --threads may stand before any command's name. For a command's own options: haps-kg COMMAND --help
    """
    capped.watch(context.invoked_subcommand)
    options.leading_store[:] = [store] if store else []
    try:
        threads.limit_pools()
    except HapsError as error:  # no reason for `submit` or `track` to fail
        tell(f"{error} It is ignored.")
        del os.environ[threads.VARIABLE]
        threads.limit_pools()


def main() -> None:
    gc.set_threshold(200_000)  # imports make many objects and no garbage
    for stream in (sys.stdout, sys.stderr):  # a login node's locale is often plain C
        stream.reconfigure(encoding="utf-8", errors="replace")  # type: ignore[union-attr]
    try:
        app(prog_name="haps-kg")
    except HapsError as error:
        tell(str(error))
        sys.exit(1 if isinstance(error, NoAnswer) else 2)
    except MemoryError:
        tell(capped.message())
        sys.exit(2)
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        said = f"{place}{error.strerror or error}. Check the path, its permissions and the free space, and try again."
        tell(capped.message() if error.errno == errno.ENOMEM else said)
        sys.exit(2)
    finally:
        BAR.stop()
        gc.freeze()  # or Python would look through them all once more on its way out
