"""Commands that work with a live SLURM."""

import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

from haps_kg.api import DEFAULT_RISK
from haps_kg.cli import options
from haps_kg.cli.console import Format, harmless, print_table, reshaped, show, tell
from haps_kg.cli.options import FormatOption, Risk, StoreOption, Threads, opened, pairs
from haps_kg.cli.usage import Command
from haps_kg.errors import HapsError, Unreachable
from haps_kg.loop.tracking import NONE_PENDING, inside_a_job
from haps_kg.quantities import parse_duration, sbatch_time
from haps_kg.results import Table
from haps_kg.slurm import sbatch

Application = Annotated[str | None, Option(help="The application that the job runs.")]
Version = Annotated[str | None, Option(help="Its version.")]
Campaign = Annotated[str | None, Option(help="The campaign that the job is part of.")]
Continues = Annotated[str | None, Option(metavar="JOB", help="The job that this one restarts from.")]
ThisSite = Annotated[
    str | None, Option(help="This cluster's name in the store. Default: HAPS_KG_SITE, else SLURM's ClusterName.")
]
Tighten = Annotated[bool, Option("--tighten", help="Let `tighten --all` lower this job's limit while it is pending.")]
Every = Annotated[str, Option(help="With --watch: the pause between passes, such as 30s.")]
_LEAST_PAUSE_S = 2


class NeverFailsAJob(Command):
    """In a job, even a wrong call is only a warning."""

    def _guarded(self, step: Callable[[], Any]) -> Any:
        try:
            return step()
        except Exit:
            raise
        except Exception as error:
            if not inside_a_job():
                raise
            tell(f"haps-kg track: nothing was recorded: {getattr(error, 'format_message', error.__str__)()}")
            raise Exit from None

    def parse_args(self, ctx: Any, args: list[str]) -> Any:
        return self._guarded(lambda: Command.parse_args(self, ctx, args))

    def invoke(self, ctx: Any) -> Any:
        return self._guarded(lambda: Command.invoke(self, ctx))


class WrapsSbatch(Command):
    """Its own options may stand anywhere among sbatch's, before the script."""

    def parse_args(self, ctx: Any, args: list[str]) -> Any:
        own = {
            spelling[2:]: not getattr(option, "is_flag", False)
            for option in self.get_params(ctx)
            for spelling in option.opts
            if spelling.startswith("--")
        }
        call = sbatch.parse(args, extra=own)
        # -i stays sbatch's, though --input is ours.
        ours = [one for one in call.options if one.name in own and one.words[0].partition("=")[0] == f"--{one.name}"]
        theirs = replace(call, options=tuple(option for option in call.options if option not in ours))
        return super().parse_args(ctx, [*(word for option in ours for word in option.words), "--", *theirs.words])


def track(
    job: Annotated[str | None, Option(help="The job, task or array. Default: the one that this runs in.")] = None,
    application: Application = None,
    version: Version = None,
    runtime_environment: options.Environment = None,
    campaign: Campaign = None,
    param: options.Param = None,
    params_from: options.ParamsFrom = None,
    metric: Annotated[
        list[str] | None, Option(metavar="NAME=NUMBER", help="A figure that the run reports. Repeatable.")
    ] = None,
    metrics_from: Annotated[Path | None, Option(metavar="FILE", help="Read metrics from such a file.")] = None,
    inputs: options.Input = None,
    input_size: options.InputSize = None,
    feature: options.Feature = None,
    continues: Continues = None,
    tighten: Tighten = False,
    site: ThisSite = None,
    store: StoreOption = None,
) -> None:
    """Record what a job runs, for `collect` to store. Inside a job it always exits 0."""
    faults = opened(store).track(
        job,
        application=application,
        version=version,
        runtime_environment=runtime_environment,
        campaign=campaign,
        params=_settings(param, "--param"),
        params_from=params_from,
        metrics=_settings(metric, "--metric"),
        metrics_from=metrics_from,
        input=inputs,
        input_size=input_size,
        features=_settings(feature, "--feature"),
        continues=continues,
        tighten=tighten,
        site=site,
    )
    for fault in faults:
        tell(f"haps-kg track: {fault}")


def _settings(words: list[str] | None, option: str) -> dict[str, str]:
    """In a job, one that is malformed, as by an empty shell variable, does not cost the rest."""
    found: dict[str, str] = {}
    for word in words or ():
        try:
            found |= pairs([word], option)
        except HapsError as error:
            if not inside_a_job():
                raise
            tell(f"haps-kg track: {error}")
    return found


