"""The public Python interface. It mirrors the commands, which only parse, call it and print.

Each method imports what it needs, so that a question about sites does not wait for pandas or CatBoost.
"""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, ParamSpec

from haps_kg import quantities, resources
from haps_kg.errors import HapsError, unknown
from haps_kg.graph import disk, tokens
from haps_kg.graph.snapshot import Snapshot
from haps_kg.graph.sparql import vet
from haps_kg.graph.store import Store
from haps_kg.ingest.rebuild import updated_draft
from haps_kg.loop import tracking
from haps_kg.progress import Progress
from haps_kg.remote import Remote
from haps_kg.reports import questions
from haps_kg.results import Table
from haps_kg.sites import catalogue, feasibility
from haps_kg.sources.parameter_file import Settings, Value

if TYPE_CHECKING:
    from haps_kg.loop.central import Keeper
    from haps_kg.reports.validation import Validation

Arguments = ParamSpec("Arguments")
File = str | os.PathLike[str]
EXPORT_FORMATS = ("turtle", "ntriples", "jopins", "jopins-lines", "parquet", "influx")
DEFAULT_RISK = 0.05


def _size(value: str | int | None, option: str) -> int | None:
    return quantities.parse_size(value, option) if isinstance(value, str) else value


def _duration(value: str | int | None) -> int | None:
    return quantities.parse_duration(value) if isinstance(value, str) else value


def _gpus(value: str | int | None) -> tuple[int | None, str | None]:
    return (None, None) if value is None else quantities.parse_gpus(str(value))


def _instant(value: str | None, option: str) -> float | None:
    return None if value is None else quantities.parse_instant(str(value), option)


def _path(file: File | None) -> str | None:
    return os.fspath(file) if file else None


def _settings(source: File | Mapping[str, Value] | None) -> Settings | None:
    return source if isinstance(source, Mapping) else _path(source)


def _served(method: Callable[Arguments, Table]) -> Callable[Arguments, Table]:
    """Sends the call to the server, if there is one."""

    @wraps(method)
    def call(*words: Any, **options: Any) -> Table:
        server = words[0]._server
        result: Table = getattr(server, method.__name__)(*words[1:], **options) if server else method(*words, **options)
        return result

    return call


def _site(name: str | None) -> str | None:
    if name is not None and not (name.strip() and name.isprintable() and len(name) <= 100):
        raise HapsError(f"--site is {name!r}; expected a name of 1 to 100 printable characters.")
    return name and name.strip()


