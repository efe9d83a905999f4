"""A user's rules that derive application, version and parameters from what SLURM recorded."""

import re
import tomllib
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from haps_kg.errors import HapsError
from haps_kg.ingest.batch import DOUBT, convert, nothing
from haps_kg.ingest.numbers import Numbers
from haps_kg.ingest.tables import open_value

_MATCHED = {
    "name": "name",
    "comment": "job_comment",
    "submit_line": "submit_line",
    "work_dir": "work_dir",
    "user": "user",
    "account": "account",
}
_SET = ("application", "version", "campaign", "runtime_environment")


@dataclass(frozen=True)
class Rule:
    patterns: dict[str, re.Pattern[str]]  # by column; all must match
    values: dict[str, str]  # by the name that a group would have


def load(path: Path) -> list[Rule]:
    try:
        entries = tomllib.loads(path.read_text("utf-8-sig", "replace")).get("rule")
    except OSError as error:
        raise HapsError(f"{path} cannot be read: {error.strerror}. Check the path.") from None
    except tomllib.TOMLDecodeError as error:
        raise HapsError(f"{path} is not valid TOML: {error}. Put patterns in 'single quotes'.") from None
    if not entries or not isinstance(entries, list):
        raise HapsError(f"{path} has no rules. Start each with a line [[rule]].")
    return [_rule(entry, f"{path}, rule {number}") for number, entry in enumerate(entries, 1)]


def _rule(entry: Any, place: str) -> Rule:
    if not isinstance(entry, dict) or not isinstance(entry.get("param", {}), dict):
        raise HapsError(f"{place}: a rule is a table, and its `param` is one too.")
    if odd := sorted(set(entry) - {*_MATCHED, *_SET, "param"}):
        raise HapsError(
            f'{place}: "{odd[0]}" is not known. Match on {", ".join(_MATCHED)}; set {", ".join(_SET)} or param.'
        )
    try:
        patterns = {column: re.compile(str(entry[key])) for key, column in _MATCHED.items() if key in entry}
    except re.error as error:
        raise HapsError(f"{place}: {error.pattern!r} is not a regular expression ({error}). Correct it.") from None
    if not patterns:
        raise HapsError(f"{place} matches nothing. Give a pattern for one of: {', '.join(_MATCHED)}.")
    values = entry.get("param", {}) | {key: entry[key] for key in _SET if key in entry}
    return Rule(patterns, {key: str(value) for key, value in values.items()})


def apply(rules: list[Rule], frame: pd.DataFrame) -> int:
    """Fill in what the records lack; the first rule to give a value wins. Returns how many records matched."""
    matched = pd.Series(False, frame.index)
    for rule in rules:
        hits, groups = pd.Series(True, frame.index), {}
        for column, pattern in rule.patterns.items():
            found = {
                text: match for text in frame[column].dropna().unique().tolist() if (match := pattern.search(text))
            }
            hits &= frame[column].isin(list(found))
            for name in pattern.groupindex:
                groups[name] = frame[column].map({text: match[name] for text, match in found.items()}).astype("str")
        matched |= hits
        for name, cells in {
            **{k: pd.Series(v, frame.index, dtype="str") for k, v in rule.values.items()},
            **groups,
        }.items():
            column = name if name in _SET else f"param.{name}"
            read = str if name in _SET else partial(open_value, Numbers("a rule", "."), False)
            known = frame.get(column, nothing(frame.index, True))
            values = convert(cells[hits & known.isna()].fillna(""), read, True, name).values.dropna()
            frame[column] = known.fillna(values)
            frame.loc[values.index, DOUBT + column] = 1.0  # what a user declares for one job beats a rule
    return int(matched.sum())
