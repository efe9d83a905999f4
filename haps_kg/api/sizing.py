"""What a job will use, and what to ask for."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from haps_kg.api import arguments
from haps_kg.api.arguments import DEFAULT_RISK, File, Files
from haps_kg.api.base import Base, served
from haps_kg.errors import HapsError
from haps_kg.results import Table
from haps_kg.sources import input_size as sizes
from haps_kg.sources.parameter_file import Value


class Sizing(Base):
    def predict(
        self,
        script: File | None = None,
        *,
        site: str | None = None,
        partition: str | None = None,
        qos: str | None = None,
        user: str | None = None,
        name: str | None = None,
        application: str | None = None,
        version: str | None = None,
        runtime_environment: str | None = None,
        params: Mapping[str, Value] | None = None,
        params_from: File | Mapping[str, Value] | None = None,
        array: str | None = None,
        nodes: int | None = None,
        cpus: int | None = None,
        gpus: str | int | None = None,
        time: str | int | None = None,
        memory: str | int | None = None,
        input: Files | None = None,
        input_size: str | int | None = None,
        features: Mapping[str, Value] | None = None,
        comment: str | None = None,
        risk: float = DEFAULT_RISK,
        explain: bool = False,
    ) -> Table:
        """What one job will use and what to ask for. A script is read as sbatch would; arguments override it.

        `input` is measured here, even with a server. Raises NoAnswer where there is no evidence.
        """
        features = sizes.added_to(features or {}, arguments.paths(input), input_size)
        if self._server:
            return self._server.predict(
                arguments.script(script), site=site, partition=partition, qos=qos, user=user, name=name,
                application=application, version=version, runtime_environment=runtime_environment, params=params,
                params_from=params_from, array=array, nodes=nodes, cpus=cpus, gpus=gpus, time=time, memory=memory,
                features=features, comment=comment, risk=risk, explain=explain,
            )  # fmt: skip
        from haps_kg.sites.fitting import Question
        from haps_kg.sizing import predict
        from haps_kg.sizing.request import Request

        read, need = arguments.script(script), arguments.need(memory, time, nodes, cpus, gpus)
        request = Request(
            Question.of(read, need, partition=partition, qos=qos, array=array), site, self._only_user or user, name,
            application, version, runtime_environment, params or {}, arguments.settings(params_from), comment, features,
            private=bool(self._only_user),
        )  # fmt: skip
        with self._read() as snapshot:
            return predict.one(snapshot, request.named_by(read), risk, explain)

    @served
    def predict_batch(self, file: File, *, site: str | None = None, risk: float = DEFAULT_RISK) -> Table:
        """The rows of a run table, in order, each with its answer where there is one."""
        from haps_kg.sizing import batch

        with self._read() as snapshot:
            return batch.predict_batch(snapshot, os.fspath(file), site, risk, self._only_user)

    def recommend(
        self,
        application: str,
        *,
        params: Mapping[str, Value] | None = None,
        params_from: File | Mapping[str, Value] | None = None,
        version: str | None = None,
        runtime_environment: str | None = None,
        minimise: str = "cost",
        sites: Sequence[str] = (),
        partition: str | None = None,
        nodes: str | int | None = None,
        tune: Mapping[str, Sequence[Value]] | None = None,
        memory: str | int | None = None,
        tasks_per_node: int = 1,
        deadline: str | int | None = None,
        accounts: Mapping[str, str] | None = None,
        grants: Mapping[str, float] | None = None,
        campaign: str | None = None,
        runs: int = 1,
        user: str | None = None,
        risk: float = DEFAULT_RISK,
        plot: File | None = None,
    ) -> Table:
        """The allocations that fit and that no other beats on time, cost and energy at once, the best first.

        Where nothing fits, the rows are those that come nearest, each with the verdict "no".
        """
        from haps_kg.reports import pareto_plot
        from haps_kg.sizing.recommend import request

        if self._only_user and campaign:
            raise HapsError("What a campaign has spent counts others' jobs, so it takes a token with the scope query.")
        if self._server:
            table = self._server.recommend(
                application, params=params, params_from=params_from, version=version,
                runtime_environment=runtime_environment, minimise=minimise, sites=sites, partition=partition,
                nodes=nodes, tune=tune, memory=memory, tasks_per_node=tasks_per_node, deadline=deadline,
                accounts=accounts, grants=grants, campaign=campaign, runs=runs, user=user, risk=risk,
            )  # fmt: skip
        else:
            wanted = request.RecommendRequest(
                application, version, runtime_environment, params or {}, arguments.settings(params_from), tune or {},
                sites.split(",") if isinstance(sites, str) else sites, partition, request.node_counts(nodes),
                arguments.size(memory, "--memory"), tasks_per_node, request.seconds_until(deadline),
                accounts or {}, grants or {}, minimise, risk, campaign, runs, self._only_user or user,
                private=bool(self._only_user),
            )  # fmt: skip
            with self._read() as snapshot:
                from haps_kg.sizing.recommend.answer import Recommender
                from haps_kg.workloads import regimes

                table = Recommender(snapshot, wanted).table()
                regimes.expected(snapshot, application, table.rows)
        if plot:
            pareto_plot.write(table, Path(plot))
        return table
