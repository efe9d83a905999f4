"""The whole path, on the bundled example."""

import shlex
import tempfile
from typing import Annotated

from typer import Option

from haps_kg import resources
from haps_kg.cli import recommending, records, sizing, views
from haps_kg.cli.console import Format, print_table, show
from haps_kg.cli.options import leading_store, opened
from haps_kg.results import Table

_EXAMPLE = resources.BUNDLED / "examples" / "ddf"


def _step(title: str, *command: str) -> None:
    print(f"\n== {title}\n$ haps-kg {shlex.join(command)}", flush=True)


def demo(
    store: Annotated[
        str | None, Option(metavar="DIR|URL", help="Keep the store here. Default: a temporary folder.")
    ] = None,
) -> None:
    """Go from a sacct dump to a prediction and a feasibility answer, on simulated DDF Pipeline runs."""
    store = store or next(iter(leading_store), None)
    with tempfile.TemporaryDirectory(prefix="haps-kg-demo-") as scratch:
        _tour(store or scratch)
    print("\nAll of these jobs were simulated. For your own: haps-kg ingest --from-sacct --since 90d && haps-kg train")


def _tour(store: str) -> None:
    graph = opened(store)
    print(
        "The jobs below are SIMULATED from DDF Pipeline's published figures. "
        "They show how the tool works, not how well."
    )
    _step(
        "Read a sacct dump",
        "ingest",
        "simulated.sacct",
        "--site",
        "adastra",
        "--timezone",
        "UTC",
        "--rules",
        "rules.toml",
        "--simulated",
    )
    records.ingest(
        [str(_EXAMPLE / "simulated.sacct")],
        "adastra",
        "UTC",
        rules=_EXAMPLE / "rules.toml",
        simulated=True,
        store=store,
    )
    _step("See what the simulated jobs used", "jobs", "--last", "5")
    records.jobs(last=5, store=store)
    _step("Add a table of runs at three sites", "ingest", "simulated-runs.csv")
    records.ingest([str(_EXAMPLE / "simulated-runs.csv")], store=store)
    _step("Learn from them; these figures, of simulated jobs, say nothing of real ones", "train")
    sizing.train(store=store)
    _step("Size the next job", "predict", "job.sh", "--site", "adastra", "--user", "astro1")
    sizing.predict(_EXAMPLE / "job.sh", "adastra", user="astro1", store=store)
    request = ["--application", "ddf-pipeline", "--params-from", "wide.cfg", "--param", "subbands=24"]
    _step("Choose a site and an allocation", "recommend", *request)
    recommending.recommend("ddf-pipeline", ["subbands=24"], _EXAMPLE / "wide.cfg", store=store)
    _step(
        "Where does a full run fit on one node? (the first rows)",
        "fit",
        "--memory",
        "400G",
        "--time",
        "69h",
        "--nodes",
        "1",
    )
    places = graph.fit(memory="400G", time="69h", nodes=1)
    show(Table(places.columns, places.rows[:6]), Format.table, views.fit)
    _step("Ask the graph", "query", "how-do-applications-scale")
    print_table(graph.query("how-do-applications-scale"))
