"""What a record said before other ingests' records changed it. With that, an ingest can be undone.

Beside a column, `as_read.X` has the first value, for the records whose value was changed.
"""

import math
from collections.abc import Iterable
from typing import Any

import pandas as pd

from haps_kg.records.batch import AS_READ


def _blank(values: "pd.Series[Any]") -> str | float:
    """Stands for a value that the record did not have."""
    return "" if values.dtype == "str" else -math.inf


def note(frame: pd.DataFrame, column: str, before: "pd.Series[Any]") -> None:
    """After a change to that column. The first value that was noted stays."""
    changed = frame[column].notna() & frame[column].ne(before)
    if changed.any():
        first = before.fillna(_blank(before)).where(changed)
        frame[AS_READ + column] = frame[AS_READ + column].fillna(first) if AS_READ + column in frame else first


def changed(frame: pd.DataFrame, values: "dict[str, pd.Series[Any]]") -> pd.DataFrame:
    """A copy with those columns, and a note of what they were."""
    copy = frame.assign(**values)
    for column in values:
        note(copy, column, frame[column])
    return copy


def restored(frame: pd.DataFrame, columns: Iterable[str]) -> pd.DataFrame:
    frame = frame.copy()
    for column in (column for column in columns if AS_READ + column in frame):
        first = frame.pop(AS_READ + column)
        frame[column] = first.fillna(frame[column]).mask(first.eq(_blank(first)))
    return frame
