"""Errors as RFC 9457 problems."""

from http import HTTPStatus

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel
from starlette.exceptions import HTTPException

from haps_kg.errors import HapsError, NoAnswer
from haps_kg.rdf.terms import BASE

MEDIA_TYPE = "application/problem+json"


class Problem(BaseModel):
    type: str
    title: str
    status: int
    detail: str


def problem(status: int, detail: str, kind: str | None = None, headers: dict[str, str] | None = None) -> JSONResponse:
    title = "No answer" if kind else HTTPStatus(status).phrase
    detail = detail.encode(errors="replace").decode()
    content = Problem(
        type=f"{BASE}problem/{kind}" if kind else "about:blank", title=title, status=status, detail=detail
    )
    return JSONResponse(content.model_dump(), status, headers, MEDIA_TYPE)


def install(app: FastAPI, root: str) -> None:
    """A message never shows where the store lies."""

    def of(_: Request, error: Exception) -> JSONResponse:
        text = str(error).replace(root, "The store")
        if isinstance(error, HTTPException):
            return problem(error.status_code, error.detail, headers=dict(error.headers or {}))
        if isinstance(error, RequestValidationError):
            faults = (
                f"{'.'.join(map(str, one['loc'][1:] or one['loc']))}: {one['msg']}" for one in error.errors()[:10]
            )
            return problem(422, "; ".join(faults) + ". /openapi.json describes the call.")
        if isinstance(error, HapsError):
            return problem(422, text, "no-answer") if isinstance(error, NoAnswer) else problem(400, text)
        if isinstance(error, OSError):
            return problem(503, f"The store cannot be used now ({error.strerror}). Tell whoever runs this service.")
        return problem(500, "The service failed, and has logged why. Tell whoever runs it.")

    for kind in (HTTPException, RequestValidationError, HapsError, OSError, Exception):
        app.add_exception_handler(kind, of)
