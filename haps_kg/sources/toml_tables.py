"""TOML files that people write, whose keys and types are known."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from haps_kg.errors import HapsError, unknown
from haps_kg.sources.opening import open_source

MOST_CHARACTERS = 1_000_000
_WORDS = {str: "text in quotes", int: "a whole number above 0", dict: "a table", list: "a list"}


def checked(table: Any, kinds: Mapping[str, type], place: str, needed: tuple[str, ...] = ()) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise HapsError(f"{place} is not a table. Write it as one, with {', '.join(kinds)}.")
    for key, value in table.items():
        if key not in kinds:
            raise HapsError(f"{place}: {unknown('key', key, kinds)}")
        if type(value) is not kinds[key] or (type(value) is int and not 0 < value < 10**7) or "\0" in str(value):
            raise HapsError(f"{place}: {key} is {value!r}; expected {_WORDS[kinds[key]]}.")
    if missing := [key for key in needed if not table.get(key)]:
        raise HapsError(f"{place} lacks {missing[0]}. Add it.")
    return table


def read(path: Path, kinds: Mapping[str, type], needed: tuple[str, ...]) -> tuple[dict[str, Any], str]:
    """Its top table, and the name to give it in messages."""
    with open_source(path) as source:
        text, place = source.whole(MOST_CHARACTERS), source.name
    try:
        return checked(tomllib.loads(text), kinds, place, needed), place
    except (ValueError, RecursionError) as error:
        raise HapsError(f"{place} is not valid TOML: {error}. Text needs quotes, 'single' around a \\.") from None
