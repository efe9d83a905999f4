"""A table of executions as N-Triples, a column at a time."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from haps_kg import hosts
from haps_kg.graph.terms import BASE, HAPS, TYPE, XSD, mint, segment
from haps_kg.graph.vocabulary import OPEN_PREFIXES, Indicator, Parameter

MOST_LINKED_NODES = 16
_ARROW = {"boolean": pa.bool_(), "integer": pa.int64(), "double": pa.float64()}


def by_value(cells: "pd.Series[Any]", convert: Callable[[Any], str | None]) -> "pd.Series[str]":
    """Convert each distinct value once."""
    codes, values = pd.factorize(cells)
    return pd.Series(pd.array([*map(convert, values.tolist()), None], dtype="str").take(codes), cells.index)


def segments(cells: "pd.Series[str]") -> "pd.Series[str]":
    """Names as steps of an IRI's path."""
    odd = cells.notna() & ~cells.str.fullmatch(r"[A-Za-z0-9_-][A-Za-z0-9_.-]*")
    return cells.mask(odd, by_value(cells[odd], segment)) if odd.any() else cells


def _filled(frame: pd.DataFrame, template: str) -> "pd.Series[str]":
    iris = pd.Series(BASE, frame.index, dtype="str")
    for position, part in enumerate(re.split(r"[{}]", template)):
        iris = iris + (segments(frame[part]).fillna("-") if position % 2 else part)
    return iris


def targets(frame: pd.DataFrame, link: Indicator) -> "pd.Series[str]":
    """The IRIs that a link points to."""
    return _filled(frame, link.template or "").where(frame[link.column].notna())


def instants(seconds: "pd.Series[float]") -> "pd.Series[str]":
    known = seconds.dropna()
    text = np.datetime_as_string(known.to_numpy().astype("int64").astype("datetime64[s]"), timezone="UTC")
    return pd.Series(text, known.index, dtype="str").reindex(seconds.index)


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)  # JSON's escapes are all N-Triples'


def _literals(cells: "pd.Series[Any]", datatype: str) -> "pd.Series[str]":
    if datatype == "string":
        return by_value(cells, _quoted)
    if datatype == "dateTime":
        text = instants(cells)
    elif datatype == "integer" and not ((cells % 1 == 0) & (cells.abs() < 2**63)).all():  # only in a refused record
        text = by_value(cells, lambda number: str(int(number) if number % 1 == 0 else number))
    else:
        values = pa.array(cells).cast(
            {"boolean": pa.bool_(), "integer": pa.int64()}.get(datatype, pa.float64()), safe=False
        )
        text = pd.Series(pd.array(values.cast(pa.large_string()), dtype="str"), cells.index)
    return '"' + text + f'"^^<{XSD}{datatype}>'


def _open_literal(encoded: str) -> str:
    value = json.loads(encoded)
    datatype = {bool: "boolean", int: "integer", float: "double"}.get(type(value))
    return f'"{encoded}"^^<{XSD}{datatype}>' if datatype else _quoted(value)


def _lines(subjects: "pd.Series[str]", predicate: "pd.Series[str] | str", objects: "pd.Series[str] | str") -> bytes:
    if subjects.empty:
        return b""
    lines = pa.array("<" + subjects + "> <" + predicate + "> " + objects + " .\n")
    lines = lines.combine_chunks() if isinstance(lines, pa.ChunkedArray) else lines
    whole = pa.LargeListArray.from_arrays([0, len(lines)], lines.cast(pa.large_binary()))
    return bytes(pc.binary_join(whole, pa.scalar(b"", pa.large_binary()))[0].as_py())


def _links(frame: pd.DataFrame, link: Indicator) -> Iterator[bytes]:
    """The links, and enough about each thing linked to for it to be found by name."""
    iris = targets(frame, link)
    yield _lines(frame.execution, link.iri, "<" + iris + ">")
    things, iris = frame[~iris.duplicated()], iris.drop_duplicates()
    yield _lines(iris, TYPE, f"<{link.target_class}>")
    yield _lines(iris, HAPS + "name", _literals(things[link.column], "string"))
    if link.scoped_by and link.template:
        yield _lines(iris, link.scoped_by, "<" + _filled(things, link.template.rsplit("/", 2)[0]) + ">")


def _nodes(frame: pd.DataFrame) -> Iterator[bytes]:
    placed = frame.loc[frame.node_list.notna() & frame.site.notna(), ["execution", "site", "node_list"]]
    names = {text: hosts.few(text, MOST_LINKED_NODES) for text in placed.node_list.unique().tolist()}
    runs = placed.assign(node=placed.node_list.astype(object).map(names)).explode("node", ignore_index=True)
    runs = runs.dropna(subset="node").astype({"node": "str"})
    node = Indicator(
        "node",
        HAPS + "ranOn",
        "",
        "string",
        None,
        False,
        False,
        "site/{site}/node/{node}",
        HAPS + "Node",
        HAPS + "ofSite",
    )
    yield from _links(runs, node)


def to_ntriples(
    frame: pd.DataFrame, indicators: Mapping[str, Indicator], classes: Mapping[str, "pd.Series[bool]"]
) -> bytes:
    """`frame` has every indicator's column, `execution` (the IRI), and optionally `ingest` (its number)."""
    parts = [_lines(frame.execution, TYPE, f"<{HAPS}Execution>"), *_nodes(frame)]
    parts += [_lines(frame.execution[members], TYPE, f"<{name}>") for name, members in classes.items()]
    if "ingest" in frame:
        ingests = by_value(frame.ingest, lambda number: f"<{mint('ingest', str(int(number)))}>")
        parts.append(_lines(frame.execution, HAPS + "ingest", ingests))
    for column in frame.columns:
        known = frame[column].notna()
        if not known.any():
            continue
        if column.startswith(OPEN_PREFIXES):
            owners = frame.application[known].fillna("")
            predicates = owners.map({owner: Parameter(owner, column).iri for owner in owners.unique()}).astype("str")
            parts.append(_lines(frame.execution[known], predicates, by_value(frame[column][known], _open_literal)))
        elif (indicator := indicators.get(column)) and indicator.template:
            parts += _links(frame.loc[known, ["execution", *re.findall(r"\{(.*?)\}", indicator.template)]], indicator)
        elif indicator:
            parts.append(
                _lines(frame.execution[known], indicator.iri, _literals(frame[column][known], indicator.datatype))
            )
    return b"".join(parts)