class KnowledgeGraph:
    """A store of jobs, sites and models: the folder given, else `HAPS_KG_STORE`, else the user's data folder.

    Sizes and times are text as for sbatch ("400G", "2-12:00:00", "69h"), or numbers of bytes and seconds.
    A wrong call or unreadable input raises HapsError, and leaves the store as it was.

    With `server`, a URL, `predict`, `predict_batch`, `fit`, `recommend`, `submit` and `collect` use that service, with
    `token` or else `HAPS_KG_TOKEN`.
    """

    def __init__(
        self,
        store: File | None = None,
        *,
        server: str | None = None,
        token: str | None = None,
        _progress: Progress | None = None,
        _store: Store | None = None,
        _only_user: str | None = None,
        _for_caller: bool = False,
    ) -> None:
        self._store = _store or Store(Path(store or resources.default_store()).expanduser().absolute(), _progress)
        self._server, self._only_user = Remote(server, token) if server else None, _only_user
        self._for_caller = _for_caller  # a service's caller may add jobs, and change nothing else

    @property
    def _keeper(self) -> "Keeper":
        from haps_kg.loop.central import Central, Here

        return Central(self._server, self._store) if self._server else Here(self._store)

    @property
    def path(self) -> Path:
        return self._store.root

    @contextmanager
    def _read(self) -> Iterator[Snapshot]:
        """The current snapshot, once the graph has caught up with any change to the ontology, shapes or sites."""
        with self._store.read() as snapshot:
            current = snapshot.folder is None or snapshot.manifest.digests == snapshot.definitions.digests
            if current or not os.access(self.path, os.W_OK):
                yield snapshot
                return
        with updated_draft(self._store):
            pass
        with self._store.read() as snapshot:
            yield snapshot

    def ingest(
        self,
        *files: File,
        site: str | None = None,
        timezone: str | None = None,
        fields: Sequence[str] = (),
        metrics: Sequence[str] = (),
        tunable: Sequence[str] = (),
        higher: Sequence[str] = (),
        lower: Sequence[str] = (),
        application: str | None = None,
        strict: bool = False,
        rules: File | None = None,
        pseudonymise: bool = False,
        simulated: bool = False,
        time_format: str | None = None,
        delimiter: str | None = None,
        decimal: str | None = None,
        from_sacct: bool = False,
        since: str | None = None,
        all_users: bool = False,
    ) -> Table:
        """Read files in any supported format, all or none; or with `from_sacct`, this machine's accounting."""
        from haps_kg.ingest import live, pipeline, pseudonyms
        from haps_kg.ingest.reading import Dialect
        from haps_kg.sources.clustercockpit import Archive
        from haps_kg.sources.source import open_source

        if bool(files) == from_sacct:
            raise HapsError("Give files to read (- for standard input), or --from-sacct, but not both.")
        if (since or all_users) and not from_sacct:
            raise HapsError("--since and --all-users go with --from-sacct. Add it, or drop them.")
        names = [
            tuple(given.split(",") if isinstance(given, str) else given)
            for given in (fields, metrics, tunable, higher, lower)
        ]
        directions = dict.fromkeys(names[3], "higher") | dict.fromkeys(names[4], "lower")
        dialect = Dialect(timezone, time_format, names[0], delimiter, decimal, names[1])
        with self._store.read() as snapshot:
            hidden = self._for_caller and site in snapshot.manifest.keys
        key = pseudonyms.held_key(create=not hidden) if pseudonymise or hidden else None
        options = pipeline.Options(
            _site(site),
            dialect,
            Path(rules) if rules else None,
            strict,
            key,
            simulated,
            names[2],
            application,
            directions,
            may_describe_sites=not self._for_caller,
        )
        if from_sacct:
            return live.ingest_live(
                self._store, options, quantities.parse_instant(since or "90d", "--since"), all_users
            )
        with ExitStack() as stack:
            return pipeline.ingest_all(
                self._store,
                [
                    Archive(Path(f)) if Path(f).is_dir() else stack.enter_context(open_source(os.fspath(f)))
                    for f in files
                ],
                options,
            )

    def jobs(
        self,
        *,
        site: str | None = None,
        user: str | None = None,
        account: str | None = None,
        partition: str | None = None,
        application: str | None = None,
        campaign: str | None = None,
        name: str | None = None,
        state: str | None = None,
        job: str | None = None,
        since: str | None = None,
        until: str | None = None,
        arrays: bool = False,
        last: int | None = None,
    ) -> Table:
        """Executions with their efficiency and advice. With `arrays`, an array's tasks are summed up in one row."""
        from haps_kg.reports import efficiency

        window = _instant(since, "--since"), _instant(until, "--until")
        filters = efficiency.Filters(
            site, self._only_user or user, account, partition, application, campaign, name, state, job, *window
        )
        with self._read() as snapshot:
            return efficiency.jobs_table(snapshot, filters, arrays, last)

    def forget(self, *, user: str | None = None, ingest: int | None = None, site: str | None = None) -> Table:
        """Remove a user's jobs or an ingest from every file of the store."""
        from haps_kg.ingest.forget import forget

        return forget(self._store, user, ingest, site)

    def query(self, query: File) -> Table:
        """Run SPARQL: its text, its file, or the name of a research question."""
        text = questions.text_of(query if isinstance(query, str) else Path(query), self.path / "extensions")
        vet(text)
        with self._read() as snapshot:
            table = snapshot.graph.table(text)
            return (
                table
                if snapshot.manifest.ingests
                else Table(table.columns, table.rows, [f"{self.path} holds no jobs yet."])
            )

    def questions(self) -> Table:
        """The research questions that `query` runs by name."""
        return questions.listing(self.path / "extensions")

    def export(self, out: File | BinaryIO, *, format: str = "turtle", since: str | None = None) -> None:
        """Write the whole graph (turtle, ntriples) or every execution (jopins, jopins-lines, parquet, influx).

        With `since`, only the executions that were ingested or changed from then on.
        """
        start = _instant(since, "--since")
        if format not in EXPORT_FORMATS:
            raise unknown("export format", format, EXPORT_FORMATS)
        if isinstance(out, str | os.PathLike):
            with disk.writing(Path(out)) as file:
                return self.export(file, format=format, since=since)
        with self._read() as snapshot:
            if format in ("turtle", "ntriples") and start is None:
                return snapshot.graph.write(out, turtle=format == "turtle")
            from haps_kg.ingest import export

            if format in ("turtle", "ntriples"):
                return export.write_triples(snapshot, out, start or 0)
            if format == "influx":
                return export.write_influx(snapshot, out, start)
            if format == "parquet":
                return export.write_parquet(snapshot, out, start)
            return export.write_jopins(snapshot, out, format == "jopins-lines", start)

    def validate(self, file: File | None = None, *, reason: bool = False, sample: int | None = None) -> "Validation":
        """Check the store, or a Turtle file, with pySHACL; with `reason`, with HermiT too. No rows means no faults."""
        from haps_kg.reports.validation import validate

        with self._read() as snapshot:
            return validate(snapshot, _path(file), reason, sample, self._store.progress)

    def sites(self) -> Table:
        """The sites that are described, or have jobs."""
        with self._read() as snapshot:
            return catalogue.listing(snapshot)

    def site(self, name: str) -> Table:
        """Every fact about a site, with its source and whether it is confirmed."""
        with self._read() as snapshot:
            return catalogue.facts(snapshot, name)

    def site_turtle(self, name: str) -> str:
        """A site's description, to edit and give to `import_site`."""
        with self._read() as snapshot:
            return catalogue.as_turtle(snapshot, name)

    def import_site(self, *files: File, site: str | None = None) -> Table:
        """Describe a site from Turtle, from saved scontrol and sacctmgr output, or with no files, from SLURM itself."""
        from haps_kg.ingest.site_import import import_sites

        names, notes = import_sites(self._store, [os.fspath(file) for file in files], _site(site))
        listed = self.sites()
        return Table(listed.columns, [row for row in listed if row["site"] in names], notes)

    def remove_site(self, name: str) -> None:
        """Drop an imported description. The site's jobs stay, and a bundled description applies again."""
        from haps_kg.ingest.site_import import remove_site

        remove_site(self._store, name)

    @_served
    def fit(
        self,
        *,
        memory: str | int,
        time: str | int,
        nodes: int | None = None,
        cpus: int | None = None,
        gpus: str | int | None = None,
        disk: str | int | None = None,
        site: str | None = None,
        partition: str | None = None,
        qos: str | None = None,
    ) -> Table:
        """Where a job fits. `memory` is for each node; `cpus` and `gpus` are for the whole job."""
        need = feasibility.Need(
            _size(memory, "--memory"), _duration(time), nodes, cpus, *_gpus(gpus), _size(disk, "--disk")
        )
        with self._read() as snapshot:
            return feasibility.fit(snapshot.graph, need, site, partition, qos)

    def train(
        self,
        *,
        site: str | None = None,
        application: str | None = None,
        campaign: str | None = None,
        if_needed: bool = False,
    ) -> Table:
        """Fit models, test them on jobs that they have not seen, and publish those that pass."""
        from haps_kg.learning import publishing

        with self._read() as snapshot:
            return publishing.train(self._store, snapshot, site, application, campaign, if_needed)

    def models(self, *, site: str | None = None, all: bool = False) -> Table:
        """The published models with their measured figures; with `all`, retired and rejected ones too."""
        from haps_kg.learning import registry

        with self._read() as snapshot:
            return registry.models(snapshot, site, all)

    def roll_back(self, model: int) -> Table:
        """Publish a retired model again, in place of the current one."""
        from haps_kg.learning import registry

        return registry.roll_back(self._store, model)

    def export_models(self, out: File, *, site: str | None = None) -> Table:
        """Write the published models to one file; with `site`, no other site's history models."""
        from haps_kg.learning import exchange

        with self._read() as snapshot, disk.writing(Path(out)) as file:
            return exchange.export(snapshot, file, site)

    def import_models(self, file: File) -> Table:
        """Publish the models of such a file here. They stand until a plain `train` replaces them."""
        from haps_kg.learning import exchange

        with self._read() as snapshot:
            return exchange.import_models(self._store, snapshot, Path(file))

    def create_token(self, scopes: Sequence[str], *, user: str | None = None, label: str | None = None) -> Table:
        """Make a token for the service. Its secret is in this result, and nowhere else."""
        return tokens.create(self._store, scopes.split(",") if isinstance(scopes, str) else scopes, user, label)

    def tokens(self) -> Table:
        """The service's tokens, without their secrets."""
        return tokens.listing(self._store)

    def revoke_token(self, id: str) -> Table:
        """Revoke a token. A running service refuses it at once."""
        return tokens.revoke(self._store, id)

    @_served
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
        risk: float = DEFAULT_RISK,
        explain: bool = False,
    ) -> Table:
        """What one job will use and what to ask for. A script gives its #SBATCH lines; arguments override them.

        Raises NoAnswer where there is no evidence.
        """
        from haps_kg.sizing import predict, request

        count, gpu_type = _gpus(gpus)
        given = request.Request(
            site,
            partition,
            qos,
            self._only_user or user,
            name,
            application,
            array,
            nodes,
            cpus,
            count,
            gpu_type,
            _duration(time),
            _size(memory, "--memory"),
            version=version,
            runtime_environment=runtime_environment,
            params=params or {},
            params_from=_settings(params_from),
            private=bool(self._only_user),
        )
        with self._read() as snapshot:
            return predict.one(
                snapshot, request.from_script(os.fspath(script), given) if script else given, risk, explain
            )

    @_served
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
        from haps_kg.reports import front_plot
        from haps_kg.sizing.recommend import wish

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
            wanted = wish.Wish(
                application, version, runtime_environment, params or {}, _settings(params_from), tune or {},
                sites.split(",") if isinstance(sites, str) else sites, partition, wish.node_counts(nodes),
                _size(memory, "--memory"), tasks_per_node, wish.seconds_until(deadline), accounts or {}, grants or {},
                minimise, risk, campaign, runs, self._only_user or user,
            )  # fmt: skip
            with self._read() as snapshot:
                from haps_kg.sizing.recommend.answer import Recommender
                from haps_kg.workloads import regimes

                table = Recommender(snapshot, wanted).table()
                regimes.expected(snapshot, application, table.rows)
        if plot:
            front_plot.write(table, Path(plot))
        return table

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
        from haps_kg.sizing.recommend import wish

        goal = building.Goal(minimise, wish.seconds_until(deadline), budget, risk, user)
        effort = planner.Effort(fast, seconds, seed, learn)
        so_far = planner.SoFar(done or {}, _instant(since, "--since"), fan_outs or {})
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
        from haps_kg.sizing.recommend import wish

        named = sites.split(",") if isinstance(sites, str) else sites
        scope = space.Scope(
            application, params or {}, vary or {}, named, partition, wish.node_counts(nodes), cpus_per_node
        )
        errand = exploring.Errand(
            building.Goal(minimise, None, budget, risk, None), runs, _duration(time), _size(memory, "--memory"),
            accounts or {}, os.fspath(script), Path(workflow) if workflow else None, seed,
        )  # fmt: skip
        with self._read() as snapshot:
            return exploring.Explorer(snapshot, scope, errand, self._store.progress).table()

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
        return running.run(self._store, benchmarks, _site(tracking.chosen_site(site)), slurm)

    def maturity(self, *, application: str | None = None) -> Table:
        """Each application's level on the maturity ladder, and what it lacks for the next."""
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
        continues: str | None = None,
        tighten: bool = False,
        site: str | None = None,
    ) -> list[str]:
        """Record what a job runs, by default the one that this runs in. There it raises nothing, and returns faults."""
        labels = tracking.Labels(
            application, version, runtime_environment, campaign, params or {}, _path(params_from), metrics or {},
            _path(metrics_from), continues,
        )  # fmt: skip
        return tracking.track(self.path, None if job is None else str(job), labels, site, tighten)

    def collect(self, *, site: str | None = None, train: bool = True, haps_command: str | None = None) -> Table:
        """Store the tracked jobs that have ended. If SLURM fails, HapsError is raised and the records keep waiting."""
        from haps_kg.loop.collecting import collect

        command = haps_command or os.environ.get("HAPS_KG_HAPS_COMMAND")
        return collect(self._store, self._keeper, _site(tracking.chosen_site(site)), command, train)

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
        continues: str | None = None,
        site: str | None = None,
    ) -> Table:
        """Run sbatch with these words and advised limits, and track the job. The row has its id and exit code."""
        from haps_kg.loop import submitting

        build = application, version, runtime_environment
        labels = tracking.Labels(*build, campaign, params or {}, _path(params_from), continues=continues)
        choices = submitting.Choices(self._keeper, labels, _site(site), risk, allow_raise, retry, tighten, dry_run)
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
        return Tightener(self._store, _site(tracking.chosen_site(site)), risk).run(None if all else str(array), apply)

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
                snapshot, site, _instant(start, "--from"), risk, files[0], files[1], self._store.progress
            )
