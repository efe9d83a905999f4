"""Who may use the service. Only a token's hash is kept; a token is random enough for a fast one to do."""

import hashlib
import json
import secrets
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from haps_kg.errors import HapsError, unknown
from haps_kg.quantities import show_instant
from haps_kg.results import Row, Table
from haps_kg.store import disk, locks
from haps_kg.store.store import Store

SCOPES = ("predict", "query", "ingest")
COLUMNS = ["id", "scopes", "user", "label", "created", "revoked"]


@dataclass(frozen=True)
class Token:
    id: str
    digest: str
    scopes: list[str]
    user: str | None
    label: str | None
    created: float
    revoked: float | None = None

    def row(self) -> Row:
        times = show_instant(self.created), self.revoked and show_instant(self.revoked)
        return dict(zip(COLUMNS, [self.id, ",".join(self.scopes), self.user, self.label, *times], strict=True))


def digest_of(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def read(root: Path) -> list[Token]:
    try:
        return [Token(**saved) for saved in json.loads((root / "tokens.json").read_text())]
    except FileNotFoundError:
        return []
    except (ValueError, TypeError):
        raise HapsError(f"{root}/tokens.json is damaged. Restore it, or delete it and create new tokens.") from None


def _write(root: Path, tokens: list[Token]) -> None:
    with disk.replacing(root / "tokens.json") as scratch:
        scratch.touch(0o600)
        scratch.write_text(json.dumps([asdict(token) for token in tokens], indent=1))


def create(store: Store, scopes: Sequence[str], user: str | None, label: str | None) -> Table:
    for scope in scopes or [""]:
        if scope not in SCOPES:
            raise unknown("scope", scope, SCOPES)
    if "predict" in scopes and "query" not in scopes and not user:
        raise HapsError("A token that only predicts sees one user's jobs. Say whose with --user.")
    secret = "haps_" + secrets.token_urlsafe(32)
    token = Token(secrets.token_hex(4), digest_of(secret), sorted(set(scopes)), user, label, time.time())
    store.create()
    with locks.locked(store.root / "tokens.lock"):
        _write(store.root, [*read(store.root), token])
    note = "The token is shown only now. Its holder sets HAPS_KG_TOKEN to it."
    return Table([*COLUMNS, "token"], [token.row() | {"token": secret}], [note])


def revoke(store: Store, name: str) -> Table:
    if name not in (names := [token.id for token in read(store.root)]):
        raise unknown("token with the id", name[:8], names)
    with locks.locked(store.root / "tokens.lock"):
        tokens = [replace(t, revoked=t.revoked or time.time()) if t.id == name else t for t in read(store.root)]
        _write(store.root, tokens)
    return Table(COLUMNS, [token.row() for token in tokens if token.id == name])


def forget(root: Path, user: str, scrubbed: Callable[[str], str]) -> int:
    """Delete a user's tokens, and their name from the others' labels. Returns how many were theirs."""
    if not read(root):
        return 0
    with locks.locked(root / "tokens.lock"):
        tokens = read(root)
        _write(root, [replace(one, label=one.label and scrubbed(one.label)) for one in tokens if one.user != user])
    return sum(one.user == user for one in tokens)


def listing(store: Store) -> Table:
    rows = [token.row() for token in read(store.root)]
    return Table(COLUMNS, rows, [] if rows else ["There is no token. Make one with `haps-kg tokens create`."])
