"""A central service, asked over HTTP."""

import json
import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import quote, urlencode, urlsplit

from haps_kg import http_client, login
from haps_kg.errors import HapsError, NoAnswer, Unreachable
from haps_kg.quantities import MIB
from haps_kg.results import Table
from haps_kg.slurm import reading
from haps_kg.slurm.script import Script
from haps_kg.sources import parameter_file

TIMEOUT_S = 600


def _content(body: Mapping[str, Any] | BinaryIO | None) -> bytes | Iterator[bytes] | None:
    if isinstance(body, Mapping):
        return json.dumps({name: value for name, value in body.items() if value is not None}).encode()
    return None if body is None else iter(partial(body.read, MIB), b"")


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
        self._check()
        path = f"{quote(urlsplit(self.url).path, safe='/%')}/api/v1/{route}?{given}"
        reply = http_client.send(self.url, path, _content(body), headers, timeout_s=TIMEOUT_S)
        try:
            content = json.loads(reply.content)
            if reply.status == 200:
                return Table(content["columns"], content["rows"], content["notes"])
            fault = Unreachable if reply.status >= 500 else HapsError
            raise (NoAnswer if content["type"].endswith("no-answer") else fault)(f"{self.url}: {content['detail']}")
        except (ValueError, KeyError, TypeError, AttributeError):
            raise Unreachable(f"{self.url} does not answer as haps-kg does. Check the address.") from None

    def ask(self, route: str, arguments: Mapping[str, Any], script: Script | None = None) -> Table:
        """`arguments` are those of the method of that name. Of a script, only its request is sent."""
        body = {name: value for name, value in arguments.items() if name != "params_from" and value != {}}
        if (source := arguments.get("params_from")) is not None:
            body["settings"] = source if isinstance(source, Mapping) else parameter_file.read(os.fspath(source))
        if script:
            body |= {"script": script.without_commands(reading.READ), "script_name": script.name}
        return self.call(route, body=body)

    def send_file(self, route: str, path: str, arguments: Mapping[str, Any]) -> Table:
        with nullcontext(sys.stdin.buffer) if path == "-" else Path(path).open("rb") as body:
            return self.call(route, {**arguments, "name": Path(path).name}, body)
