"""Keyed pseudonyms. Without the key they cannot be reversed or tested against a guess."""

import hmac
import json
import os
import re
import secrets
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING

from haps_kg import resources
from haps_kg.errors import HapsError
from haps_kg.graph.manifest import Manifest

if TYPE_CHECKING:
    import pandas as pd

_LETTERS = str.maketrans("0123456789", "ghjkmnpqrs")
PSEUDONYM = re.compile(r"(user|account|job|path|process)-[a-s]{14}(-\d+)?")


@dataclass(frozen=True)
class Key:
    secret: bytes = field(repr=False)

    def _hash(self, kind: str, text: str) -> str:
        return hmac.new(self.secret, f"{kind}\0{text}".encode(errors="replace"), "sha256").hexdigest()

    @property
    def fingerprint(self) -> str:
        return self._hash("fingerprint", "")[:16]

    def disguise(self, kind: str, text: str) -> str:
        if kind != "name":
            return f"{kind}-{self._hash(kind, text)[:14].translate(_LETTERS)}"
        # Names that differ only in their digits are one kind to the model, and so are their pseudonyms.
        family = self.disguise("job", re.sub(r"[0-9]+", "#", text))
        return f"{family}-{int(self._hash(kind, text)[:8], 16)}" if re.search(r"[0-9]", text) else family

    def hide(self, frame: "pd.DataFrame") -> None:
        """Comments and submit lines are dropped, since free text can hold anything."""
        from haps_kg.graph.triples import by_value

        for column, kind in (("user", "user"), ("account", "account"), ("name", "name"), ("work_dir", "path")):
            frame[column] = by_value(frame[column], partial(self.disguise, kind))
        for column in ("job_comment", "submit_line", "job_commands", "text"):
            frame[column] = by_value(frame[column], lambda _: None)
        for column in frame.columns:
            if column.startswith("param."):
                frame[column] = by_value(
                    frame[column], lambda v: json.dumps(self.disguise("path", v)) if "/" in v else v
                )
        frame["runtime_environment"] = by_value(
            frame.runtime_environment, lambda v: self.disguise("path", v) if "/" in v else v
        )


def held_key(create: bool = False) -> Key | None:
    path = resources.key_file()
    if create and not path.exists():
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
            file.write(secrets.token_hex(32) + "\n")
            file.flush()
            os.fsync(file.fileno())
    if not path.exists():
        return None
    if len(secret := path.read_bytes().strip()) < 32:
        raise HapsError(f"{path} is too short to be a key. Restore it, or give 32 or more random characters.")
    return Key(secret)


def key_of(manifest: Manifest, site: str) -> Key | None:
    """The key that the site was pseudonymised with, for someone who holds it."""
    key = held_key() if site in manifest.keys else None
    return key if key and key.fingerprint == manifest.keys[site] else None


def as_stored(manifest: Manifest, site: str, kind: str, text: str) -> str:
    """A real name as the site's records have it. Anyone else, or a pseudonym given as such, gets the text back."""
    key = key_of(manifest, site)
    if key is None or PSEUDONYM.fullmatch(text):
        return text
    return key.disguise(kind, text)


def require_one_kind(manifest: Manifest, site: str, key: Key | None, named: bool) -> None:
    """A site's names are all real, or all made with one key. `named` says whether the new records have any."""
    used = manifest.keys.get(site)
    if used and key is None and named:
        raise HapsError(f"The jobs of {site} are pseudonymised, and these would not be. Add --pseudonymise.")
    if key and used and used != key.fingerprint:
        raise HapsError(
            f"{site} was pseudonymised with another key than {resources.key_file()}. Set HAPS_KG_KEY_FILE to it."
        )
    if key and not used and site in manifest.sites_with_jobs:
        raise HapsError(
            f"The store already has jobs of {site} under real names. Use a new store, or `forget` those ingests."
        )
    if key:
        manifest.keys[site] = key.fingerprint
