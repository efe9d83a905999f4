"""The research questions: the files in queries/research, each run by its name."""

import os
import re
from pathlib import Path

from haps_kg import resources
from haps_kg.errors import HapsError, unknown
from haps_kg.rdf.definitions import SUMMARIES
from haps_kg.rdf.sparql import MOST_QUERY_CHARACTERS, vet
from haps_kg.results import Table
from haps_kg.sources.opening import open_source
from haps_kg.store.snapshot import Snapshot


def _files(extensions: Path) -> dict[str, Path]:
    return {path.stem: path for path in resources.files("queries/research/*.rq", extensions)}


def listing(extensions: Path) -> Table:
    rows = [
        {"name": name, "question": path.read_text("utf-8-sig", "replace").partition("\n")[0].removeprefix("# ")}
        for name, path in sorted(_files(extensions).items())
    ]
    return Table(["name", "question"], rows)


def text_of(query: str | Path, snapshot: Snapshot) -> str:
    """A query given as its text, its file, `-` for standard input, or a question's name."""
    named, given = _files(snapshot.root / "extensions"), str(query)
    if given not in named and not (isinstance(query, Path) or given == "-" or os.path.exists(given)):  # noqa: PTH110
        if re.fullmatch(r"[\w./~-]+", given):
            raise HapsError(f"{unknown('file or question', given, named)} `haps-kg query --list` names the questions.")
        return given
    with open_source(named.get(given, given)) as source:
        text = source.whole(10 * MOST_QUERY_CHARACTERS)
    if given not in named or snapshot.manifest.digests.get(SUMMARIES) != snapshot.definitions.digests[SUMMARIES]:
        return text
    vet(text)
    return snapshot.definitions.over_summaries(given) or text
