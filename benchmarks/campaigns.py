"""Training on one campaign, and a recommendation over 10,000 candidates once loaded: campaigns.py RUN_TABLE"""

import statistics
import sys
import tempfile
import time
from pathlib import Path

from measuring import haps_kg, python

from haps_kg import KnowledgeGraph

EXAMPLE = Path(__file__).parent.parent / "examples" / "ddf" / "simulated-runs.csv"


def main(table: str, scratch: Path) -> None:
    haps_kg(scratch / "real", "ingest", table)
    train, catboost = haps_kg(scratch / "real", "train").seconds, python("-c", "import catboost").seconds
    models = len(KnowledgeGraph(scratch / "real").models())
    print(f"train {train:.1f} s for {models} models, {train / catboost:.1f} times `import catboost` ({catboost:.2f} s)")
    graph, times = KnowledgeGraph(scratch / "example"), []
    graph.ingest(EXAMPLE)
    graph.train()
    for _ in range(6):
        began = time.perf_counter()
        result = graph.recommend("ddf-pipeline", params={"imsize": 10000, "subbands": 12}, nodes="1-2000")
        times.append(time.perf_counter() - began)
    seconds = statistics.median(times[1:])
    print(f"recommend {seconds:.2f} s, {seconds / catboost:.1f} times the import. {result.notes[0]}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(sys.argv[1], Path(folder))
