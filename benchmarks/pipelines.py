"""`ingest` and `tune` of a raw trace, and of ten times its tasks, against importing CatBoost: pipelines.py TRACE"""

import statistics
import sys
import tempfile
from pathlib import Path

import pandas as pd
from measuring import haps_kg, python


def cost(trace: pd.DataFrame, copies: int, folder: Path) -> float:
    folder.mkdir()
    each = (
        trace.assign(native_id=trace.native_id + f"-{copy}", hash=trace.hash + f"{copy}", name=trace.name + f"{copy}")
        for copy in range(copies)
    )
    pd.concat(each).to_csv(folder / "trace.txt", sep="\t", index=False)
    ingest = haps_kg(folder / "store", "ingest", folder / "trace.txt", "--site", "lab")
    return ingest.seconds + haps_kg(folder / "store", "tune").seconds


def main(path: str, scratch: Path) -> None:
    trace = pd.read_csv(path, sep="\t", dtype=str, keep_default_na=False)
    rounds = [
        (python("-c", "import catboost").seconds, *(cost(trace, n, scratch / f"{n}-{round}") for n in (1, 10)))
        for round in range(3)
    ]
    catboost, once, tenfold = (statistics.median(column) for column in zip(*rounds, strict=True))
    print(f"{len(trace):,} tasks: {once:.1f} s, {once / catboost:.1f} times import catboost")
    print(f"ten times the tasks: {tenfold:.1f} s, {tenfold / once:.1f} times as long")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(sys.argv[1], Path(folder))
