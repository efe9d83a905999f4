"""Cells that would turn a numeric parameter into labels, such as #DIV/0!, inf or "about 900"."""

import json
import re
from collections import Counter
from collections.abc import Iterable

import pandas as pd
import pyarrow as pa

from haps_kg.records import parquet
from haps_kg.records.batch import fault, nothing
from haps_kg.store.snapshot import Snapshot

# As Excel, LibreOffice and Google Sheets show a formula that failed, or a number too wide for its column.
_ERROR = re.compile(r"#[^\W\d_][\w/ ]*[!?]|#ERROR|Err:\d+|#{3,}")
_NOT_FINITE = re.compile(r"[+-]?(inf|infinity|nan|∞)", re.IGNORECASE)
_NUMERAL = re.compile(r"\d+(\.\d+)?")  # kept as text on purpose, as the code 007 is
_QUOTED_NUMBER = r'"-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?([eE][+-]?[0-9]{1,2})?"'
_FEWEST_RUNS_OF_A_CHOICE = 3  # with the same word, such as "auto"
_FEWEST_NUMBERS_OF_A_SCALE = 3  # distinct ones; 16 and 32 are as likely to be choices as "mixed" is
_EXPECTED = (
    "expected a number, as in the application's other runs. Correct it or leave it empty; "
    "if the column holds labels, begin each with a letter"
)


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def are_mostly_numbers(values: Iterable[object]) -> bool:
    kinds = Counter(map(_is_number, values))
    return kinds[True] > kinds[False]


def bad_texts(values: list[object], earlier: list[object]) -> set[str]:
    """Among one parameter's values, given those of the application's earlier runs."""
    counts = Counter(value for value in (*values, *earlier) if isinstance(value, str))
    errors = set(filter(_ERROR.fullmatch, counts))
    others = [value for value in (*values, *earlier) if value not in errors]
    if not (are_mostly_numbers(others) or are_mostly_numbers(earlier)):
        return errors
    is_scale = len(set(filter(_is_number, others))) >= _FEWEST_NUMBERS_OF_A_SCALE

    def is_bad(text: str) -> bool:
        if _NUMERAL.fullmatch(text):
            return False
        if _NOT_FINITE.fullmatch(text) or re.search(r"\d", text):
            return True
        return is_scale and counts[text] < _FEWEST_RUNS_OF_A_CHOICE

    return errors | set(filter(is_bad, counts))


def _values(cells: "pd.Series[str]") -> list[object]:
    """A record holds a parameter as JSON."""
    return list(json.loads(f"[{','.join(cells.dropna().tolist())}]"))


def restore_numbers(frame: pd.DataFrame) -> None:
    """One bad cell makes pandas save its whole column as text, in Parquet or JSON. The others are numbers still."""
    for name in (name for name in frame.columns if name.startswith("param.")):
        is_quoted = frame[name].str.fullmatch(_QUOTED_NUMBER)
        if not is_quoted.any():
            continue
        unquoted = frame[name].str.strip('"').str.replace(r"\.0+$", "", regex=True)
        cells = frame[name].mask(is_quoted, unquoted)
        if bad_texts(_values(cells), earlier=[]):
            frame[name] = cells


def _stored(snapshot: Snapshot, columns: list[str]) -> pd.DataFrame:
    """One row for each execution."""
    schema = pa.schema(dict.fromkeys(("execution", "application", *columns), pa.large_string()))
    known = {parameter.column for parameter in snapshot.manifest.parameters}
    tables = [] if known.isdisjoint(columns) else [table for _, table in parquet.columns(snapshot, schema)]
    records: pd.DataFrame = pa.concat_tables([schema.empty_table(), *tables]).to_pandas()
    return records.groupby("execution").last()


def reasons(snapshot: Snapshot, frame: pd.DataFrame) -> "pd.Series[str]":
    """Why not, for the rows that have such a cell."""
    parameters = [name for name in frame.columns if name.startswith("param.")]
    with_text = [name for name in parameters if frame[name].str.startswith('"').any()]
    found = nothing(frame.index, is_text=True)
    if not with_text:
        return found
    stored = _stored(snapshot, with_text)
    for application, rows in frame[with_text].groupby(frame.application.fillna("")):
        # Rows that name no application are to join jobs that may have one.
        earlier = stored[stored.application == application] if application else stored
        for column in with_text:
            bad = bad_texts(_values(rows[column]), _values(earlier[column]))
            label = column.removeprefix("param.")
            by_cell = {json.dumps(text, ensure_ascii=False): fault(label, text, _EXPECTED) for text in bad}
            found = found.fillna(rows[column].map(by_cell).astype("str"))
    return found
