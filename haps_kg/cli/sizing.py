"""Commands that learn from past jobs and size the next."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

from haps_kg.api import DEFAULT_RISK
from haps_kg.cli import options, views
from haps_kg.cli.console import Format, show
from haps_kg.cli.options import (
    Cpus,
    FormatOption,
    Gpus,
    Nodes,
    Partition,
    Qos,
    Risk,
    Site,
    StoreOption,
    Threads,
    opened,
)
from haps_kg.errors import HapsError

OneSite = Annotated[str | None, Option(help="The site. Default: the only one with jobs.")]


def train(
    site: Site = None,
    application: Annotated[str | None, Option(help="Only this application's campaign models.")] = None,
    campaign: Annotated[str | None, Option(help="Only campaign models, from this campaign's runs alone.")] = None,
    if_needed: Annotated[
        bool, Option("--if-needed", help="Only where there is enough new evidence, or drift. For cron.")
    ] = False,
    _threads: Threads = None,
    store: StoreOption = None,
    form: FormatOption = Format.table,
) -> None:
    """Fit models, test them on jobs that they have not seen, and publish those that pass."""
    result = opened(store).train(site=site, application=application, campaign=campaign, if_needed=if_needed)
    show(result, form, views.models)


def models(
    context: Context,
    site: Site = None,
    every: Annotated[bool, Option("--all", help="Retired and rejected models too.")] = False,
    roll_back: Annotated[
        int | None, Option("--roll-back", metavar="MODEL", help="Publish this retired model again.")
    ] = None,
    store: StoreOption = None,
    form: FormatOption = Format.table,
) -> None:
    """List the models, with how they did on jobs that they had not seen."""
    if context.invoked_subcommand:
        options.leading_store[:0] = [store] if store else []
        return
    graph = opened(store)
    show(graph.models(site=site, all=every) if roll_back is None else graph.roll_back(roll_back), form, views.models)


def export_models(
    file: Annotated[Path, Argument(help="Where to write.")],
    site: Annotated[str | None, Option(help="Leave out other sites' history models.")] = None,
    store: StoreOption = None,
    form: FormatOption = Format.table,
) -> None:
    """Write the published models to one file, for a store with no network to this one."""
    show(opened(store).export_models(file, site=site), form, views.models)


def import_models(
    file: Annotated[Path, Argument(help="A file of `models export`, from someone you trust.")],
    store: StoreOption = None,
    form: FormatOption = Format.table,
) -> None:
    """Publish the models of such a file here."""
    show(opened(store).import_models(file), form, views.models)


def predict(
    script: Annotated[Path | None, Argument(help="A job script, read as sbatch would. Options override it.")] = None,
    site: OneSite = None,
    partition: Partition = None,
    qos: Qos = None,
    user: Annotated[str | None, Option(help="Whose job it is. Default: yours.")] = None,
    name: Annotated[str | None, Option(help="The job's name: the best clue to which past jobs it is like.")] = None,
    application: Annotated[str | None, Option(help="The application, for jobs that are known by it.")] = None,
    version: options.Version = None,
    runtime_environment: options.Environment = None,
    param: options.Param = None,
    params_from: options.ParamsFrom = None,
    array: Annotated[str | None, Option(help="The array's indices, such as 0-99. The answer is for each task.")] = None,
    nodes: Nodes = None,
    cpus: Cpus = None,
    gpus: Gpus = None,
    time: Annotated[str | None, Option(help="The time that you would ask for.")] = None,
    memory: Annotated[
        str | None, Option("--memory", "--mem", help="The memory on each node that you would ask for.")
    ] = None,
    inputs: options.Input = None,
    input_size: options.InputSize = None,
    feature: options.Feature = None,
    comment: Annotated[str | None, Option(help="The job's comment, which rules may read.")] = None,
    risk: Risk = DEFAULT_RISK,
    explain: Annotated[
        bool, Option("--explain", help="Show the similar jobs, and the features that mattered.")
    ] = False,
    batch: Annotated[Path | None, Option(metavar="FILE", help="A run table of jobs to answer for, row by row.")] = None,
    server: options.Server = None,
    store: StoreOption = None,
    form: FormatOption = Format.table,
) -> None:
    """Say what a job will use and what to ask for. Exits 1 if there is no evidence."""
    graph = opened(store, server)
    if batch:
        what = (script, user, name, application, version, runtime_environment, param, params_from, array)
        if any((*what, partition, qos, nodes, cpus, gpus, time, memory, inputs, input_size, feature, comment, explain)):
            raise HapsError("--batch takes each job from its row. Besides it, give only --site and --risk.")
        return show(graph.predict_batch(batch, site=site, risk=risk), form, views.answers)
    result = graph.predict(
        script,
        site=site,
        partition=partition,
        qos=qos,
        user=user,
        name=name,
        application=application,
        version=version,
        runtime_environment=runtime_environment,
        params=options.pairs(param, "--param"),
        params_from=params_from,
        array=array,
        nodes=nodes,
        cpus=cpus,
        gpus=gpus,
        time=time,
        memory=memory,
        input=inputs,
        input_size=input_size,
        features=options.pairs(feature, "--feature"),
        comment=comment,
        risk=risk,
        explain=explain,
    )
    return show(result, form, views.answer)


def backtest(
    site: OneSite = None,
    start: Annotated[
        str | None,
        Option("--from", help="Replay jobs submitted from then on. Default: the last 30%."),
    ] = None,
    risk: Risk = DEFAULT_RISK,
    out: Annotated[Path | None, Option(metavar="FILE", help="Write each job's answer as CSV.")] = None,
    report: Annotated[Path | None, Option(metavar="FILE", help="Write an HTML report with plots.")] = None,
    _threads: Threads = None,
    store: StoreOption = None,
    form: FormatOption = Format.table,
) -> None:
    """Replay past jobs with only what was known then, to see how far the advice can be trusted."""
    show(opened(store).backtest(site=site, start=start, risk=risk, out=out, report=report), form, views.backtest)
