"""The pages. They are rendered here, work without scripts but for the plots, and load nothing from elsewhere."""

import io
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from urllib.parse import parse_qsl

import jinja2
from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse

from haps_kg import quantities
from haps_kg.errors import HapsError
from haps_kg.reports import questions
from haps_kg.results import Row
from haps_kg.service import contents
from haps_kg.service.access import COOKIE, SESSION_S, Caller
from haps_kg.service.contents import Form
from haps_kg.service.context import Service
from haps_kg.service.negotiation import wants_page
from haps_kg.service.settings import MOST_PAGE_RESULT_BYTES
from haps_kg.store.snapshot import Snapshot

_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    finalize=lambda value: "" if value is None else value,
)
_SHOWN = {
    "duration": quantities.show_duration,
    "size": quantities.show_size,
    "energy": quantities.show_energy,
    "percent": "{:.0%}".format,
    "count": "{:,.0f}".format,
    "decimal": "{:.2f}".format,
}
_TEMPLATES.filters |= {
    name: lambda value, show=show: "" if value is None else show(value) for name, show in _SHOWN.items()
}
_FIRST_QUERY = """SELECT ?site (COUNT(?job) AS ?jobs) WHERE {
  ?job a haps:Execution ; haps:site/haps:name ?site .
}
GROUP BY ?site"""
_DOWNLOADS = ["application/sparql-results+json", "text/turtle"]


async def _form(request: Request) -> dict[str, str]:
    text = (await request.body()).decode(errors="replace") if request.method == "POST" else request.url.query
    return {name: value.strip() for name, value in parse_qsl(text) if value.strip()}


def _render(name: str, status: int = 200, **shown: object) -> Response:
    return HTMLResponse(_TEMPLATES.get_template(f"{name}.html").render(page=name, **shown), status)


def _turtle(snapshot: Snapshot) -> bytes:
    snapshot.definitions.ontology_graph.write(out := io.BytesIO(), turtle=True)
    return out.getvalue()


def routes(service: Service) -> APIRouter:
    router = APIRouter(include_in_schema=False)

    async def page(
        request: Request, name: str, scope: str, fill: Callable[[Caller, Form, Row], Awaitable[None]]
    ) -> Response:
        """`fill` adds to what is shown, so what came before a fault still is."""
        form, shown = await _form(request), Row()
        try:
            caller = service.access.require(request, scope)
        except HTTPException as refusal:
            return _render("sign-in", refusal.status_code, scope=scope, lacks_scope=refusal.status_code == 403)
        try:
            await fill(caller, form, shown)
        except HapsError as error:
            shown["error"] = str(error).replace(str(service.root), "The store")
        return _render(name, 400 if "error" in shown else 200, viewer=caller, form=form, **shown)

    @router.get("/")
    async def size(request: Request) -> Response:
        async def fill(caller: Caller, form: Form, shown: Row) -> None:
            shown["sites"] = await service.remembered(caller, "sites")
            shown["models"] = await service.call(caller, "models")
            if form.keys() - {"risk"}:
                asked = {**form, "user": caller.only_user or form.get("user") or (caller.token and caller.token.user)}
                shown |= await service.compute(lambda: contents.sizing(service.graph(caller), asked))  # type: ignore[arg-type]

        return await page(request, "size", "predict", fill)

    @router.get("/jobs")
    async def jobs(request: Request) -> Response:
        async def fill(caller: Caller, form: Form, shown: Row) -> None:
            shown["sites"] = await service.remembered(caller, "sites")
            shown |= await service.compute(lambda: contents.waste(service.graph(caller), form))

        return await page(request, "jobs", "predict", fill)

    @router.get("/models")
    async def models(request: Request) -> Response:
        async def fill(caller: Caller, form: Form, shown: Row) -> None:
            shown["models"] = await service.call(caller, "models")
            if not caller.only_user:  # each point is somebody's job
                shown |= await service.look(lambda snapshot: contents.agreement(snapshot, form.get("model")))

        return await page(request, "models", "predict", fill)

    @router.get("/roofline")
    async def roofline(request: Request) -> Response:
        async def fill(caller: Caller, _: Form, shown: Row) -> None:
            shown |= await service.look(
                lambda snapshot: snapshot.remembered("roofline", lambda: contents.roofline(service.graph(caller)))
            )

        return await page(request, "roofline", "query", fill)

    @router.get("/trends")
    async def trends(request: Request) -> Response:
        async def fill(_: Caller, form: Form, shown: Row) -> None:
            shown |= await service.look(lambda snapshot: contents.trends(snapshot, form.get("series")))

        return await page(request, "trends", "query", fill)

    @router.api_route("/query", methods=["GET", "POST"])
    async def query(request: Request) -> Response:
        async def fill(_: Caller, form: Form, shown: Row) -> None:
            shown["questions"] = listed = questions.listing(service.root / "extensions")
            named = form.get("question") in {row["name"] for row in listed}
            text = await service.look(partial(questions.text_of, form["question"])) if named else form.get("query")
            shown["text"] = text or _FIRST_QUERY
            if text:
                reply = await service.workers.ask(text, _DOWNLOADS, most_bytes=MOST_PAGE_RESULT_BYTES)
                if reply.status != 200:
                    raise HapsError(reply.body.decode())
                if reply.media_type == "text/turtle":
                    shown["triples"] = reply.body.decode().splitlines()
                else:
                    shown["result"] = await service.compute(lambda: contents.results(reply.body))
                shown["most"] = contents.SHOWN_ROWS

        return await page(request, "query", "query", fill)

    @router.post("/query.csv")
    async def download(request: Request) -> Response:
        service.access.require(request, "query")
        text = (await _form(request)).get("query", "")
        reply = await service.workers.ask(text, _DOWNLOADS[:1], most_bytes=MOST_PAGE_RESULT_BYTES)
        if reply.status != 200:
            raise HTTPException(reply.status, reply.body.decode())
        text = await service.compute(lambda: contents.as_csv(reply.body))
        return Response(text, media_type="text/csv", headers={"Content-Disposition": "attachment"})

    @router.get("/haps-kg")
    async def ontology(request: Request) -> Response:
        """The path of every term's IRI."""
        if not wants_page(request):
            service.access.require(request, "predict")
            return Response(await service.look(_turtle), media_type="text/turtle")

        async def fill(_: Caller, form: Form, shown: Row) -> None:
            shown["terms"] = await service.look(lambda snapshot: contents.terms(snapshot, form.get("find", "")))

        return await page(request, "ontology", "predict", fill)

    @router.post("/sign-in")
    async def sign_in(request: Request) -> Response:
        if request.headers.get("sec-fetch-site", "same-origin") != "same-origin":
            raise HTTPException(403, "Sign in from this service's own page.")
        if not (session := service.access.sign_in((await _form(request)).get("token", ""))):
            return _render("sign-in", 401, error="That token is not known, or was revoked.")
        reply = RedirectResponse("./", 303)
        reply.set_cookie(
            COOKIE, session, SESSION_S, secure=request.url.scheme == "https", httponly=True, samesite="strict"
        )
        return reply

    @router.post("/sign-out")
    async def sign_out(request: Request) -> Response:
        service.access.sign_out(request)
        return RedirectResponse("./", 303)

    return router
