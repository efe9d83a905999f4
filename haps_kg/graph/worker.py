"""Runs one untrusted query in a process of its own, since a query cannot be cancelled from Python."""

import io
import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyoxigraph as ox

from haps_kg.errors import HapsError
from haps_kg.graph.sparql import vet
from haps_kg.graph.store import Store

MOST_RESULT_BYTES = 256 * 2**20
_SOLUTIONS = {
    "application/sparql-results+json": ox.QueryResultsFormat.JSON,
    "application/json": ox.QueryResultsFormat.JSON,
    "application/sparql-results+xml": ox.QueryResultsFormat.XML,
    "text/csv": ox.QueryResultsFormat.CSV,
    "text/tab-separated-values": ox.QueryResultsFormat.TSV,
}
_TRIPLES = {
    "text/turtle": ox.RdfFormat.TURTLE,
    "application/n-triples": ox.RdfFormat.N_TRIPLES,
    "application/rdf+xml": ox.RdfFormat.RDF_XML,
}


@dataclass(frozen=True)
class Reply:
    status: int  # as in HTTP
    media_type: str
    body: bytes


def _refusal(status: int, message: str) -> Reply:
    return Reply(status, "text/plain", f"{message}\n".encode())


def ask(root: Path, query: str, accepted: list[str], seconds: float) -> Reply:
    """The answer in the first of the accepted media types that suits it."""
    request = json.dumps([str(root), query, accepted]).encode()
    try:
        done = subprocess.run(
            [sys.executable, "-P", "-m", __name__], input=request, capture_output=True, timeout=seconds
        )
    except subprocess.TimeoutExpired:
        return _refusal(503, f"The query was stopped after {seconds:g} s. Narrow it, or run it with `haps-kg query`.")
    if done.returncode:
        return _refusal(503, "The query was stopped: it needed too much memory. Narrow or simplify it.")
    head, _, body = done.stdout.partition(b"\n")
    status, media_type = head.decode().split()
    return Reply(int(status), media_type, body)


class _Capped(io.BytesIO):
    def write(self, data: Any) -> int:
        if self.tell() > MOST_RESULT_BYTES:
            raise HapsError(f"The result is over {MOST_RESULT_BYTES >> 20} MiB. Add a LIMIT, or use `haps-kg query`.")
        return super().write(data)


def _answer(root: str, query: str, accepted: list[str]) -> Reply:
    vet(query)
    with Store(Path(root)).read() as snapshot:
        found: Any = snapshot.graph.run(query)
        offered: dict[str, Any] = dict(_TRIPLES if isinstance(found, ox.QueryTriples) else _SOLUTIONS)
        for wanted in accepted:
            for media_type, syntax in offered.items():
                if wanted in (media_type, "*/*", media_type.split("/")[0] + "/*"):
                    found.serialize(out := _Capped(), syntax)
                    return Reply(200, media_type, out.getvalue())
        return _refusal(406, f"This result can be given as: {', '.join(offered)}. Accept one of them.")


if __name__ == "__main__":
    try:
        reply = _answer(*json.load(sys.stdin))
    except (HapsError, OSError, RuntimeError) as error:
        reply = _refusal(400, str(error))
    sys.stdout.buffer.write(f"{reply.status} {reply.media_type}\n".encode() + reply.body)
