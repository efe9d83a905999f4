"""Time and memory from a dump to a report, once, for many simulated jobs: largest.py [JOBS [FOLDER]]

Five million take an hour, and up to 60 GB of disk.
"""

import sys
import tempfile
from pathlib import Path

from centre import ADDED, QUESTION, dump
from measuring import disk_bytes, haps_kg


def main(count: int, store: Path) -> None:
    steps: list[tuple[str, tuple[str | Path, ...]]] = [
        (f"ingest of {count:,} jobs", ("ingest", dump(count), "--timezone", "UTC")),
        ("train", ("train",)),
        ("predict", QUESTION),
        (f"adding {ADDED:,}", ("ingest", dump(ADDED, count), "--timezone", "UTC")),
        ("predict", QUESTION),
        ("a month's report", ("report", "--month", "2025-02")),
    ]
    for what, words in steps:
        cost = haps_kg(store, *words)
        print(f"{what}: {cost.seconds:.1f} s, {cost.peak_bytes / 1e9:.2f} GB", flush=True)
    print(f"disk: {disk_bytes(store) / 1e9:.1f} GB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(int(sys.argv[1]) if sys.argv[1:] else 5_000_000, Path([*sys.argv[2:], folder][0]) / "largest")
