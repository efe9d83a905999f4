"""Starts the `haps-kg` command."""

import gc
import sys


def main() -> None:
    gc.set_threshold(200_000)  # imports make many objects and no garbage
    for stream in (sys.stdout, sys.stderr):  # a login node's locale is often plain C
        stream.reconfigure(encoding="utf-8", errors="replace")  # type: ignore[union-attr]
    from haps_kg.cli.app import run

    try:
        run()
    finally:
        gc.freeze()  # or Python would look through them all once more on its way out
