"""Weak supervision: rules vote on a job's application, and where they differ it gets no label."""

import re
import tomllib
from collections import Counter
from pathlib import Path

import pandas as pd

from haps_kg import resources
from haps_kg.errors import HapsError, unknown
from haps_kg.sources.opening import open_source

_KINDS = ("name", "executable", "script")
Rule = tuple[str, str, re.Pattern[str]]  # application, kind and pattern


def rules(extensions: Path, more: Path | None) -> list[Rule]:
    found = []
    for path in [*resources.files("mappings/labels.toml", extensions), *filter(None, [more])]:
        try:
            with open_source(path) as source:
                tables = tomllib.loads(source.whole(1_000_000))
            for application, table in tables.items():
                for kind, pattern in table.items():
                    if kind not in _KINDS:
                        raise HapsError(f"{path}, [{application}]: {unknown('key', kind, _KINDS)}")
                    found.append((application, kind, re.compile(pattern, re.IGNORECASE | re.MULTILINE)))
        except (tomllib.TOMLDecodeError, re.error, AttributeError, TypeError) as error:
            raise HapsError(f"{path} cannot be used ({error}). Write [application], then name = 'pattern'.") from None
    return found


def _votes(found: list[Rule], name: str, commands: str, submit_line: str) -> set[str]:
    programs = {word for line in commands.split("\n") if not line.startswith("module ") for word in line.split()}
    programs |= {word.rpartition("/")[2].removeprefix("--wrap=") for word in submit_line.split()}
    texts = {"name": name.replace("_", " ") + "\n" + name, "script": commands}
    return {
        application
        for application, kind, pattern in found
        if (any(map(pattern.fullmatch, programs)) if kind == "executable" else pattern.search(texts[kind]))
    }


def labelled(jobs: pd.DataFrame, found: list[Rule]) -> tuple["pd.Series[str]", str]:
    """Each job's declared application, else its rules' one guess; and how far that reaches, in words."""
    clues = list(jobs[["name", "job_commands", "submit_line"]].fillna("").itertuples(index=False, name=None))
    votes = {clue: _votes(found, *clue) for clue in set(clues)}
    guesses = pd.Series(
        [min(votes[clue]) if len(votes[clue]) == 1 else None for clue in clues], jobs.index, dtype="str"
    )
    counts = Counter(
        min(len(votes[clue]), 2) for clue, free in zip(clues, jobs.application.isna(), strict=True) if free
    )
    labels = jobs.application.fillna(guesses)
    return labels, (
        f"{labels.notna().mean():.0%} of {len(jobs):,} jobs with telemetry have a label: {jobs.application.count():,} "
        f"declared and {counts[1]:,} by rules. Rules disagreed on {counts[2]:,}, and none matched {counts[0]:,}."
    )
