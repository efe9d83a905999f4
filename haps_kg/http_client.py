"""The one way to ask a server. It uses no proxy and follows no redirect, so a secret reaches only the one named."""

import ipaddress
from collections.abc import Mapping
from typing import TYPE_CHECKING, BinaryIO
from urllib.parse import urlsplit

from haps_kg.errors import HapsError, Unreachable

if TYPE_CHECKING:
    import httpx

_CONNECT_S = 20


def require_encrypted(server: str, secret: str) -> None:
    if (parts := urlsplit(server)).scheme != "https" and not is_loopback(parts.hostname):
        raise HapsError(f"{server} would get your {secret} unencrypted. Use https, or an SSH tunnel.")


def send(
    server: str,
    path: str,
    body: bytes | BinaryIO | None = None,
    headers: Mapping[str, str] | None = None,
    auth: "httpx.Auth | None" = None,
    timeout_s: float = _CONNECT_S,
) -> "httpx.Response":
    """POST a body, or else GET. A centre's certificate authority is in the system's list, or in SSL_CERT_FILE."""
    import ssl

    import httpx

    parts = urlsplit(server)
    trusted = ssl.create_default_context() if parts.scheme == "https" else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        return httpx.request(
            "GET" if body is None else "POST", f"{parts.scheme}://{parts.netloc}{path}", content=body, headers=headers,
            auth=auth, timeout=httpx.Timeout(timeout_s, connect=_CONNECT_S), verify=trusted, trust_env=False,
        )  # fmt: skip
    except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
        raise Unreachable(f"{server} gave no answer ({error}). Check the address, or try again later.") from None


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False
