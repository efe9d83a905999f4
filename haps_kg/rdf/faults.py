"""Why a query does not parse. The parser gives only the furthest place that it reached, which is often the end."""

import difflib
import re
from collections.abc import Iterator
from itertools import pairwise, takewhile

from haps_kg.rdf.syntax import AGGREGATES, Select, Token, partners, selects, tokens
from haps_kg.rdf.terms import PREFIXES

Fault = tuple[Token, str]
_WORDS = """A ABS ADJUST AS ASC ASK BASE BIND BNODE BOUND BY CEIL COALESCE CONCAT CONSTRUCT CONTAINS DATATYPE DAY DESC
DESCRIBE DISTINCT ENCODE_FOR_URI EXISTS FALSE FILTER FLOOR FROM GRAPH GROUP HAVING HOURS IF IN IRI ISBLANK ISIRI
ISLITERAL ISNUMERIC ISURI LANG LANGMATCHES LATERAL LCASE LIMIT MD5 MINUS MINUTES MONTH NAMED NOT NOW OFFSET OPTIONAL
ORDER PREFIX RAND REDUCED REGEX REPLACE ROUND SAMETERM SECONDS SELECT SEPARATOR SHA1 SHA256 SHA384 SHA512 STR STRAFTER
STRBEFORE STRDT STRENDS STRLANG STRLEN STRSTARTS STRUUID SUBSTR TIMEZONE TRUE TZ UCASE UNDEF UNION URI UUID VALUES
WHERE YEAR"""
KEYWORDS = sorted([*_WORDS.split(), *AGGREGATES])
_MODIFIERS = ("GROUP", "HAVING", "ORDER", "LIMIT", "OFFSET", "VALUES")
_OF_OTHER_LANGUAGES = {"==": "=", "AND": "&&", "OR": "||", "LIKE": "CONTAINS(…) or REGEX(…)", "NULL": "!BOUND(…)"}


def _of_words(found: list[Token]) -> Iterator[Fault]:
    declared = {*PREFIXES, "_", *(b.text.partition(":")[0] for a, b in pairwise(found) if a.word == "PREFIX")}
    for before, token in pairwise([Token("", 0, 0), *found]):
        prefix, colon, _ = token.text.partition(":")
        if token.text in ("'", '"'):
            yield token, "this quotation mark is never closed"
        elif before.word in ("LIMIT", "OFFSET") and not token.text.isdigit():
            yield token, f"{before.word} takes a whole number, such as 10"
        elif before.word in ("ORDER", "GROUP") and token.word != "BY":
            yield before, f"write {before.word} BY"
        elif before.word in ("FILTER", "HAVING", "BIND") and token.variable:
            yield token, f"what follows {before.word} needs brackets around it"
        elif token.word in _OF_OTHER_LANGUAGES:
            yield token, f"SPARQL has no {token.text}; write {_OF_OTHER_LANGUAGES[token.word]}"
        elif colon and re.fullmatch(r"[\w-]*", prefix) and prefix not in declared and before.text != "_":
            guess = "".join(f' Did you mean "{one}:"?' for one in difflib.get_close_matches(prefix, declared, 1))
            yield token, f'the prefix "{prefix}:" is not declared.{guess} Declare it as PREFIX {prefix}: <…>'
        elif re.fullmatch(r"[A-Z]\w*", token.word) and token.word not in KEYWORDS and before.text not in ("@", "-"):
            close = difflib.get_close_matches(token.word, KEYWORDS, 1, 0.75)
            hint = "a variable begins with ?, a term with haps:, and text stands in quotes"
            yield token, f'"{token.text}" is no word of SPARQL; {f"did you mean {close[0]}" if close else hint}'


def _outside_aggregates(head: list[Token]) -> Iterator[tuple[Token, bool]]:
    """Its variables, each with whether AS defines it."""
    closes, at = partners(head)[0], 0
    while at < len(head):
        if head[at].variable:
            yield head[at], at > 0 and head[at - 1].word == "AS"
        at = (closes.get(at + 1, at) if head[at].word in AGGREGATES else at) + 1


