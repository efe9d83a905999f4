"""/sparql, by the SPARQL 1.1 Protocol, and the paths of the graph's own IRIs."""

import re
from urllib.parse import parse_qs, quote

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import JSONResponse, RedirectResponse

from haps_kg.rdf.sparql import bind
from haps_kg.rdf.terms import BASE, HAPS, Iri
from haps_kg.records.exchange import export
from haps_kg.service.context import Service
from haps_kg.service.negotiation import accepted, wants_page
from haps_kg.service.workers import Reply

_DESCRIPTION = """PREFIX sd: <http://www.w3.org/ns/sparql-service-description#> PREFIX f: <http://www.w3.org/ns/formats/>
CONSTRUCT { [] a sd:Service ; sd:endpoint ?endpoint ; sd:supportedLanguage sd:SPARQL11Query ;
    sd:defaultDataset [ a sd:Dataset ; sd:defaultGraph [ a sd:Graph ] ] ;
    sd:resultFormat f:SPARQL_Results_JSON, f:SPARQL_Results_XML, f:SPARQL_Results_CSV, f:SPARQL_Results_TSV, f:Turtle,
        f:N-Triples, f:RDF_XML, f:JSON-LD }
WHERE { VALUES (?endpoint) { } }"""
_ABOUT = "CONSTRUCT { ?thing ?p ?o } WHERE { VALUES (?thing) { } ?thing ?p ?o }"
_EXISTS = "ASK { VALUES (?thing) { } ?thing ?p ?o }"


def _response(reply: Reply) -> Response:
    if reply.status != 200:
        raise HTTPException(reply.status, reply.body.decode())
    return Response(reply.body, media_type=reply.media_type, headers={"Vary": "Accept"})


async def _fields(request: Request) -> dict[str, list[str]]:
    kind = request.headers.get("content-type", "").lower().partition(";")[0].strip()
    try:
        fields = parse_qs(request.url.query, errors="strict")
        body = (await request.body()).decode("utf-8-sig") if request.method == "POST" else ""
        if kind == "application/x-www-form-urlencoded":
            for name, values in parse_qs(body, errors="strict").items():
                fields.setdefault(name, []).extend(values)
    except UnicodeError:
        raise HTTPException(400, "The query is not UTF-8. Send it so.") from None
    if "update" in fields or kind == "application/sparql-update":
        raise HTTPException(403, "This endpoint is read-only. Add jobs with /api/v1/ingest or `haps-kg ingest`.")
    if kind == "application/sparql-query":
        fields.setdefault("query", []).append(body)
    elif request.method == "POST" and kind != "application/x-www-form-urlencoded":
        raise HTTPException(415, "Send application/sparql-query, or a form with the field query.")
    return fields


def routes(service: Service) -> APIRouter:
    router = APIRouter(include_in_schema=False)

    @router.api_route("/sparql", methods=["GET", "HEAD", "POST"])
    async def sparql(request: Request) -> Response:
        if request.method != "POST" and not request.url.query and wants_page(request):
            return RedirectResponse("query", 303)
        service.access.require(request, "query")
        fields = await _fields(request)
        if request.method != "POST" and not fields:
            endpoint = Iri(quote(str(request.url), safe=":/[]"))
            return _response(await service.workers.ask(bind(_DESCRIPTION, [{"endpoint": endpoint}]), accepted(request)))
        if len(queries := fields.get("query", [])) != 1:
            raise HTTPException(400, "Give one query: curl URL --data-urlencode 'query=SELECT ...'")
        # The store has only its default graph, so a dataset of named graphs is an empty one.
        graphs = fields.get("default-graph-uri", []) + fields.get("named-graph-uri", [])
        return _response(await service.workers.ask(queries[0], accepted(request), graphs))

    @router.get("/haps-kg/{name:path}")
    async def thing(request: Request, name: str) -> Response:
        """A term by its name, and anything else by the rest of its IRI."""
        path = quote(request.scope["raw_path"].partition(b"/haps-kg/")[2], safe="/%")
        path = re.sub(r"%(?![0-9A-Fa-f]{2})", "%25", path)
        is_term = "/" not in name
        if is_term and wants_page(request):
            return RedirectResponse(f"../haps-kg#{path}", 303)
        service.access.require(request, "predict" if is_term else "query")
        named = [{"thing": Iri((HAPS if is_term else BASE) + path)}]
        if not await service.look(lambda snapshot: snapshot.graph.select(_EXISTS, named)[0]["answer"]):
            raise HTTPException(404, f"The graph holds nothing named {named[0]['thing']}.")
        wants_triples = accepted(request)[:1] in (["text/turtle"], ["application/n-triples"], ["application/rdf+xml"])
        if name.startswith("execution/") and not wants_triples:
            return JSONResponse(await service.look(lambda snapshot: export.jopins_of(snapshot, named[0]["thing"])))
        reply = await service.workers.ask(bind(_ABOUT, named), accepted(request))
        return Response(reply.body, media_type="text/plain") if wants_page(request) else _response(reply)

    return router
