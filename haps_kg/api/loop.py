"""Working with a live SLURM."""

import os
from collections.abc import Mapping

from haps_kg.api import arguments
from haps_kg.api.arguments import DEFAULT_RISK, File, Files
from haps_kg.api.base import Base
from haps_kg.errors import HapsError
from haps_kg.loop import tracking
from haps_kg.results import Table
from haps_kg.sources.parameter_file import Value


class Loop(Base):
    def track(
        self,
        job: str | int | None = None,
        *,
        application: str | None = None,
        version: str | None = None,
        runtime_environment: str | None = None,
        campaign: str | None = None,
        params: Mapping[str, Value] | None = None,
        params_from: File | None = None,
        metrics: Mapping[str, Value] | None = None,
        metrics_from: File | None = None,
        input: Files | None = None,
        input_size: str | int | None = None,
        features: Mapping[str, Value] | None = None,
        continues: str | None = None,
        tighten: bool = False,
        site: str | None = None,
    ) -> list[str]:
        """Record what a job runs, by default the one that this runs in. There it raises nothing, and returns faults."""
        labels = tracking.Labels(
            application, version, runtime_environment, campaign, params or {}, arguments.path(params_from),
            metrics or {}, arguments.path(metrics_from), continues, arguments.paths(input), input_size, features or {},
        )  # fmt: skip
        return tracking.track(self.path, None if job is None else str(job), labels, site, tighten)

    def collect(self, *, site: str | None = None, train: bool = True, haps_command: str | None = None) -> Table:
        """Store the tracked jobs that have ended. If SLURM fails, HapsError is raised and the records keep waiting."""
        from haps_kg.loop.collecting import collect

        command = haps_command or os.environ.get("HAPS_KG_HAPS_COMMAND")
        return collect(self._store, self._backend, arguments.site(tracking.chosen_site(site)), command, train)

    def submit(
        self,
        *words: File,
        dry_run: bool = False,
        risk: float = DEFAULT_RISK,
        allow_raise: bool = False,
        retry: bool = False,
        tighten: bool = False,
        application: str | None = None,
        version: str | None = None,
        runtime_environment: str | None = None,
        campaign: str | None = None,
        params: Mapping[str, Value] | None = None,
        params_from: File | None = None,
        input: Files | None = None,
        input_size: str | int | None = None,
        features: Mapping[str, Value] | None = None,
        continues: str | None = None,
        site: str | None = None,
    ) -> Table:
        """Run sbatch with these words and advised limits, and track the job. The row has its id and exit code."""
        from haps_kg.loop import submit_plan, submitting

        build = application, version, runtime_environment
        labels = tracking.Labels(
            *build, campaign, params or {}, arguments.path(params_from), continues=continues,
            inputs=arguments.paths(input), input_size=input_size, features=features or {},
        )  # fmt: skip
        choices = submit_plan.Choices(
            self._backend, labels, arguments.site(site), risk, allow_raise, retry, tighten, dry_run
        )
        return submitting.submit(self._store, [os.fspath(word) for word in words], choices)

    def tighten(
        self,
        array: str | int | None = None,
        *,
        all: bool = False,
        apply: bool = False,
        risk: float = DEFAULT_RISK,
        site: str | None = None,
    ) -> Table:
        """Lower the time limits of an array's pending tasks, or with `all`, of every pending job that opted in."""
        from haps_kg.loop.tightening import Tightener

        if (array is None) != all:
            raise HapsError("Give an array's id, or --all, but not both.")
        return Tightener(self._store, arguments.site(tracking.chosen_site(site)), risk).run(
            None if all else str(array), apply
        )
