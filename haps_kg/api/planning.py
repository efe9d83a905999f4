"""Choosing many runs at once."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated

from haps_kg.api import arguments, parsing
from haps_kg.api.arguments import Amount, File
from haps_kg.api.base import Base
from haps_kg.api.declaration import Arg
from haps_kg.planning.problem import AIMS
from haps_kg.quantities import DEFAULT_RISK
from haps_kg.results import Table
from haps_kg.sizing.recommend.request import node_counts, seconds_until
from haps_kg.sources.parameter_file import Value

Minimise = Annotated[str, Arg("What the plan keeps least. Cost is billed core-hours.", choices=AIMS)]


class Planning(Base):
    def plan(
        self,
        workflow: Annotated[File, Arg("The workflow's TOML file.", "WORKFLOW")],
        *,
        minimise: Minimise = "makespan",
        deadline: Annotated[Amount, Arg("When all must have ended: a date, or a time from now (36h).", "WHEN")] = None,
        budget: Annotated[float | None, Arg("The most for the remaining tasks.", "CORE_HOURS")] = None,
        fast: Annotated[bool, Arg("Plan at once by the policy, with no search.")] = False,
        seconds: Annotated[float, Arg("How long to search, where the choices are too many to try all.")] = 10,
        seed: arguments.Seed = 0,
        learn: Annotated[bool, Arg("Move the store's policy towards the plan found.")] = False,
        done: Annotated[
            Mapping[str, str] | None, Arg("A task or step that has finished, and where.", "TASK=SITE")
        ] = None,
        since: Annotated[
            str | None, Arg("Take as done the tasks that were submitted from then on and collected.", "WHEN")
        ] = None,
        fan_outs: Annotated[
            Mapping[str, int] | None, Arg("A fan-out that has become known.", "STEP=COUNT", "--fan-out")
        ] = None,
        user: arguments.Waiter = None,
        risk: arguments.Risk = DEFAULT_RISK,
        plot: Annotated[File | None, Arg("Draw a Gantt chart as PNG, SVG or PDF.")] = None,
        scripts: Annotated[File | None, Arg("Write job scripts into this new folder.", "DIR")] = None,
    ) -> Table:
        """Place a workflow's steps across sites.

        Every row repeats the figures of the whole, in the `plan_` columns. Raises NoAnswer where a task fits nowhere,
        or links and disks allow no plan.
        """
        from haps_kg.planning import building, planner

        goal = building.Goal(minimise, seconds_until(deadline), budget, risk, user)
        effort = planner.Effort(fast, seconds, seed, learn)
        so_far = planner.SoFar(done or {}, parsing.instant(since, "--since"), fan_outs or {})
        files = [Path(file) if file else None for file in (plot, scripts)]
        with self._read() as snapshot:
            return planner.plan(self._store, snapshot, Path(workflow), goal, effort, so_far, files[0], files[1])

    def explore(
        self,
        application: Annotated[str, Arg("The application, which may be new.", option="--application")],
        *,
        budget: Annotated[float, Arg("The most, even if every run reaches its limit.", "CORE_HOURS")],
        runs: Annotated[int, Arg("The most runs to propose.")] = 10,
        params: arguments.Params = None,
        vary: Annotated[
            Mapping[str, Sequence[Value]] | None,
            Arg("A parameter's values to choose among. Default: past ones.", "NAME=A,B"),
        ] = None,
        sites: arguments.Sites = (),
        partition: arguments.Partition = None,
        nodes: arguments.NodeCounts = None,
        cpus_per_node: Annotated[
            int | None, Arg("Default: as in past runs at the site, else all.", least=1, most=10**6)
        ] = None,
        time: Annotated[Amount, Arg("Each run's time limit, in place of the prediction.", "TIME")] = None,
        memory: arguments.OwnMemory = None,
        accounts: arguments.Accounts = None,
        script: Annotated[File, Arg("The job script to name in the lines.")] = "job.sh",
        workflow: Annotated[File | None, Arg("Choose the runs likeliest to change this workflow's plan.")] = None,
        minimise: Minimise = "makespan",
        seed: arguments.Seed = 0,
        risk: arguments.Risk = DEFAULT_RISK,
    ) -> Table:
        """Propose the runs that would teach an application's model most for their cost, as lines to submit."""
        from haps_kg.planning import building, exploring, space

        scope = space.Scope(
            application, params or {}, vary or {}, parsing.listed(sites), partition, node_counts(nodes), cpus_per_node
        )
        request = exploring.ExploreRequest(
            building.Goal(minimise, None, budget, risk, None), runs, parsing.duration(time),
            parsing.size(memory, "--memory"), accounts or {}, os.fspath(script),
            Path(workflow) if workflow else None, seed,
        )  # fmt: skip
        with self._read() as snapshot:
            return exploring.Explorer(snapshot, scope, request, self._store.progress).table()
