"""Timing a command in a process of its own."""

import compileall
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

# As pip does when it installs, so that no command is timed compiling.
compileall.compile_dir(Path(__file__).parents[1] / "haps_kg", quiet=1)


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak_bytes: int


def python(*words: str | Path, succeeding: tuple[int, ...] = (0,)) -> Cost:
    began = time.perf_counter()
    with subprocess.Popen([sys.executable, *words], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        complaint = process.stderr.read().decode() if process.stderr else ""
        _, status, usage = os.wait4(process.pid, 0)
    if os.waitstatus_to_exitcode(status) not in succeeding:
        sys.exit(f"{' '.join(map(str, words))} failed: {complaint}")
    return Cost(time.perf_counter() - began, usage.ru_maxrss * 1024)


def haps_kg(store: Path | str, *words: str | Path, succeeding: tuple[int, ...] = (0,)) -> Cost:
    return python("-m", "haps_kg", "--store", store, *words, succeeding=succeeding)


def disk_bytes(folder: Path) -> int:
    """A file with several hard links counts once."""
    return sum({facts.st_ino: facts.st_blocks * 512 for facts in map(Path.stat, folder.rglob("*"))}.values())
