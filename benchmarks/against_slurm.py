"""Verdicts and lines for made-up sites and jobs, against a real controller.

tests/system/slurm/cluster.sh .venv/bin/python benchmarks/against_slurm.py [PAIRS] [FIRST_SEED]

For SLURM 24.11, put `tests/system/slurm/debian.sh 24.11` before that, and before `make install`.
"""

import importlib
import sys
from pathlib import Path

FOR_A_SITE = 25


def main(pairs: int = 1000, first_seed: int = 1000) -> None:
    sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "system" / "slurm"))
    seeds = range(first_seed, first_seed + pairs // FOR_A_SITE)
    counts, wrong = importlib.import_module("comparison").compare(seeds, FOR_A_SITE)
    print(*wrong, *(f"{name}: {count}" for name, count in sorted(counts.items())), sep="\n")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
