"""The file in which a store keeps the service's tokens."""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from haps_kg.errors import HapsError
from haps_kg.store import disk, locks


@dataclass(frozen=True)
class Token:
    id: str
    digest: str
    scopes: list[str]
    user: str | None
    label: str | None
    created: float
    revoked: float | None = None


def read(root: Path) -> list[Token]:
    try:
        return [Token(**saved) for saved in json.loads((root / "tokens.json").read_text())]
    except FileNotFoundError:
        return []
    except (ValueError, TypeError):
        raise HapsError(f"{root}/tokens.json is damaged. Restore it, or delete it and create new tokens.") from None


def change(root: Path, changed: Callable[[list[Token]], list[Token]]) -> list[Token]:
    with locks.locked(root / "tokens.lock"), disk.replacing(root / "tokens.json") as scratch:
        tokens = changed(read(root))
        scratch.touch(0o600)
        scratch.write_text(json.dumps([asdict(token) for token in tokens], indent=1))
    return tokens


def forget(root: Path, user: str, scrubbed: Callable[[str], str]) -> int:
    """Delete a user's tokens, and their name from the others' labels. Returns how many were theirs."""
    if before := read(root):
        change(root, lambda every: [replace(t, label=t.label and scrubbed(t.label)) for t in every if t.user != user])
    return sum(token.user == user for token in before)
