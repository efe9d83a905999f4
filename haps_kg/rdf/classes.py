"""The ontology's defined classes, such as haps:GPUJob, evaluated over a table of executions."""

import operator
from functools import reduce
from typing import Any

import pandas as pd

from haps_kg.errors import HapsError
from haps_kg.rdf.definitions import Definitions
from haps_kg.rdf.shapes import BOUNDS
from haps_kg.rdf.terms import HAPS, OWL, TYPE, XSD, plain, short
from haps_kg.rdf.triples import targets
from haps_kg.rdf.vocabulary import Indicator


def classify(frame: pd.DataFrame, definitions: Definitions) -> dict[str, "pd.Series[bool]"]:
    """For each defined class, which rows are its members."""
    graph, members = definitions.graph, {}
    for node in graph.subjects(OWL + "equivalentClass"):
        try:
            members[node.value] = _members(frame, definitions, node)
        except (KeyError, ValueError, TypeError, AttributeError, RecursionError):
            raise HapsError(
                f"The definition of {short(node.value)} cannot be evaluated. Build it from owl:intersectionOf, "
                "owl:unionOf, owl:hasValue and owl:someValuesFrom over indicators, as in ontology/job-classes.ttl."
            ) from None
    return members


def _members(frame: pd.DataFrame, definitions: Definitions, node: Any) -> "pd.Series[bool]":
    graph = definitions.graph
    if node.value == HAPS + "Execution":
        return pd.Series(True, frame.index)
    if (meaning := graph.one(node, OWL + "equivalentClass")) is not None:
        return _members(frame, definitions, meaning)
    for name, combine in (("intersectionOf", operator.and_), ("unionOf", operator.or_)):
        if parts := graph.members(graph.one(node, OWL + name)):
            return reduce(combine, (_members(frame, definitions, part) for part in parts))
    by_iri = {indicator.iri: indicator for indicator in definitions.indicators.values()}
    return _restricted(frame, definitions, by_iri[graph.one(node, OWL + "onProperty").value], node)


def _restricted(frame: pd.DataFrame, definitions: Definitions, indicator: Indicator, node: Any) -> "pd.Series[bool]":
    graph = definitions.graph
    cells = targets(frame, indicator) if indicator.template else frame[indicator.column]
    if (value := graph.one(node, OWL + "hasValue")) is not None:
        return cells.isin([plain(value)] if indicator.is_text else [float(plain(value) or 0)])
    allowed = graph.one(node, OWL + "someValuesFrom")
    if allowed.value in (indicator.target_class, XSD + indicator.datatype):
        return cells.notna()
    if indicator.template:
        return cells.isin([member.value for member in graph.subjects(TYPE, allowed.value)])
    facets = [
        quad for facet in graph.members(graph.one(allowed, OWL + "withRestrictions")) for quad in graph.about(facet)
    ]
    tests = (BOUNDS[quad.predicate.value.removeprefix(XSD)](cells, float(plain(quad.object) or 0)) for quad in facets)
    passed: pd.Series[bool] = reduce(operator.and_, tests)
    return passed
