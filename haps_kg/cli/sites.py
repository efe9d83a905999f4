"""Commands about sites and their limits."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from haps_kg.cli import views
from haps_kg.cli.console import Format, show, tell
from haps_kg.cli.graph import RdfFormat, RdfFormatOption
from haps_kg.cli.options import Cpus, FormatOption, Gpus, Nodes, Partition, Qos, Server, StoreOption, opened

Name = Annotated[str, Argument(metavar="SITE", help="The site's name.")]


def fit(
    script: Annotated[Path | None, Argument(help="A job script, read as sbatch would. Options override it.")] = None,
    memory: Annotated[str | None, Option("--memory", "--mem", help="Memory on each node, such as 400G.")] = None,
    time: Annotated[str | None, Option(help="Wall time, such as 69h or 2-12:00:00.")] = None,
    nodes: Nodes = None,
    cpus: Cpus = None,
    gpus: Gpus = None,
    disk: Annotated[str | None, Option(help="Scratch space, such as 600G.")] = None,
    site: Annotated[list[str] | None, Option(help="Only this site. Repeatable.")] = None,
    partition: Partition = None,
    qos: Qos = None,
    server: Server = None,
    store: StoreOption = None,
    form: FormatOption = Format.table,
) -> None:
    """Say where a job fits, why not elsewhere, and the nearest change that would. Exits 1 if nothing fits."""
    result = opened(store, server).fit(
        script, memory=memory, time=time, nodes=nodes, cpus=cpus, gpus=gpus, disk=disk, site=site, partition=partition,
        qos=qos,
    )  # fmt: skip
    show(result, form, views.fit)
    raise Exit(1 if all(row["verdict"] == "no" for row in result) else 0)


def listing(store: StoreOption = None, form: FormatOption = Format.table) -> None:
    """List the sites."""
    show(opened(store).sites(), form, views.sites)


def facts(name: Name, store: StoreOption = None, form: RdfFormatOption = RdfFormat.table) -> None:
    """Show a site's facts with their sources; as Turtle, to edit and import again."""
    if form is RdfFormat.turtle:
        print(opened(store).site_turtle(name), end="")
    else:
        show(opened(store).site(name), Format(form), views.site_facts)


def importing(
    files: Annotated[
        list[str] | None,
        Argument(metavar="FILE...", help="Turtle, or saved scontrol and sacctmgr output. With none, SLURM is asked."),
    ] = None,
    site: Annotated[str | None, Option(help="The site's name. Default: SLURM's ClusterName.")] = None,
    store: StoreOption = None,
    form: FormatOption = Format.table,
) -> None:
    """Describe a site, in place of any earlier or bundled description of it."""
    show(opened(store).import_site(*(files or ()), site=site), form, views.sites)


def remove(name: Name, store: StoreOption = None) -> None:
    """Drop an imported description. The site's jobs stay."""
    opened(store).remove_site(name)
    tell(f"The imported description of {name} is gone.")
