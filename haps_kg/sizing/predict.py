"""The whole answer for one job, from the most specific model that passed its test."""

import math
from dataclasses import replace

from haps_kg.errors import HapsError, NoAnswer, unknown
from haps_kg.models import registry, sharing
from haps_kg.models.features import Features
from haps_kg.results import Row, Table, table_of
from haps_kg.sites import places
from haps_kg.sites.allocation import used_threads
from haps_kg.sites.rulebook import Rulebook
from haps_kg.sizing import history
from haps_kg.sizing.answer import ESTIMATE_COLUMNS, Answer
from haps_kg.sizing.answering import check_risk
from haps_kg.sizing.placing import ModelAnswer, placed
from haps_kg.sizing.request import ASKED, Request
from haps_kg.slurm.resources import Need
from haps_kg.sources import input_size
from haps_kg.store.snapshot import Snapshot

COLUMNS = [
    *ASKED, input_size.COLUMN, *ESTIMATE_COLUMNS, "advised_disk_bytes", "energy_scope", "simulated", "risk",
    "sbatch", "all_sbatch", "verdict", "reasons", "model", "evidence", "warnings", "explanation", "enough_time_s",
    "backfill",
]  # fmt: skip
_APPLICATIONS = "SELECT ?name { [] a haps:Application ; haps:name ?name }"


def no_campaign_model(snapshot: Snapshot, application: str, private: bool = False) -> HapsError:
    """A process's name comes from its job's name, so with `private` only those that `models` lists are suggested."""
    names = [row["name"] for row in snapshot.graph.select(_APPLICATIONS)]
    names = [name for name in names if not private or any(m.application == name for m in snapshot.manifest.models)]
    if names and application not in names:
        return unknown("application", application, names)
    return NoAnswer(f"There is no model of {application} yet. Ingest a few of its runs, then run `haps-kg train`.")


def table(snapshot: Snapshot, request: Request, risk: float, explain: bool) -> Table:
    request = replace(request, features=Features.of(snapshot.definitions).checked(request.features))
    answer = one(snapshot, request, risk, explain)
    columns = list(dict.fromkeys([*COLUMNS, *request.features, *answer.params, *answer.metrics]))
    return table_of(columns, [request.row() | answer.row()], [])


def one(snapshot: Snapshot, request: Request, risk: float, explain: bool = False) -> Answer:
    check_risk(risk)
    request = replace(request, features=Features.of(snapshot.definitions).checked(request.features))
    specific = bool(request.params or request.params_from or request.version or request.runtime_environment)
    if specific and not request.application:
        raise HapsError("Parameters, a version and an environment belong to an application. Add --application.")
    request, answer = _model_answer(snapshot, request, risk, explain, specific)
    rulebook = Rulebook.of(snapshot.definitions)
    found = placed(rulebook, request.question, answer)
    if request.job.partition or (found.partition or "").lower() in ("", (answer.partition or "").lower()):
        return found
    # The model's caps and its wait were those of another partition.
    there = request.asking(replace(request.job, partition=found.partition))
    again = _model_answer(snapshot, there, risk, explain, specific)[1]
    return placed(rulebook, request.question, replace(again, partition=answer.partition))


def _at_its_site(snapshot: Snapshot, request: Request, site: str | None) -> Request:
    """A script that names no partition goes to the default one, whatever past jobs did."""
    request = replace(request, site=registry.choose_site(snapshot, site))
    usual = {
        place.partition
        for place in places.usual(Rulebook.of(snapshot.definitions).site(request.site or ""), request.job)
    }
    known = request.question.is_script and not request.job.partition and len(usual) == 1
    return request.asking(replace(request.job, partition=usual.pop().name)) if known else request


def _model_answer(
    snapshot: Snapshot, request: Request, risk: float, explain: bool, specific: bool
) -> tuple[Request, ModelAnswer]:
    answer = _of_campaign(snapshot, request, risk, explain, specific) if request.application else None
    if answer is None:
        return request, history.one(snapshot, _at_its_site(snapshot, request, request.site), risk, explain)
    allocation = Need(
        nodes=answer.need.nodes, cpus=answer.need.cpus, gpus=answer.need.gpus, gpu_type=request.job.gpu_type
    )
    return (request if request.question.is_script else request.asking(request.job.changed(allocation))), answer


def _of_campaign(
    snapshot: Snapshot, request: Request, risk: float, explain: bool, specific: bool
) -> ModelAnswer | None:
    from haps_kg.models.campaign import explanation, serving
    from haps_kg.sizing.campaign import CampaignSizer, prefers_campaign
    from haps_kg.sizing.waits import Waits

    application = request.application or ""
    chosen = serving.entries(snapshot, application, request.version, request.runtime_environment)
    if not chosen:
        if request.params or request.params_from or not any(model.site for model in snapshot.manifest.models):
            raise no_campaign_model(snapshot, application, request.private)
        return None
    sizer = CampaignSizer.of(snapshot, chosen)
    values, taken = sizer.parameters(request.params, request.params_from)
    ran_at = {site for entry in chosen.values() for site in entry.run_sites}
    if not request.site and len(ran_at) > 1:
        raise HapsError(
            f"{application} has run at {', '.join(sorted(ran_at))}. Choose with --site, or use `haps-kg recommend`."
        )
    request = _at_its_site(snapshot, request, request.site or min(ran_at))
    if not prefers_campaign(snapshot, chosen, request.site or "", specific):
        return None
    row: Row = request.row() | values
    if request.question.is_script:
        partition = Rulebook.of(snapshot.definitions).site(request.site or "").partition(request.job.partition)
        if partition.iri or request.job.used_threads:
            row["cpus"] = math.ceil(row["cpus"] / used_threads(request.job, partition.node)) * partition.threads
    sizer.require_answerable(row)
    forecasts = sizer.forecast(sizer.framed([row]), risk)
    question = forecasts.questions.to_dict("records")[0]
    row |= {name: int(question[name]) if question[name] > 0 else None for name in ("nodes", "cpus", "gpus")}
    for name in ("version", "runtime_environment"):
        row[name] = row[name] or sharing.unless_hidden(getattr(sizer.main.entry, name))
    row["memory_limit_bytes"] = round(asked) if (asked := question["memory_limit_bytes"]) > 0 else None
    row["partition"] = sharing.unless_hidden(question["partition"]) if isinstance(question["partition"], str) else None
    answer = sizer.answer(forecasts, 0, question, risk).about(row).warning(taken)
    answer = replace(
        Waits(snapshot, request.user).added_to([answer], row)[0],
        evidence="\n".join(explanation.evidence(one.entry, one.model) for one in sizer.published.values()),
        explanation=sizer.explain(forecasts, request.private) if explain else None,
    )
    table = sizer.main.model.table
    ran = table[table.site == row["site"]].reindex(columns=["partition", "qos"])
    partitions = sharing.usable(ran.partition.dropna(), (request.job.partition or "").split(","))
    qos = sharing.usable(ran.qos.dropna(), [request.job.qos])
    return ModelAnswer(answer, answer.nodes, answer.partition, partitions, qos, request.private)
