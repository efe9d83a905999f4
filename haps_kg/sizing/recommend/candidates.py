"""The allocations worth considering in each partition, with what each would take."""

import itertools
import math
from functools import cache

import numpy as np
import pandas as pd

from haps_kg.errors import HapsError
from haps_kg.models.campaign.inputs import ALLOCATION, PLACE
from haps_kg.models.campaign.quantities import OUTPUT
from haps_kg.results import Row
from haps_kg.sites.rulebook import Partition, Rulebook
from haps_kg.sizing.campaign import CampaignSizer, Forecasts
from haps_kg.sizing.offers import Offer
from haps_kg.sizing.recommend.request import MOST_CANDIDATES, RecommendRequest
from haps_kg.slurm.resources import Resources

EVIDENCE_KINDS = ("within the runs", "extrapolated", "borrowed")
_STEPS = sorted({round(factor * 2**power) for power in range(17) for factor in (1, 1.25, 1.5)})
_CHUNK = 10_000


def partitions(sizer: CampaignSizer, sites: list[str], only: str | None) -> list[Partition]:
    """Those that the application has run in, and the others of the same kind."""
    ran = sizer.main.model.table.reindex(columns=[*PLACE, *ALLOCATION])
    kinds = {kind for gpus in ran.gpus.unique() for kind in (("gpu",) if gpus > 0 else ("cpu", "large-memory"))}
    found = []
    for site in map(Rulebook.of(sizer.snapshot.definitions).site, sites):
        used = {name.lower(): site.partition(name) for name in ran.partition[ran.site == site.name].dropna()}
        wanted = (*used, (only or "").lower())
        own = [one for one in site.partitions if one.kind in kinds or (one.name or "").lower() in wanted]
        own += [one for one in used.values() if not one.iri]
        found += own or [site.partition(None)] * (not site.partitions)
    return [one for one in found if not only or (one.name or "").lower() == only.lower()]


def _spread(seen: "pd.Series[float]", highest: float) -> list[float]:
    """What was seen; and if that varied, steps from its least up to `highest`."""
    values = set(seen.dropna().tolist())
    steps = {step for step in _STEPS if min(values) <= step <= highest} if len(values) > 1 else set()
    return sorted(values | steps)


def _node_shapes(ran: pd.DataFrame, partition: Partition) -> list[tuple[float, float]]:
    """The cores and GPUs of one node. Cores are NaN where neither the runs nor the site tell."""
    here, node = ran[ran.site == partition.site.name], partition.node
    exact = here[here.partition.astype("str").str.lower() == (partition.name or "").lower()]
    here = exact if here.partition.notna().any() else here
    like = here if len(here) else ran
    each = like[["cores", "gpus"]].div(like.nodes.fillna(1), axis=0).apply(np.ceil).drop_duplicates()
    whole, fitting = node.cores_per_node or math.nan, each.cores[each.cores <= (node.cores_per_node or math.inf)]
    if (each.gpus > 0).any() and (len(here) or partition.kind in (None, "gpu")):
        # Cores and GPUs go together, so only the pairs that ran are tried.
        pairs = zip(np.fmin(each.cores, whole), np.fmin(each.gpus, node.gpus_per_node or math.inf), strict=True)
        return sorted(set(pairs))
    if fitting.empty:
        return [(whole, 0)]
    counts = _spread(fitting, fitting.max()) if len(here) else {fitting.max(), node.cores_per_node or fitting.max()}
    return [(cores, 0) for cores in sorted(counts)]


def _shapes(ran: pd.DataFrame, partition: Partition, request: RecommendRequest) -> list[Row]:
    counts = list(request.nodes) or _spread(ran.nodes, 2 * ran.nodes.max()) or [1]
    counts = [count for count in counts if count <= request.most_nodes] or [int(request.most_nodes)]
    return [
        {"nodes": nodes, "cpus": nodes * cores * partition.threads, "gpus": nodes * gpus}
        for nodes, (cores, gpus) in itertools.product(counts, _node_shapes(ran, partition))
    ]


