"""The costs of one real history, and whole commands against importing CatBoost: speed.py DUMP

The dump has sacct's fields with | between them. Its last thousand lines are ingested after training, in five parts.
"""

import csv
import statistics
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from measuring import Cost, haps_kg, python
from service import running
from xopen import xopen

from haps_kg import KnowledgeGraph

ROUNDS, ADDED, BATCH = 5, 200, 50_000
ASKED = ("user", "name", "partition", "nodes", "cpus", "time_limit_s", "memory_limit_bytes")


def against_catboost(what: str, cost: Callable[[], Cost]) -> None:
    pairs = [(cost().seconds, python("-c", "import catboost").seconds) for _ in range(ROUNDS)]
    own, catboost = (statistics.median(column) for column in zip(*pairs, strict=True))
    print(f"{what}: {own:.2f} s; import catboost {catboost:.2f} s; ratio {own / catboost:.2f}", flush=True)


def batch(store: Path, file: Path) -> None:
    jobs = KnowledgeGraph(store).query(
        """SELECT * { ?job haps:user ?user ; haps:timeLimit ?time_limit_s ;
           haps:submitted ?at OPTIONAL { ?job haps:cpus ?given } OPTIONAL { ?job haps:requestedCpus ?asked }
           BIND (COALESCE(?asked, ?given) AS ?cpus)
           OPTIONAL { ?job haps:jobName ?name } OPTIONAL { ?job haps:partition/haps:name ?partition }
           OPTIONAL { ?job haps:nodes ?nodes } OPTIONAL { ?job haps:memoryLimit ?memory_limit_bytes } }"""
        f"ORDER BY DESC(?at) LIMIT {BATCH}"
    )
    rows = [tuple(job[name] for name in ASKED) for job in jobs]
    with file.open("w") as out:
        csv.writer(out).writerows([ASKED, *rows])
    seconds = haps_kg(store, "predict", "--batch", file, "--format", "csv").seconds
    print(f"a batch of its last {len(rows):,} jobs, {len(set(rows)):,} distinct: {len(rows) / seconds:,.0f} a second")


def main(dump: str, scratch: Path) -> None:
    store, script = scratch / "store", scratch / "job.sh"
    with xopen(dump) as text:
        header, *lines = text

    def ingest(some: list[str]) -> Cost:
        (scratch / "part").write_text("".join([header, *some]))
        return haps_kg(store, "ingest", scratch / "part", "--site", "lab", "--timezone", "UTC")

    first, train = ingest(lines[: -ROUNDS * ADDED]), haps_kg(store, "train")
    print(f"ingest {first.seconds:.0f} s, {first.peak_bytes / 1e9:.2f} GB; train {train.seconds:.0f} s")
    [job] = KnowledgeGraph(store).jobs(state="COMPLETED", last=1)
    question = ["predict", "--user", job["user"] or "", "--cpus", str(job["cpus"] or 1), "--time", "8:00:00"]
    parts = (lines[at:][:ADDED] for at in range(-ROUNDS * ADDED, 0, ADDED))
    against_catboost("the first predict after an ingest", lambda: ingest(next(parts)) and haps_kg(store, *question))
    against_catboost("a later one", lambda: haps_kg(store, *question))
    against_catboost("track", lambda: haps_kg(scratch / "own", "track", "--job", "1", "--application", "solver"))
    script.write_text("#!/bin/sh\n#SBATCH --time=8:00:00 --mem=8G\n")
    serve = [sys.executable, "-m", "haps_kg", "--store", str(store), "serve", "--open", "--port"]
    with running(lambda port: [*serve, str(port)]) as port:
        submit = ["submit", "--dry-run", "--site", "lab", "--server", f"http://127.0.0.1:{port}", str(script)]
        against_catboost("submit --server", lambda: haps_kg(scratch / "own", *submit))
    batch(store, scratch / "batch.csv")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(sys.argv[1], Path(folder))
