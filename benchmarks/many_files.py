"""An ingest of many files of one row, against one file with the same rows: many_files.py [FILES]"""

import resource
import statistics
import sys
import tempfile
from pathlib import Path

import measuring

KINDS = {
    "sacct": ("JobID|User|State|Submit|Elapsed", "{0}|ann|COMPLETED|2026-01-01T00:00:00|00:01:00"),
    "run tables with ids": ("job_id,application,size,runtime_s", "{0},solver,{0}00,6{0}"),
    "run tables with no ids": ("application,size,runtime_s", "solver,{0}00,6{0}"),
}
REPEATS = 3


def cpu_seconds(files: list[Path]) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime
    with tempfile.TemporaryDirectory() as folder:
        measuring.haps_kg(Path(folder) / "store", "ingest", *files, "--site", "lab")
    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime - before


def main(count: int, scratch: Path) -> None:
    for kind, (header, pattern) in KINDS.items():
        rows = [pattern.format(number) for number in range(1, count + 1)]
        whole = scratch / "whole.txt"
        whole.write_text("\n".join([header, *rows, ""]))
        parts = [scratch / f"{number}.txt" for number in range(count)]
        for path, row in zip(parts, rows, strict=True):
            path.write_text(f"{header}\n{row}\n")
        many = statistics.median(cpu_seconds(parts) for _ in range(REPEATS))
        one = statistics.median(cpu_seconds([whole]) for _ in range(REPEATS))
        print(f"{kind}: {many:.2f} CPU seconds against {one:.2f}; ratio {many / one:.2f}", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(int(sys.argv[1]) if sys.argv[1:] else 30, Path(folder))
