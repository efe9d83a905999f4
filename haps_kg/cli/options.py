"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

from haps_kg.api import KnowledgeGraph
from haps_kg.cli.console import BAR, Format

StoreOption = Annotated[
    Path | None, Option("--store", metavar="DIR", help="The store. Default: HAPS_KG_STORE, else your data folder.")
]
FormatOption = Annotated[Format, Option("--format", help="How to print the result.")]
Site = Annotated[str | None, Option(help="Only this site.")]
Partition = Annotated[str | None, Option(help="The partition.")]
Qos = Annotated[str | None, Option(help="The QoS.")]
Nodes = Annotated[int | None, Option(min=1, max=10**6, help="Nodes.")]
Cpus = Annotated[int | None, Option(min=1, max=10**9, help="CPUs over all nodes, as SLURM counts them.")]
Gpus = Annotated[str | None, Option(help="GPUs over all nodes: 2, or with their type, a100:2.")]
Risk = Annotated[float, Option(help="The share of jobs that the advised limit may kill.")]

# The --store given before the command's name, if any.
leading_store: list[Path] = []


def opened(store: Path | None) -> KnowledgeGraph:
    return KnowledgeGraph(store or next(iter(leading_store), None), _progress=BAR)
