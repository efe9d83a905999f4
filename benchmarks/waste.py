"""A month's report and the pages, on a simulated centre: waste.py [JOBS [STORE]]

A STORE that exists is taken to hold those jobs, trained. A million take 10 GB of disk, and 15 minutes to make.
"""

import re
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

import centre
from measuring import haps_kg, python

PAGES = {
    "a month's jobs": "jobs?month=2025-0{n}",
    "a month's families": "jobs?month=2025-0{n}&view=families",
    "one user's jobs": "jobs?user=user{n}",
    "all the jobs": "jobs?page={n}",
    "sizing a job": "?user=user{n}&name=align1&cpus=4&time=8h&memory=8G",
    "the models": "models",
}


def reports(store: Path, catboost: float) -> None:
    for path in store.glob("cache/*/ledger-*"):
        path.unlink()
    for which in ("the first time", "again"):
        cost = haps_kg(store, "report", "--month", "2025-02")
        print(
            f"report, {which}: {cost.seconds:.1f} s, {cost.seconds / catboost:.1f} times the import, {cost.peak_bytes / 1e9:.2f} GB"
        )


def pages(store: Path, catboost: float) -> None:
    words = [sys.executable, "-m", "haps_kg", "--store", str(store), "serve", "--open", "--port", "0"]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as server:
        try:
            found = re.search(r"http://127\S+", server.stderr.readline() if server.stderr else "")
            for name, path in PAGES.items() if found else ():
                times = []
                for number in range(1, 8):
                    began = time.perf_counter()
                    opener.open(f"{found and found[0]}{path.format(n=number)}").read()
                    times.append(time.perf_counter() - began)
                usual = statistics.median(times)
                print(
                    f"{name}: {usual:.2f} s, {usual / catboost:.1f} times the import; the slowest of 7, {max(times):.1f} s"
                )
        finally:
            server.terminate()


def main(count: int, store: Path) -> None:
    if not store.exists():
        centre.ingest(store, centre.dump(count))
        haps_kg(store, "train")
    catboost = statistics.median(python("-c", "import catboost").seconds for _ in range(5))
    print(f"import catboost: {catboost:.2f} s")
    reports(store, catboost)
    pages(store, catboost)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(int(sys.argv[1]) if sys.argv[1:] else 1_000_000, Path(sys.argv[2] if sys.argv[2:] else f"{folder}/store"))
