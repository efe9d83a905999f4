"""A central service, asked over HTTP. Its methods take what those of `KnowledgeGraph` take."""

import json
import os
import re
import sys
from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import quote, urlencode, urlsplit

from haps_kg import http_client, login
from haps_kg.errors import HapsError, NoAnswer, Unreachable
from haps_kg.results import Table
from haps_kg.slurm import reading
from haps_kg.slurm.script import Script
from haps_kg.sources import parameter_file

TIMEOUT_S = 600


def _sent(script: Script | None) -> dict[str, str]:
    """Only its request: the commands are none of the server's business."""
    return {"script": script.without_commands(reading.READ), "script_name": script.name} if script else {}


class Client:
    def __init__(self, url: str, token: str | None) -> None:
        self.url, self._token = url.rstrip("/"), (token or os.environ.get("HAPS_KG_TOKEN") or "").strip()

    def _check(self) -> None:
        try:
            parts = urlsplit(self.url)
            if parts.scheme not in ("http", "https") or not parts.hostname or parts.username or parts.query:
                raise ValueError
            if parts.port == 0 or re.search(r"\s", parts.netloc):
                raise ValueError
        except ValueError:
            raise HapsError(f'--server is "{self.url}"; expected a URL such as https://haps.example:8000.') from None
        if self._token:
            http_client.require_encrypted(self.url, "token")
        if not (self._token.isascii() and self._token.isprintable()):
            raise HapsError("HAPS_KG_TOKEN is not a token. Copy it again.")

    def call(
        self, route: str, query: Mapping[str, Any] | None = None, body: Mapping[str, Any] | BinaryIO | None = None
    ) -> Table:
        given = urlencode({name: value for name, value in (query or {}).items() if value is not None})
        headers = {"Authorization": f"Bearer {self._token}"} if self._token else {}
        headers[login.HEADER] = quote(login.name() or "", errors="replace")
        headers["Content-Type"] = "application/json" if isinstance(body, Mapping) else "application/octet-stream"
        data = (
            json.dumps({k: v for k, v in body.items() if v is not None}).encode() if isinstance(body, Mapping) else body
        )
        self._check()
        path = f"{quote(urlsplit(self.url).path, safe='/%')}/api/v1/{route}?{given}"
        reply = http_client.send(self.url, path, data, headers, timeout_s=TIMEOUT_S)
        try:
            content = reply.json()
            if reply.status_code == 200:
                return Table(content["columns"], content["rows"], content["notes"])
            fault = Unreachable if reply.is_server_error else HapsError
            raise (NoAnswer if content["type"].endswith("no-answer") else fault)(f"{self.url}: {content['detail']}")
        except (ValueError, KeyError, TypeError, AttributeError):
            raise Unreachable(f"{self.url} does not answer as haps-kg does. Check the address.") from None

    def _with_settings(self, options: dict[str, Any]) -> dict[str, Any]:
        """Files are read here, since the server cannot see them."""
        source = options.pop("params_from", None)
        settings = source if source is None or isinstance(source, Mapping) else parameter_file.read(os.fspath(source))
        return options | {"settings": settings}

    def predict(self, script: Script | None = None, **options: Any) -> Table:
        options["features"] = options.get("features") or None
        return self.call("predict", body=self._with_settings(options | _sent(script)))

    def predict_batch(self, file: Any, **options: Any) -> Table:
        with nullcontext(sys.stdin.buffer) if os.fspath(file) == "-" else Path(file).open("rb") as body:
            return self.call("predict/batch", options | {"name": Path(file).name}, body)

    def fit(self, script: Script | None = None, **options: Any) -> Table:
        return self.call("fit", body=options | _sent(script))

    def recommend(self, application: str, **options: Any) -> Table:
        sites = options.get("sites") or []
        listed = {"application": application, "sites": sites.split(",") if isinstance(sites, str) else list(sites)}
        return self.call("recommend", body=self._with_settings(options | listed))
