"""A job's energy from rows that each cover the same period, and whether it was the job's alone."""

import numpy as np
import pandas as pd

from haps_kg.rdf.triples import MOST_LINKED_NODES
from haps_kg.slurm import hosts


def fold_energy(jobs: pd.DataFrame, steps: pd.DataFrame) -> "pd.Series[float]":
    def total(chosen: "pd.Series[bool]") -> "pd.Series[float]":
        return steps._energy[chosen].groupby(steps.owner).sum(min_count=1).reindex(jobs.index)

    extern, srun = total(steps.step == "extern"), total(steps.is_srun)
    script = total(~steps.is_srun & (steps.step != "extern"))
    # The script's step meters the first node throughout, the sruns on it included.
    spread = jobs.nodes > 1
    from_steps = extern.fillna(script.fillna(srun).mask(spread, srun.mask(script > srun, script)))
    # Without .extern, SLURM gives the job the sum of its steps, which counts the first node twice.
    summed = np.isclose(jobs._energy, script.fillna(0) + srun.fillna(0), rtol=0.01) & extern.isna()
    return jobs._energy.mask(summed | jobs._energy.isna(), from_steps)


def shared_nodes(jobs: pd.DataFrame) -> "pd.Series[bool]":
    """Which metered jobs had a node in common with another job of the dump while both ran."""
    shared = pd.Series(False, jobs.index)
    if jobs.energy_j.isna().all():
        return shared
    placed = jobs[["node_list", "started", "ended", "site"]].dropna(subset=["node_list", "started", "ended"])
    # A job on many nodes has them whole nearly everywhere, and spelling them all out would be slow.
    names = {text: hosts.few(text, MOST_LINKED_NODES) for text in placed.node_list.unique().tolist()}
    runs = placed.assign(node=placed.node_list.astype(object).map(names), job=placed.index)
    runs = runs.explode("node", ignore_index=True).dropna(subset="node").sort_values("started")
    node = [runs.site.fillna(""), runs.node]
    busy_until = runs.ended.groupby(node).cummax().groupby(node).shift()
    next_start = runs.started.groupby(node).shift(-1)
    slack = 2  # seconds: one job's end and the next one's start are stamped apart
    shared[runs.job[(runs.started < busy_until - slack) | (next_start < runs.ended - slack)].unique()] = True
    return shared & jobs.energy_j.notna()
