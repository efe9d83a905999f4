"""Choosing many runs at once."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from haps_kg.api import arguments
from haps_kg.api.arguments import DEFAULT_RISK, File
from haps_kg.api.base import Base
from haps_kg.results import Table
from haps_kg.sources.parameter_file import Value


class Planning(Base):
    def plan(
        self,
        workflow: File,
        *,
        minimise: str = "makespan",
        deadline: str | int | None = None,
        budget: float | None = None,
        fast: bool = False,
        seconds: float = 10,
        seed: int = 0,
        learn: bool = False,
        done: Mapping[str, str] | None = None,
        since: str | None = None,
        fan_outs: Mapping[str, int] | None = None,
        user: str | None = None,
        risk: float = DEFAULT_RISK,
        plot: File | None = None,
        scripts: File | None = None,
    ) -> Table:
        """Place a workflow's remaining tasks. Every row repeats the figures of the whole, in the `plan_` columns.

        Raises NoAnswer where a task fits nowhere, or links and disks allow no plan.
        """
        from haps_kg.planning import building, planner
        from haps_kg.sizing.recommend import request

        goal = building.Goal(minimise, request.seconds_until(deadline), budget, risk, user)
        effort = planner.Effort(fast, seconds, seed, learn)
        so_far = planner.SoFar(done or {}, arguments.instant(since, "--since"), fan_outs or {})
        files = [Path(file) if file else None for file in (plot, scripts)]
        with self._read() as snapshot:
            return planner.plan(self._store, snapshot, Path(workflow), goal, effort, so_far, files[0], files[1])

    def explore(
        self,
        application: str,
        *,
        budget: float,
        runs: int = 10,
        params: Mapping[str, Value] | None = None,
        vary: Mapping[str, Sequence[Value]] | None = None,
        sites: Sequence[str] = (),
        partition: str | None = None,
        nodes: str | int | None = None,
        cpus_per_node: int | None = None,
        time: str | int | None = None,
        memory: str | int | None = None,
        accounts: Mapping[str, str] | None = None,
        script: File = "job.sh",
        workflow: File | None = None,
        minimise: str = "makespan",
        seed: int = 0,
        risk: float = DEFAULT_RISK,
    ) -> Table:
        """The runs that would teach most within `budget` core-hours; with `workflow`, most about its plan."""
        from haps_kg.planning import building, exploring, space
        from haps_kg.sizing.recommend import request

        named = sites.split(",") if isinstance(sites, str) else sites
        scope = space.Scope(
            application, params or {}, vary or {}, named, partition, request.node_counts(nodes), cpus_per_node
        )
        request = exploring.ExploreRequest(
            building.Goal(minimise, None, budget, risk, None), runs, arguments.duration(time),
            arguments.size(memory, "--memory"), accounts or {}, os.fspath(script),
            Path(workflow) if workflow else None, seed,
        )  # fmt: skip
        with self._read() as snapshot:
            return exploring.Explorer(snapshot, scope, request, self._store.progress).table()
