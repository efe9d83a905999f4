"""The grounds of a campaign model's answer, in words."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from haps_kg.models.campaign.inputs import ALLOCATION, label, shown
from haps_kg.models.shown import shower
from haps_kg.quantities import counted
from haps_kg.store.manifest import ModelEntry

if TYPE_CHECKING:
    from haps_kg.models.campaign.model import CampaignModel

_SHOWN_RUNS = 5
_LAWS = {"power": "a power law", "sum": "work plus overhead", "level": "the level of nearby runs"}


def evidence(entry: ModelEntry, model: "CampaignModel") -> str:
    table = model.table
    killed, bounds = entry.figures.get("killed"), int((table.runs - table.settled).sum())
    return (
        f"{entry.target}: {counted(entry.trained_jobs, 'run')}{f' ({bounds} as lower bounds)' if bounds else ''} at "
        f"{', '.join(entry.run_sites)}; with their configurations held out, accuracy {entry.figures['accuracy']:.2f}"
        + ("" if killed is None else f" and {killed:.0%} killed at a risk of 5%")
    )


def lines(model: "CampaignModel", question: pd.DataFrame, private: bool) -> list[str]:
    """With `private` no run is shown, since they may be anyone's."""
    name, inputs = model.quantity.name, model.inputs
    varied = list(dict.fromkeys([*inputs.varied_choices, *(axis.column for axis in inputs.varied_axes)]))
    apart = inputs.distances(question.reindex(columns=inputs.columns), model.table)[0]
    said = [f"Why this {name}.{'' if private else ' The closest runs:'}"]
    for _, run in model.table.iloc[np.argsort(apart, kind="stable")[: 0 if private else _SHOWN_RUNS]].iterrows():
        value = shower(name)(float(model.scale.back(np.array(run.level if run.settled else run.bound))))
        settings = ", ".join(f"{label(column)} {shown(run[column])}" for column in varied if pd.notna(run[column]))
        said.append(f"  {('' if run.settled else 'over ') + value:<16}{counted(run.runs, 'run'):<9}{settings}")
    return [*said, *_doublings(model, question), _shares(model, question)]


def _doublings(model: "CampaignModel", question: pd.DataFrame) -> list[str]:
    columns = [axis.column for axis in model.inputs.varied_axes]
    changes = {label(column): [column] for column in columns if column not in ALLOCATION}
    if allocation := [column for column in columns if column in ALLOCATION]:
        changes["nodes" if "nodes" in allocation else allocation[0]] = allocation
    now, factors = model.estimate(question)[0], {}
    for name, moved in changes.items():
        if now and all(column in question and question[column].notna().all() for column in moved):
            doubled = question.assign(**{column: question[column] * 2 for column in moved})
            factors[name] = model.estimate(doubled)[0] / now
    strongest = sorted(factors, key=lambda name: -max(factors[name], 1 / max(factors[name], 1e-9)))[:4]
    return [f"Twice the {name} would multiply it by {factors[name]:.2f}." for name in strongest]


def _shares(model: "CampaignModel", question: pd.DataFrame) -> str:
    blend, shares = model.blend, dict[str, float]()
    weights = blend.beyond if model.guess(question)[1].outside[0] > 0.1 else blend.within
    names = [*(_LAWS[law.kind.removeprefix("stiff ")] for law in blend.laws), "CatBoost on what a law misses"]
    for name, weight in zip(names, weights, strict=False):
        shares[name] = shares.get(name, 0) + weight
    parts = (
        f"{name} {share:.0%}" for name, share in sorted(shares.items(), key=lambda item: -item[1]) if share >= 0.01
    )
    return f"Weights, from held-out runs: {', '.join(parts)}."
