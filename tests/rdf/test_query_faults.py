"""A query that is wrong is told the place, the cause and the way out."""

import re
from contextlib import suppress

import pytest
from helpers import ROOT
from hypothesis import given, settings
from hypothesis import strategies as st

from haps_kg import HapsError
from haps_kg.rdf.scope import Scope
from haps_kg.rdf.sparql import vet

QUESTIONS = [path.read_text() for path in sorted(ROOT.glob("queries/research/*.rq"))]


@pytest.mark.parametrize(
    ("query", "place", "words"),
    [
        ("SELECT ?a\n ?b (COUNT(*) AS ?n) { ?a ?p ?b }\nGROUP BY ?a", "line 2, column 2", "?b is not in GROUP BY"),
        ("SELECT * { { SELECT ?a (?b + 1 AS ?c) { ?a ?p ?b } GROUP BY ?a } }", "column 25", "?b is not in GROUP BY"),
        ("SELECT ?a (SUM(?b) AS ?n) { ?a ?p ?b }", "column 8", "?a is not in GROUP BY"),
        ("SELECT * { ?a ?p ?b } GROUP BY ?a", "column 8", "Name the variables"),
        ("SELECT ?a COUNT(?b) { ?a ?p ?b }", "column 11", "(COUNT(*) AS ?jobs)"),
        ("SELECT * { ?a ?p ?b FILTER ?b > 5 }", "column 28", "FILTER needs brackets"),
        ("SELECT * { ?a haps:runtime }", "column 15", "a value or a variable is missing"),
        ("SELECT * { ?a ?p ?b } ORDER ?b", "column 23", "ORDER BY"),
        ("SELECT * { ?a ?p ?b } LIMIT ten", "column 29", "a whole number"),
        ("SELECT * {\n ?a haps:user ?u ;\n ?a haps:state ?s\n}", "line 2, column 18", "a dot in place of"),
        ("SELECT ?a, ?b { ?a ?p ?b }", "column 10", "not commas"),
        ("SELECT (1 AS ?a) { ?a ?p ?b }", "column 14", "already in use"),
        ("SELECT * { ?a ?p ?b BIND (1 AS ?a) }", "column 32", "already in use"),
        ("SELECT * {\n ?a ?p ?b\n ?c ?d ?e }", "line 2, column 8", "a dot is missing"),
        ("SELECT * {\n ?a ?p ?b\n haps:user ?e }", "line 2, column 8", "a semicolon is missing"),
        ('SELECT * { ?a ?p "x }', "column 18", "never closed"),
        ("SELECT * { OPTIONAL { ?a ?p ?b }", "column 10", "this { is never closed"),
        ("SELECT * { ?a hap:user ?b }", "column 15", 'Did you mean "haps:"'),
        ("SELCT * { ?a ?p ?b }", "column 1", "did you mean SELECT?"),
        ("SELECT * { ?a haps:user ann }", "column 25", "text stands in quotes"),
        ("SELECT * { ?a ?p ?b FILTER (?b == 1) }", "column 32", "write ="),
        ("SELECT ?a { ?a ?p ?b FILTER (SUM(?b) > 1) }", "column 30", "HAVING"),
        ("SELECT * { ?a ?p ?b } LIMIT 5 ORDER BY ?a", "column 31", "the order is"),
        ("SELECT * {\n ?s ?p + }", "line 2", "amiss"),
    ],
)
def test_the_place_and_the_cause(query, place, words):
    with pytest.raises(HapsError, match=f"{place}.*{re.escape(words)}"):
        vet(query)


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("DELETE WHERE { ?s ?p ?o }", "read-only"),
        ("who-uses-gpu", 'Did you mean "who-uses-gpus"'),
        ("ASK " + "{" * 5000 + "}" * 5000, "nests brackets"),
    ],
    ids=lambda value: value[:20],
)
def test_what_is_refused(kg, query, message):
    with pytest.raises(HapsError, match=message):
        kg.query(query)


@pytest.mark.parametrize(
    ("pattern", "words"),
    [
        ("haps:runTime ?x", "Did you mean haps:runtime?"),
        ("haps:time_limit_s ?x", "haps:timeLimit?"),
        ('haps:site "lab"', "haps:site/haps:name"),
    ],
)
def test_a_query_that_can_match_nothing_is_told_why(kg, pattern, words):
    assert words in kg.query(f"SELECT * {{ ?job {pattern} }}").notes[0]


@settings(max_examples=300)
@given(st.sampled_from(QUESTIONS), st.integers(0, 700), st.integers(0, 12), st.sampled_from([*"(){}?\"',*", "", " AS ", "SELECT "]))  # fmt: skip
def test_a_damaged_query_is_run_or_explained(text, at, length, splinter):
    with suppress(HapsError):
        vet(damaged := text[:at] + splinter + text[at + length :])
        Scope({"user": ["ann"]}, 0, 1).applied_to(damaged)
