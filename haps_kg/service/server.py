"""A read-only SPARQL endpoint on loopback."""

import asyncio
import ipaddress
import socket
from collections.abc import Callable
from urllib.parse import parse_qs, urlsplit

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse, PlainTextResponse

from haps_kg.api import KnowledgeGraph
from haps_kg.errors import HapsError
from haps_kg.graph import worker
from haps_kg.graph.store import Store

MOST_BODY_BYTES = 1_000_000
MOST_QUERIES_AT_ONCE = 4
QUERY_SECONDS = 60.0


def _is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


def _accepted(header: str) -> list[str]:
    """Media types, most wanted first."""
    ranked = []
    for entry in header.lower().replace(" ", "").split(","):
        media_type, _, weight = entry.partition(";q=")
        try:
            ranked.append((float(weight or 1), media_type.partition(";")[0] or "*/*"))
        except ValueError:
            continue
    return [media_type for weight, media_type in sorted(ranked, key=lambda pair: -pair[0]) if weight > 0]


async def _query_of(request: Request) -> str | Response:
    body = b""
    async for piece in request.stream():
        if len(body := body + piece) > MOST_BODY_BYTES:
            return PlainTextResponse(f"The request is over {MOST_BODY_BYTES:,} bytes. Shorten the query.\n", 413)
    kind, text = (
        request.headers.get("content-type", "").partition(";")[0].strip().lower(),
        body.decode(errors="replace"),
    )
    fields = parse_qs(request.url.query) | (parse_qs(text) if kind == "application/x-www-form-urlencoded" else {})
    if "update" in fields or kind == "application/sparql-update":
        return PlainTextResponse("This endpoint is read-only. Add jobs with `haps-kg ingest`.\n", 403)
    queries = [text] if kind == "application/sparql-query" else fields.get("query", [])
    if len(queries) != 1:
        return PlainTextResponse("Give one query: curl URL --data-urlencode 'query=SELECT ...'\n", 400)
    return queries[0]


def create_app(graph: KnowledgeGraph, query_seconds: float = QUERY_SECONDS) -> FastAPI:
    # The generated documentation pages would load scripts from another host.
    app = FastAPI(title="haps-kg", docs_url=None, redoc_url=None, openapi_url=None)
    turn = asyncio.Semaphore(MOST_QUERIES_AT_ONCE)

    @app.get("/health")
    def health() -> Response:
        try:
            with Store(graph.path).read() as snapshot:
                return JSONResponse({"status": "ok", "ingests": len(snapshot.manifest.ingests)})
        except (HapsError, OSError) as error:
            return JSONResponse({"status": "failing", "detail": str(error)}, 503)

    @app.api_route("/sparql", methods=["GET", "POST"])
    async def sparql(request: Request) -> Response:
        # A web page can point its own name at 127.0.0.1, but cannot forge this header.
        if not _is_loopback(urlsplit("//" + request.headers.get("host", "").replace("@", "")).hostname):
            return PlainTextResponse("Address this server as localhost or 127.0.0.1.\n", 421)
        if isinstance(query := await _query_of(request), Response):
            return query
        async with turn:
            accepted = _accepted(request.headers.get("accept", "*/*"))
            reply = await run_in_threadpool(worker.ask, graph.path, query, accepted, query_seconds)
        return Response(reply.body, reply.status, {"X-Content-Type-Options": "nosniff"}, reply.media_type)

    return app


def serve(graph: KnowledgeGraph, host: str, port: int, tell: Callable[[str], None]) -> None:
    if not _is_loopback(host):
        raise HapsError(f'--host is "{host}", but the service has no access control. Use 127.0.0.1, and an SSH tunnel.')
    graph.sites()  # refuses a store that cannot be read, and brings its graph up to date
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise HapsError(
            f"Port {port} of {host} cannot be used ({error.strerror}). Choose another with --port."
        ) from None
    tell(f"Serving {graph.path} at http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}/sparql")
    uvicorn.Server(uvicorn.Config(create_app(graph), log_level="warning")).run([listener])
