"""What a site's description tells its models: the most that each partition gives, and how it samples memory."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from haps_kg import resources
from haps_kg.graph.snapshot import Snapshot
from haps_kg.graph.terms import mint
from haps_kg.models.targets import Floats

_USUAL_SAMPLING_S = 30  # SLURM's default JobAcctGatherFrequency
_MEMORY = ["node_memory", "memory_per_node", "memory_per_cpus"]


@dataclass(frozen=True)
class SiteLimits:
    caps: pd.DataFrame  # `memory_cap` and `time_cap` by partition, in lower case; under "", the most of any
    sampling_interval_s: float

    @classmethod
    def of(cls, snapshot: Snapshot, site: str) -> Self:
        return snapshot.remembered(("site limits", site), lambda: cls._selected(snapshot, site))

    @classmethod
    def _selected(cls, snapshot: Snapshot, site: str) -> Self:
        rows = snapshot.definitions.graph.select(
            resources.query_text("features/site-limits"), [{"site": mint("site", site)}]
        )
        facts = pd.DataFrame(rows, columns=[*_MEMORY, "time", "sampling_interval"], dtype=float)
        each = pd.DataFrame({"memory_cap": facts[_MEMORY].min(axis=1), "time_cap": facts.time}).fillna(np.inf)
        caps = each.groupby([row["partition"].lower() for row in rows]).max() if rows else each
        caps = pd.concat([caps, caps.max().to_frame("").T]).replace(np.inf, np.nan)
        return cls(caps, float(np.nan_to_num(facts.sampling_interval.max(), nan=_USUAL_SAMPLING_S)))

    def for_partitions(self, partitions: "pd.Series[str]") -> dict[str, Floats]:
        """Each job's caps. Of a list of partitions, a job may get the one that gives most."""
        codes, names = pd.factorize(partitions)
        lists = (name.lower().split(",") for name in (*names, ""))
        most = np.array([self.caps.reindex(some).to_numpy(float).max(axis=0) for some in lists])
        return dict(zip(self.caps.columns, most[codes].T, strict=True))


def within_cap(limit: Floats, asked: Floats, cap: Floats) -> Floats:
    """Advice never goes past what the partition gives. A request that already does is for the verdict to refuse."""
    return np.where(limit > cap, np.where(limit == asked, limit, cap), limit)


def past_cap(wanted: str, cap: str) -> str:
    return f"it may need {wanted}, but the partition gives only {cap}, so the risk is higher; try a larger partition"