def submit(
    words: Annotated[
        list[str] | None, Argument(metavar="[SBATCH OPTIONS] SCRIPT [ARGUMENTS]", help="As for sbatch.")
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Print the sbatch command, and submit nothing.")] = False,
    risk: Risk = DEFAULT_RISK,
    allow_raise: Annotated[
        bool, Option("--allow-raise", help="Also raise a limit, or set one that you left out.")
    ] = False,
    retry: Annotated[
        bool, Option("--retry", help="If it dies at a lowered limit, have `collect` resubmit it once, as you wrote it.")
    ] = False,
    tighten: Tighten = False,
    application: Application = None,
    version: Version = None,
    runtime_environment: options.Environment = None,
    campaign: Campaign = None,
    param: options.Param = None,
    params_from: options.ParamsFrom = None,
    inputs: options.Input = None,
    input_size: options.InputSize = None,
    feature: options.Feature = None,
    continues: Continues = None,
    site: ThisSite = None,
    server: options.Server = None,
    store: StoreOption = None,
) -> None:
    """Run sbatch with advised limits, and track the job. If haps-kg fails, the job is submitted unchanged."""
    result = opened(store, server).submit(
        *(words or ()),
        dry_run=dry_run,
        risk=risk,
        allow_raise=allow_raise,
        retry=retry,
        tighten=tighten,
        application=application,
        version=version,
        runtime_environment=runtime_environment,
        campaign=campaign,
        params={name: value for name, _, value in (word.partition("=") for word in param or ())},
        params_from=params_from,
        input=inputs,
        input_size=input_size,
        features={name: value for name, _, value in (word.partition("=") for word in feature or ())},
        continues=continues,
        site=site,
    )
    [row] = result
    if text := row["sbatch"] or (dry_run and row["command"]):
        print(harmless(text), flush=True)
    for note in result.notes:
        tell(note)
    raise Exit(row["exit_code"])


def _watching(
    every: str, one_pass: Callable[[], Table], print_it: Callable[[Table], None], until: str | None = None
) -> None:
    """Only news is printed. After a fault the pauses grow, so that a struggling SLURM is left in peace."""
    pause, failures, said = parse_duration(every, "--every"), 0, list[str]()
    if pause < _LEAST_PAUSE_S:
        raise HapsError(f"--every is {every}; expected at least {_LEAST_PAUSE_S}s, to spare SLURM.")
    while True:
        try:
            table, failures = one_pass(), 0
        except (Unreachable, OSError) as error:
            table, failures = Table([], [], [str(error)]), min(failures + 1, 4)
        if table.rows:
            print_it(Table(table.columns, table.rows))
        for note in (note for note in table.notes if note not in said):
            tell(note)
        said = table.notes
        if until and any(note.startswith(until) for note in said):
            return
        time.sleep(pause * 2**failures)


def collect(
    watch: Annotated[bool, Option("--watch", help="Keep collecting until stopped.")] = False,
    every: Every = "5m",
    train: Annotated[bool, Option(help="Refit models when there is enough new evidence.")] = True,
    haps_command: Annotated[
        str | None, Option(metavar="COMMAND", help="Prints HAPS job records as JSON. Default: HAPS_KG_HAPS_COMMAND.")
    ] = None,
    site: ThisSite = None,
    server: options.Server = None,
    _threads: Threads = None,
    store: StoreOption = None,
    form: FormatOption = Format.table,
) -> None:
    """Store the tracked jobs that have ended, with what sacct measured, and retrain when needed."""

    def one_pass() -> Table:
        return opened(store, server).collect(site=site, train=train, haps_command=haps_command)

    return _watching(every, one_pass, lambda table: show(table, form)) if watch else show(one_pass(), form)


def tighten(
    array: Annotated[str | None, Argument(metavar="ARRAY_ID", help="The array, or a single pending job.")] = None,
    every_job: Annotated[bool, Option("--all", help="Every pending job of yours that opted in.")] = False,
    apply: Annotated[
        bool, Option("--apply", help="Make the changes, which are final. Otherwise only show them.")
    ] = False,
    watch: Annotated[
        bool, Option("--watch", help="Go on until no task is pending; with --all, until stopped.")
    ] = False,
    every: Every = "2m",
    risk: Risk = DEFAULT_RISK,
    site: ThisSite = None,
    store: StoreOption = None,
    form: FormatOption = Format.table,
) -> None:
    """Lower the time limit of an array's pending tasks, from those that have run."""

    def one_pass() -> Table:
        return opened(store).tighten(array, all=every_job, apply=apply, risk=risk, site=site)

    def view(table: Table) -> None:
        limits = {"from": "time_limit_s", "to": "advised_time_limit_s"}
        print_table(
            reshaped(
                table,
                lambda row: (
                    {"job": row["job_id"], "tasks": row["tasks"]}
                    | {name: sbatch_time(row[column]) for name, column in limits.items()}
                    | {"outcome": row["outcome"], "why": row["evidence"]}
                ),
            )
        )

    if watch:
        return _watching(every, one_pass, lambda table: show(table, form, view), array and NONE_PENDING)
    return show(one_pass(), form, view)
