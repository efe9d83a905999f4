"""The command that lists jobs. A table for people has other defaults than JSON and CSV."""

from typing import Annotated

from typer import Option

from haps_kg.api import KnowledgeGraph
from haps_kg.cli import options
from haps_kg.cli.console import Format, show
from haps_kg.cli.mirror import Call, mirrors
from haps_kg.cli.views import past_jobs


@mirrors(KnowledgeGraph.jobs)
def jobs(
    call: Call,
    arrays: Annotated[
        bool | None,
        Option("--arrays/--tasks", help="A row an array, or a row a task. Default: arrays in a table, else tasks."),
    ] = None,
    form: options.Form = Format.table,
) -> None:
    """A table has the newest 50, unless --last is given."""
    for_people = form is Format.table
    arrays = for_people and "job" not in call.arguments if arrays is None else arrays
    show(call(arrays=arrays, last=call.arguments.get("last", 50 if for_people else None)), form, past_jobs.jobs)
