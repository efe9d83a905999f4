"""Who is asking, and what they may do."""

import base64
import secrets
import time
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from fastapi import HTTPException, Request

from haps_kg import login
from haps_kg.errors import HapsError, StoreFault
from haps_kg.service import tokens
from haps_kg.store import token_file
from haps_kg.store.token_file import Token

COOKIE = "haps_kg_session"
SESSION_S = 12 * 3600
_MOST_SESSIONS = 10_000
_CHALLENGE = {"WWW-Authenticate": 'Bearer realm="haps-kg"'}


@dataclass(frozen=True)
class Caller:
    scopes: frozenset[str]
    token: Token | None

    @property
    def only_user(self) -> str | None:
        """The one user whose jobs it may see, if it may not see everyone's."""
        return None if "query" in self.scopes or not self.token else self.token.user

    def may_name(self, user: object) -> bool:
        return not self.only_user or user in (None, self.only_user)


class Access:
    def __init__(self, root: Path, is_open: bool) -> None:
        self._root, self._free = root, frozenset(["predict", "query"] if is_open else [])
        self._sessions: dict[str, tuple[str, float]] = {}

    def _valid(self, digest: str) -> Token | None:
        """The file is read each time, so that revoking takes effect at once."""
        try:
            every = token_file.read(self._root)
        except HapsError as error:
            raise StoreFault(str(error)) from None
        found = (token for token in every if secrets.compare_digest(token.digest, digest))
        return next((token for token in found if not token.revoked), None)

    def sign_in(self, secret: str) -> str | None:
        """A browser gets a name for its session, not the token: its cookies go to every port of a host."""
        if not self._valid(digest := tokens.digest_of(secret.strip())):
            return None
        if len(self._sessions) >= _MOST_SESSIONS:
            del self._sessions[next(iter(self._sessions))]
        self._sessions[session := secrets.token_urlsafe(32)] = digest, time.time() + SESSION_S
        return session

    def sign_out(self, request: Request) -> None:
        self._sessions.pop(request.cookies.get(COOKIE, ""), None)

    def caller(self, request: Request) -> Caller:
        scheme, _, secret = request.headers.get("authorization", "").partition(" ")
        if scheme:
            token = self._valid(tokens.digest_of(_password(secret) if scheme.lower() == "basic" else secret.strip()))
            if not token:
                raise HTTPException(401, "The token is not known, or was revoked. Ask for another.", _CHALLENGE)
            scopes = set(token.scopes)
        else:
            digest, until = self._sessions.get(request.cookies.get(COOKIE, ""), ("", 0))
            token = self._valid(digest) if time.time() < until else None
            scopes = set(token.scopes) - {"ingest"} if token else set()
        return Caller(self._free.union(scopes, ["predict"] * ("query" in scopes)), token)

    def require(self, request: Request, scope: str) -> Caller:
        caller = self.caller(request)
        if scope in caller.scopes:
            suggested = unquote(request.headers.get(login.HEADER, ""))[:1000]
            login.caller.set((caller.token and caller.token.user) or suggested or None)
            return caller
        if caller.token:
            raise HTTPException(
                403, f"This takes a token with the scope {scope}. Ask whoever runs this service for one."
            )
        words = f"This takes a token with the scope {scope}: set HAPS_KG_TOKEN, or send `Authorization: Bearer TOKEN`."
        raise HTTPException(401, words, _CHALLENGE)


def _password(encoded: str) -> str:
    try:
        return base64.b64decode(encoded).decode().partition(":")[2]
    except ValueError:
        return ""