def _of_grouping(select: Select) -> Iterator[Fault]:
    words = [token.word for token in select.tail]
    keys = select.tail[words.index("GROUP") + 1 :] if "GROUP" in words else []
    keys = list(takewhile(lambda token: token.word not in _MODIFIERS, keys))
    if not keys and not any(token.word in AGGREGATES for token in (*select.head, *select.tail)):
        return
    known = {token.variable for token in keys}
    for token, is_defined in _outside_aggregates(select.head):
        if not is_defined and token.variable not in known:
            name = token.text
            yield token, f"{name} is not in GROUP BY. Add it there, or select an aggregate such as SAMPLE({name})"
        known.add(token.variable)
    for token in (token for token in select.head[:2] if token.text == "*"):
        yield token, "SELECT * cannot go with GROUP BY. Name the variables"


def _of_select(select: Select) -> Iterator[Fault]:
    closes, at, shown = partners(select.head)[0], 0, set[str | None]()
    while at < len(select.head):
        token, last = select.head[at], select.head[closes.get(at, at) - (at in closes)]
        is_named = at not in closes or select.head[closes[at] - 2].word == "AS"
        if token.word in AGGREGATES or not is_named:
            yield token, "what is computed needs brackets and a name, as in (COUNT(*) AS ?jobs)"
        elif token.text == ",":
            yield token, "spaces, not commas, go between the variables of SELECT"
        elif last.variable and (last.variable in shown or (at in closes and last.variable in select.variables)):
            yield last, f"{last.text} is already in use. Give this one another name"
        shown.add(last.variable)
        at = closes.get(at, at) + 1
    yield from _of_grouping(select)
    for token in (token for token in select.body if token.word in AGGREGATES):
        yield token, f"{token.word} cannot stand in a pattern. Filter on it with HAVING, after GROUP BY"
    modifiers = [token for token in select.tail if token.word in _MODIFIERS[:4]]
    for first, second in pairwise(modifiers):
        if _MODIFIERS.index(first.word) > _MODIFIERS.index(second.word):
            yield second, "the order is GROUP BY, HAVING, ORDER BY, LIMIT"
    seen = set[str | None]()
    for before, token in pairwise(select.body):
        seen.add(before.variable)
        if before.word == "AS" and token.variable in seen:
            yield token, f"{token.text} is already in use. Give this one another name"


def _of_dots(query: str, found: list[Token], reached: int) -> Iterator[Fault]:
    """A line of a pattern that runs into the next, where the parser stopped."""
    for before, token in reversed(list(pairwise(token for token in found if token.start <= reached))[-5:]):
        is_term = before.variable or re.match(r"""[<"'\d]|.*:""", before.text)
        if is_term and "\n" in query[before.end : token.start] and (token.variable or ":" in token.text):
            yield before, f"a {'dot' if token.variable else 'semicolon'} is missing after this"


def _of_triples(found: list[Token], reached: int) -> Iterator[Fault]:
    """Too few terms, or too many, in the pattern where the parser stopped."""
    for at in reversed([at for at, token in enumerate(found) if token.start <= reached][-6:]):
        terms = list(takewhile(lambda token: token.variable or ":" in token.text or token.text == "a", found[at + 1 :]))
        is_closed = any(token.text in ("}", ".") for token in found[at + 1 + len(terms) :][:1])
        if found[at].text == ";" and len(terms) >= 3 and terms[0].variable and not terms[1].variable:
            yield found[at], "a new subject follows, so write a dot in place of this semicolon"
        elif is_closed and terms and len(terms) == {"{": 2, ".": 2, ";": 1}.get(found[at].text):
            yield terms[-1], "a value or a variable is missing after this"


def _faults(query: str, reached: int) -> Iterator[Fault]:
    found = tokens(query)
    yield from _of_words(found)
    if lone := partners(found)[1]:
        yield lone, f"this {lone.text} {'is never closed' if lone.text in '({[' else 'closes nothing'}"
    for select in selects(query):
        yield from _of_select(select)
    yield from _of_triples(found, reached)
    yield from _of_dots(query, found, reached)


def explained(query: str, error: Exception) -> str:
    if not (place := re.match(r"error at (\d+):(\d+)", str(error))):
        return str(error)
    reached = sum(len(line) + 1 for line in query.split("\n")[: int(place[1]) - 1]) + int(place[2]) - 1
    token, cause = next(_faults(query, reached), (Token("", reached, reached), "something just before here is amiss"))
    start = query.rfind("\n", 0, token.start) + 1
    near = query[max(token.start - 30, start) : token.end + 15].partition("\n")[0].strip()
    line = query.count("\n", 0, token.start) + 1
    return (
        f'line {line}, column {token.start - start + 1}, near "{near}": {cause}{"?" if "; did you" in cause else "."}'
    )
