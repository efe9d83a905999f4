"""Options that several commands share."""

import os
from pathlib import Path
from typing import Annotated

from typer import Option

from haps_kg import threads
from haps_kg.api import KnowledgeGraph
from haps_kg.cli.console import BAR, Format
from haps_kg.errors import HapsError
from haps_kg.sources.parameter_file import Value, typed


def _use_threads(count: int | None) -> None:
    if count:
        os.environ[threads.VARIABLE] = str(count)
        threads.limit_pools()


Threads = Annotated[
    int | None,
    Option(
        "--threads",
        min=1,
        max=1024,
        callback=_use_threads,
        help=f"Cores to use. Default: {threads.VARIABLE}, else up to {threads.DEFAULT}.",
    ),
]
StoreOption = Annotated[
    str | None,
    Option(
        "--store",
        metavar="DIR|URL",
        help="The store, or its SPARQL server. Default: HAPS_KG_STORE, else your data folder.",
    ),
]
FormatOption = Annotated[Format, Option("--format", help="How to print the result.")]
Site = Annotated[str | None, Option(help="Only this site.")]
Partition = Annotated[str | None, Option(help="The partition.")]
Qos = Annotated[str | None, Option(help="The QoS.")]
Nodes = Annotated[int | None, Option(min=1, max=10**6, help="Nodes.")]
Cpus = Annotated[int | None, Option(min=1, max=10**9, help="CPUs over all nodes, as SLURM counts them.")]
Gpus = Annotated[str | None, Option(help="GPUs over all nodes: 2, or with their type, a100:2.")]
Risk = Annotated[float, Option(help="The share of jobs that the advised limit may kill.")]
Param = Annotated[list[str] | None, Option(metavar="NAME=VALUE", help="A parameter of the application. Repeatable.")]
ParamsFrom = Annotated[
    Path | None, Option(metavar="FILE", help="Read parameters from an INI, TOML, YAML or JSON file. --param wins.")
]
Input = Annotated[
    list[str] | None, Option("--input", metavar="PATH", help="An input file or folder, to be measured. Repeatable.")
]
InputSize = Annotated[str | None, Option(metavar="SIZE", help="The size of all the inputs, such as 25G.")]
Feature = Annotated[
    list[str] | None, Option(metavar="NAME=VALUE", help="A feature that the store's ontology declares. Repeatable.")
]
Version = Annotated[str | None, Option(help="The application's version. Default: that of the run submitted last.")]
Environment = Annotated[str | None, Option(help="The container or set of modules that the application runs in.")]
Sites = Annotated[list[str] | None, Option(help="Search this site. Repeatable. Default: those where it has run.")]
NodeCounts = Annotated[str | None, Option(help="Node counts, such as 1-8,12. Default: up to twice the most that ran.")]
OwnMemory = Annotated[str | None, Option("--memory", "--mem", help="Memory on each node, in place of the prediction.")]
Accounts = Annotated[list[str] | None, Option(metavar="SITE=NAME", help="Your account at a site. Repeatable.")]
Waiter = Annotated[str | None, Option(help="Whose queue waits to expect. Default: yours.")]
Server = Annotated[
    str | None,
    Option(
        metavar="URL",
        envvar="HAPS_KG_SERVER",
        help="Use this service, with the token in HAPS_KG_TOKEN. Default: HAPS_KG_SERVER, else none.",
    ),
]

# The --store given before the command's name, if any.
leading_store: list[str] = []


def pairs(words: list[str] | None, option: str) -> dict[str, str]:
    for word in words or ():
        if not all(part.strip() for part in word.partition("=")):
            raise HapsError(f'{option} is "{word}"; expected NAME=VALUE.')
    return {name.strip(): value for name, _, value in (word.partition("=") for word in words or ())}


def listed(words: list[str] | None) -> list[str]:
    """The values of an option that may be repeated, or given with commas."""
    return [name for given in words or () for name in given.split(",")]


def value_lists(words: list[str] | None) -> dict[str, list[Value]]:
    parts = (word.partition("=") for word in words or ())
    return {name: [typed(value) for value in values.split(",") if value] for name, _, values in parts}


def opened(store: str | Path | None, server: str | None = None) -> KnowledgeGraph:
    return KnowledgeGraph(store or next(iter(leading_store), None), server=server, _progress=BAR)