def questions(
    sizer: CampaignSizer, found: list[Partition], request: RecommendRequest, base: Row, tuned: dict[str, list[object]]
) -> list[Row]:
    ran = sizer.main.model.table.reindex(columns=[*PLACE, *ALLOCATION]).astype(dict.fromkeys(ALLOCATION, float))
    shapes = [_shapes(ran, partition, request) for partition in found]
    if (count := sum(map(len, shapes)) * math.prod(map(len, tuned.values()))) > MOST_CANDIDATES:
        raise HapsError(f"That is {count:,} candidates, and the most is {MOST_CANDIDATES:,}. Narrow --nodes or --tune.")
    settings = [dict(zip(tuned, values, strict=True)) for values in itertools.product(*tuned.values())]
    return [
        base | shape | setting | {"site": one.site.name, "partition": one.name, "gpu_type": None, "group": index}
        for index, one in enumerate(found)
        for shape in shapes[index]
        for setting in settings
    ]


def _columns(sizer: CampaignSizer, forecasts: Forecasts) -> pd.DataFrame:
    time, nothing = forecasts.by_target["time"], np.full(len(forecasts.questions), np.nan)
    frame = forecasts.questions[["site", "partition", "nodes", "cores", "cpus", "gpus"]].assign(
        time=time.estimate,
        time_limit=forecasts.limits["time"],
        memory=forecasts.limits.get("memory", nothing),
        disk=forecasts.limits.get(OUTPUT, nothing),
        doubt=np.where(time.placed.borrowed, 2, time.placed.outside > 0.01),
        energy=nothing,
        scope="",
    )
    if energy := forecasts.by_target.get("energy"):
        ran = sizer.published["energy"].model.table.iloc[energy.placed.nearest]
        # Energy does not carry over from one machine to another.
        own = ~energy.placed.borrowed
        frame["energy"] = np.where(own, energy.estimate, np.nan)
        frame["scope"] = np.where(own, ran.energy_scope.to_numpy(object), "")
    return frame


def assessed(sizer: CampaignSizer, found: list[Partition], rows: list[Row], request: RecommendRequest) -> pd.DataFrame:
    """A row for each candidate: its estimates and limits, the cores that it must hold, and its cost."""
    chunks = (sizer.framed(rows[first : first + _CHUNK]) for first in range(0, len(rows), _CHUNK))
    frame = pd.concat([_columns(sizer, sizer.forecast(chunk, request.risk)) for chunk in chunks], ignore_index=True)
    frame["group"] = [row["group"] for row in rows]
    frame["memory"] = request.memory or frame.memory
    frame["disk"] = frame.disk if request.checks_disk else np.nan
    offers = _offers(found, frame, request)
    frame["offer"], frame["held"] = np.array(offers), [offer.cores for offer in offers]
    frame["billed"], power = (
        [offer.bill.cores for offer in offers],
        np.array([offer.bill.power for offer in offers], float),
    )
    frame["cost"] = frame.billed * frame.time / 3600
    rated = frame.energy.isna() & ~np.isnan(power)
    return frame.assign(energy=frame.energy.mask(rated, power * frame.time), scope=frame.scope.mask(rated, "rated"))


def _offers(found: list[Partition], frame: pd.DataFrame, request: RecommendRequest) -> list[Offer]:
    @cache
    def offer(group: int, nodes: int, cores: int, gpus: int, memory: int) -> Offer:
        wanted = Resources(
            account=request.accounts.get(found[group].site.name), nodes=nodes, tasks_per_node=request.tasks_per_node,
            gpus=math.ceil(gpus / nodes), memory=memory or None,
        )  # fmt: skip
        return Offer.of(found[group], wanted, max(math.ceil(cores / nodes), 1))

    shapes = frame[["group", "nodes", "cores", "gpus", "memory"]].astype(float).fillna(0).astype(np.int64)
    return [offer(*shape) for shape in shapes.to_numpy().tolist()]
