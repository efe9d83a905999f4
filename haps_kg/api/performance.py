"""How applications perform: their workloads, benchmarks and regressions."""

from pathlib import Path

from haps_kg.api import arguments
from haps_kg.api.arguments import File
from haps_kg.api.base import Base
from haps_kg.loop import tracking
from haps_kg.results import Table


class Performance(Base):
    def train_workloads(self, *, rules: File | None = None) -> Table:
        """Fit the classifier that names an application from telemetry, test it, and publish it if it passes."""
        from haps_kg.workloads import naming

        with self._read() as snapshot:
            return naming.train(self._store, snapshot, Path(rules) if rules else None)

    def workloads(
        self, *, site: str | None = None, job: str | None = None, rules: File | None = None, plot: File | None = None
    ) -> Table:
        """The jobs that have telemetry, with their place on the Roofline and their predicted application."""
        from haps_kg.workloads import naming, picture

        with self._read() as snapshot:
            table = naming.listing(snapshot, site, job, Path(rules) if rules else None)
        if plot:
            picture.write(table, Path(plot))
        return table

    def regimes(self, *, application: str | None = None, rules: File | None = None) -> Table:
        """Each application's dominant and minority regimes, and what sets a minority apart."""
        from haps_kg.workloads import regimes

        with self._read() as snapshot:
            return regimes.table(snapshot, application, Path(rules) if rules else None)

    def run_benchmarks(self, *files: File, slurm: bool = False, site: str | None = None) -> Table:
        """Build and run benchmarks, here or through SLURM, and store every run, failed ones too."""
        from haps_kg.benchmarking import running, specification

        benchmarks = [specification.load(Path(file)) for file in files]
        return running.run(self._store, benchmarks, arguments.site(tracking.chosen_site(site)), slurm)

    def maturity(self, *, application: str | None = None) -> Table:
        """Each application's maturity level, and what it lacks for the next."""
        from haps_kg.benchmarking import maturity

        with self._read() as snapshot:
            return maturity.status(snapshot, application)

    def regressions(
        self, *, application: str | None = None, all: bool = False, acknowledge: str | None = None
    ) -> Table:
        """Lasting changes for the worse that still stand; with `all`, recovered and acknowledged ones too."""
        from haps_kg.benchmarking import regressions

        with self._read() as snapshot:
            return regressions.report(self._store, snapshot, application, all, acknowledge)
