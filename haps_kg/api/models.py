"""Making, testing and moving models."""

from pathlib import Path

from haps_kg.api import arguments
from haps_kg.api.arguments import DEFAULT_RISK, File
from haps_kg.api.base import Base
from haps_kg.results import Table
from haps_kg.store import disk


class Models(Base):
    def train(
        self,
        *,
        site: str | None = None,
        application: str | None = None,
        campaign: str | None = None,
        if_needed: bool = False,
    ) -> Table:
        """Fit models, test them on jobs that they have not seen, and publish those that pass."""
        from haps_kg.models import publishing

        return publishing.train(self._store, self._read, site, application, campaign, if_needed)

    def models(self, *, site: str | None = None, all: bool = False) -> Table:
        """The published models with their measured figures; with `all`, retired and rejected ones too."""
        from haps_kg.models import registry

        with self._read() as snapshot:
            return registry.models(snapshot, site, all)

    def roll_back(self, model: int) -> Table:
        """Publish a retired model again, in place of the current one."""
        from haps_kg.models import registry

        return registry.roll_back(self._store, model)

    def export_models(self, out: File, *, site: str | None = None) -> Table:
        """Write the published models to one file; with `site`, no other site's history models."""
        from haps_kg.models import exchange

        with self._read() as snapshot, disk.writing(Path(out)) as file:
            return exchange.export(snapshot, file, site)

    def import_models(self, file: File) -> Table:
        """Publish the models of such a file here. They stand until a plain `train` replaces them."""
        from haps_kg.models import exchange

        with self._read() as snapshot:
            return exchange.import_models(self._store, snapshot, Path(file))

    def backtest(
        self,
        *,
        site: str | None = None,
        start: str | None = None,
        risk: float = DEFAULT_RISK,
        out: File | None = None,
        report: File | None = None,
    ) -> Table:
        """Replay the jobs submitted from `start` on, each with only what was known then, beside simpler methods.

        `out` gets each job's answer as CSV, and `report` a page with plots.
        """
        from haps_kg.reports import backtest

        with self._read() as snapshot:
            files = [Path(file) if file else None for file in (out, report)]
            return backtest.run(
                snapshot, site, arguments.instant(start, "--from"), risk, files[0], files[1], self._store.progress
            )
