"""How a job is submitted, in the form that accounting will record: its command and its working folder."""

import os
from collections.abc import Sequence
from pathlib import Path

from haps_kg.slurm.secrets import masked

ANY_ARGUMENTS = "..."  # ends a line whose script may be given any arguments


def line(words: Sequence[str]) -> str:
    """sbatch joins its words with blanks, and keeps no quotes."""
    return masked(" ".join(["sbatch", *words]))


def leaves_arguments_open(submit_line: str | None) -> bool:
    return (submit_line or "").endswith(f" {ANY_ARGUMENTS}")


def folder(chdir: str | None) -> str | None:
    """Of a job submitted from here. sbatch puts the current folder before a relative one, and tidies nothing."""
    if chdir and os.path.isabs(chdir):  # noqa: PTH117 (Path would tidy it)
        return chdir
    try:
        return f"{Path.cwd()}/{chdir}" if chdir else str(Path.cwd())
    except OSError:  # it has been removed
        return None
