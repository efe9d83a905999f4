"""Keeping a store safe, and saying who may use it."""

from collections.abc import Sequence
from pathlib import Path

from haps_kg.api.arguments import File
from haps_kg.api.base import Base
from haps_kg.results import Table
from haps_kg.service import tokens


class Upkeep(Base):
    def backup(self, out: File) -> Table:
        """Write the store to one file: its records, models, extensions and spool."""
        from haps_kg.records import backup

        return backup.backup(self._store, Path(out))

    def restore(self, file: File) -> Table:
        """Fill this store, which must be new, from a backup."""
        from haps_kg.records import backup

        return backup.restore(self._store, Path(file))

    def repair(self) -> Table:
        """Make a damaged or lost graph again from the records."""
        from haps_kg.records import backup

        return backup.repair(self._store)

    def create_token(self, scopes: Sequence[str], *, user: str | None = None, label: str | None = None) -> Table:
        """Make a token for the service. Its secret is in this result, and nowhere else."""
        return tokens.create(self._store, scopes.split(",") if isinstance(scopes, str) else scopes, user, label)

    def tokens(self) -> Table:
        """The service's tokens, without their secrets."""
        return tokens.listing(self._store)

    def revoke_token(self, id: str) -> Table:
        """Revoke a token. A running service refuses it at once."""
        return tokens.revoke(self._store, id)
