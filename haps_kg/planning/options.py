"""The ways in which a step could run, each of which passes `fit`."""

import math
from dataclasses import dataclass

from scipy.special import ndtri

from haps_kg.errors import NoAnswer
from haps_kg.planning.problem import Option
from haps_kg.results import Row
from haps_kg.sites import places
from haps_kg.sites.feasibility import Judgement, judge, preference
from haps_kg.sites.fitting import on_fewest_nodes
from haps_kg.sites.rulebook import Partition, Rulebook
from haps_kg.sizing.offers import Offer, verdict_row
from haps_kg.sizing.recommend.answer import Recommender
from haps_kg.sizing.recommend.request import RecommendRequest
from haps_kg.sizing.waits import Waits
from haps_kg.slurm.resources import Need, Resources
from haps_kg.store.snapshot import Snapshot


def evenly_spaced(count: int, most: int) -> set[int]:
    """Up to `most` positions among `count`, with the first and the last."""
    return {round(at * (count - 1) / (most - 1)) for at in range(most)} if count else set()


def as_option(row: Row, site: int, output: float | None, risk: float, cautious: bool = False) -> Option:
    """Amounts are means, which count doubt against an option; or if `cautious`, what it keeps to at the risk."""
    estimate, limit = row["predicted_runtime_s"], row["advised_time_limit_s"]
    spread = max(math.log(limit / estimate), 0) / max(float(ndtri(1 - risk)), 0.5)
    mean = math.exp(spread**2 / 2)
    factor = max(limit / estimate, mean) if cautious else mean
    wait = row.get("wait_high_s" if cautious else "predicted_wait_s") or 0
    size = (row.get("advised_disk_bytes") or 0) if output is None else output
    cost, energy = row["predicted_core_hours"] * factor, (row.get("predicted_energy_j") or 0) * mean
    return Option(site, int(row["nodes"]), wait + estimate * factor, cost, energy, size, spread, row)


def recommended(snapshot: Snapshot, request: RecommendRequest) -> list[Row]:
    """One site's Pareto front, or with the verdict "no", what comes nearest."""
    try:
        return Recommender(snapshot, request).table().rows
    except NoAnswer as why:
        return [{"site": request.sites[0], "verdict": "no", "reasons": str(why)}]


@dataclass(frozen=True)
class Placer:
    """For needs that are already known."""

    snapshot: Snapshot
    waits: Waits

    @property
    def rulebook(self) -> Rulebook:
        return Rulebook.of(self.snapshot.definitions)

    def place(self, need: Need, site_name: str, partition: str | None, account: str | None, tasks: int = 1) -> Row:
        """In the surest, plainest and then cheapest partition. Service and GPU ones must be named, or needed."""
        site, kinds = self.rulebook.site(site_name), ("gpu",) if need.gpus else ("cpu", "large-memory")
        chosen = [site.partition(partition)] if partition or not site.partitions else site.partitions
        if not (
            chosen := [one for one in chosen if not site.partitions or (one.iri if partition else one.kind in kinds)]
        ):
            return {"site": site_name, "verdict": "no", "reasons": f"it has no {partition or kinds[0]} partition"}
        offers, seconds = {one: _offer(one, need, account, tasks) for one in chosen}, need.time or 1
        asked = [
            (place, offers[one].lasting(seconds, need.disk)) for one in chosen for place in places.within(one, account)
        ]

        def rank(one: Judgement) -> tuple[object, ...]:
            own, cost = preference(one), offers[one.place.partition].bill.cores
            return own.verdict, own.broken, own.is_for_other_jobs, own.is_special, cost, own

        best = min(judge(self.rulebook, asked), key=rank)
        offer = offers[best.place.partition]
        energy = offer.bill.power and offer.bill.power * seconds
        row = verdict_row(best) | offer.costs(seconds) | {
            "nodes": offer.job.nodes,
            "cpus": offer.cores * best.place.partition.threads,
            "gpus": offer.job.gpu_count or None,
            "predicted_runtime_s": seconds,
            "advised_time_limit_s": seconds,
            "advised_memory_limit_bytes": need.memory,
            "predicted_energy_j": energy,
            "energy_scope": energy and "rated",
        }  # fmt: skip
        return row | self.waits.of(site_name, [row])[0]


def _offer(partition: Partition, need: Need, account: str | None, tasks: int) -> Offer:
    """With no node count, on the fewest that hold it."""
    nodes = on_fewest_nodes(Resources().changed(need), partition).nodes or 1
    wanted = Resources(
        account=account, nodes=nodes, tasks_per_node=tasks, gpus=math.ceil((need.gpus or 0) / nodes),
        gpu_type=need.gpu_type, memory=need.memory,
    )  # fmt: skip
    return Offer.of(partition, wanted, math.ceil((need.cpus or nodes) / nodes / partition.threads))
