"""The whole path, on the bundled example."""

import tempfile
from contextlib import chdir
from pathlib import Path
from typing import Annotated

from typer import Context, Option

from haps_kg import resources
from haps_kg.cli.options import leading_store

_STEPS = {
    "Read a sacct dump": "ingest simulated.sacct --site adastra --timezone UTC --rules rules.toml --simulated",
    "See what the simulated jobs used": "jobs --last 5",
    "Add a table of runs at three sites": "ingest simulated-runs.csv",
    "Learn from them; these figures, of simulated jobs, say nothing of real ones": "train",
    "Size the next job": "predict job.sh --site adastra --user astro1",
    "Choose an allocation": "recommend --application ddf-pipeline --params-from wide.cfg --param subbands=24",
    "Where does a full run fit on one node of Jean Zay?": "fit --memory 400G --time 69h --nodes 1 --site jean-zay",
    "Ask the graph": "query how-do-jobs-end",
}


def demo(
    context: Context,
    store: Annotated[
        str | None, Option(metavar="DIR|URL", help="Keep the store here. Default: a temporary folder.")
    ] = None,
) -> None:
    """Go from a sacct dump to a prediction and a feasibility answer, on simulated DDF Pipeline runs."""
    print("The jobs below are SIMULATED from DDF Pipeline's published figures.")
    print("They show how the tool works, not how well.")
    with tempfile.TemporaryDirectory(prefix="haps-kg-demo-") as scratch:
        where = store or next(iter(leading_store), scratch)
        where = where if "://" in where else str(Path(where).expanduser().absolute())
        with chdir(resources.BUNDLED / "examples" / "ddf"):
            for title, words in _STEPS.items():
                print(f"\n== {title}\n$ haps-kg {words}", flush=True)
                context.find_root().command.main(["--store", where, *words.split()], standalone_mode=False)
    print("\nAll of these jobs were simulated. For your own: haps-kg ingest --from-sacct && haps-kg train")
