"""Finding the front among the candidates that fit.

Judging a candidate by SPARQL costs far more than predicting it, so only those on the front are judged, and each
limit that one breaks rules out all the others that break it too.
"""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from haps_kg.graph.sparql import Graph
from haps_kg.quantities import show_duration
from haps_kg.results import Row
from haps_kg.sites import feasibility
from haps_kg.sites.feasibility import VERDICTS, Case, Need
from haps_kg.sizing.recommend.candidates import Partition
from haps_kg.sizing.recommend.front import front
from haps_kg.sizing.recommend.wish import Wish
from haps_kg.sizing.waits import Waits

_SHAPE = ["nodes", "asked_cpus", "gpus"]
_COLUMN_OF = {"time": "time_limit", "memory": "memory", "nodes": "nodes", "cpus": "asked_cpus", "disk": "disk"}


def _whole(value: float) -> int | None:
    return int(value) if value > 0 else None


def verdict_of(cases: list[Case], used_qos: set[str]) -> Row:
    """Of one partition, under its best QoS."""
    if not cases:
        return {"verdict": "unsure", "reasons": feasibility.NOT_DESCRIBED, "qos": None}

    def rank(case: Case) -> tuple[object, ...]:
        broken = sum(finding["verdict"] == "no" for finding in case.findings)
        usual = case.place["isDefault"], case.place["qos"] in used_qos
        # The shortest that will do has the most room, unless it is so short as to be meant for tests.
        longest = case.place["qosTime"] or math.inf
        return VERDICTS.index(case.verdict), broken, -sum(map(bool, usual)), longest <= 4 * 3600, longest

    best = min(cases, key=rank)
    row = {"verdict": best.verdict, "reasons": feasibility.reasons_of(best), "qos": best.place["qos"]}
    if best.need.memory is None and best.verdict != "no":
        row |= {"verdict": "unsure", "reasons": f"{row['reasons']}; its memory is not known, so give --memory"}
    return row


@dataclass
class Search:
    graph: Graph
    partitions: list[Partition]
    frame: pd.DataFrame
    wish: Wish
    waits: Waits
    used_qos: set[str]
    judged: dict[int, Row] = field(default_factory=dict)  # verdict, reasons, qos and waits

    def __post_init__(self) -> None:
        frame = self.frame
        frame["asked_cpus"] = frame.held * [self.partitions[group].dialect.threads for group in frame.group]
        # All the runs at their estimates, but the last at its limit: SLURM reserves that much to start it.
        frame["charge"] = frame.cost * (self.wish.runs - 1) + frame.billed * frame.time_limit / 3600
        frame["grant"] = frame.site.map(dict(self.wish.grants)).astype(float)
        self._values = {name: frame[name].to_numpy(float) for name in ("group", *_SHAPE, *_COLUMN_OF.values())}
        # For each candidate and each place of its partition, how far past its limits it is known to be.
        self._excess = np.zeros((len(frame), max(1, *(len(one.places) for one in self.partitions))))
        for group, one in enumerate(self.partitions):
            self._excess[frame.group == group, max(len(one.places), 1) :] = math.inf

    def _over(self) -> np.ndarray:
        late = self.frame.time_limit / (self.wish.deadline_s or math.inf)
        dear = (self.frame.charge / self.frame.grant.clip(lower=1e-9)).fillna(0)
        return np.asarray(self._excess.min(axis=1) + np.log(late.clip(lower=1)) + np.log(dear.clip(lower=1)))

    def front(self) -> list[int]:
        while True:
            verdicts = pd.Series({i: VERDICTS.index(row["verdict"]) for i, row in self.judged.items()}, dtype=float)
            verdicts = verdicts.reindex(self.frame.index)
            # Until it is judged, a candidate is taken to be as sure as the surest of its partition.
            hoped = verdicts.where(verdicts < 2).groupby(self.frame.group).transform("min")
            frame = self.frame.assign(doubt=self.frame.doubt + verdicts.fillna(hoped).fillna(0) / 2)
            best = front(frame[(self._over() == 0) & (verdicts != 2)], self.wish.minimise)
            if not (new := [index for index in best if index not in self.judged]):
                return best
            # At first only a few, since what they break may rule out most of the rest.
            self._judge(new if self.judged else new[::4])

    def nearest(self) -> list[int]:
        """Where nothing fits: in each partition the candidate that comes closest, the closest first."""
        while True:
            over = pd.Series(self._over()).mask(lambda excess: excess == 0, self.frame.time_limit * 1e-12)
            best = over.sort_values(kind="stable").groupby(self.frame.group, sort=False).head(1).index.tolist()
            if not (new := [index for index in best if index not in self.judged]):
                return best
            self._judge(new)

    def candidate(self, index: int) -> Any:
        return self.frame.loc[index]

    def _need(self, index: int) -> Need:
        row = self.candidate(index)
        amounts = (row.memory, row.time_limit, row.nodes, row.asked_cpus, row.gpus)
        memory, time, nodes, cpus, gpus = map(_whole, amounts)
        return Need(memory, time, nodes, cpus, gpus, None, _whole(row.disk))

    def _open_places(self, index: int) -> dict[int, Row]:
        """Those not yet ruled out for it, or all if none is left."""
        every = dict(enumerate(self.partitions[self.frame.group[index]].places))
        return {column: place for column, place in every.items() if not self._excess[index, column]} or every

    def _judge(self, indices: list[int]) -> None:
        needs = {index: self._need(index) for index in indices}
        places = {index: self._open_places(index) for index in indices}
        pairs = [(place, needs[index]) for index in indices for place in places[index].values()]
        cases = iter(feasibility.judge(self.graph, pairs))
        for index in indices:
            own = [next(cases) for _ in places[index]]
            self.judged[index] = verdict_of(own, self.used_qos)
            for column, case in zip(places[index], own, strict=True):
                self._learn(index, column, case)
        for site, group in self.frame.loc[indices].groupby("site"):
            possible = [index for index in group.index if self.judged[index]["verdict"] != "no"]
            for index, wait in zip(possible, self.waits.of(str(site), list(map(self._request, possible))), strict=True):
                self.judged[index] |= wait
        for index in indices:
            self._hold_to_wish(index)

    def _request(self, index: int) -> Row:
        need, partition = self._need(index), self.partitions[self.frame.group[index]].name
        limits = {"advised_time_limit_s": need.time, "advised_memory_limit_bytes": need.memory}
        return {"partition": partition, "nodes": need.nodes, "cpus": need.cpus, "gpus": need.gpus, **limits}

    def _learn(self, index: int, column: int, case: Case) -> None:
        values, excess = self._values, np.zeros(len(self.frame))
        for finding in (finding for finding in case.findings if finding["verdict"] == "no"):
            name, nearest = _COLUMN_OF.get(finding.get("option") or ""), finding.get("nearest")
            if name and nearest and values[name][index] > nearest:
                # A cap on memory may be one on the whole job's, which fewer nodes could meet.
                bound = (values["nodes"] >= values["nodes"][index]) | (name != "memory")
                excess += np.log(np.fmax(values[name] / nearest, 1)) * bound
            elif finding.get("need") is None:  # whatever the size
                excess += 100
            elif finding["unit"] == "count":
                excess += np.all([values[name] == values[name][index] for name in _SHAPE], axis=0)
        own = values["group"] == values["group"][index]
        self._excess[:, column] = np.maximum(self._excess[:, column], excess * own)

    def _hold_to_wish(self, index: int) -> None:
        row, judged, faults = self.candidate(index), self.judged[index], []
        takes = row.time_limit + (judged.get("wait_high_s") or 0)
        if takes > (self.wish.deadline_s or math.inf):
            waiting = " with its wait" if judged.get("wait_high_s") else ""
            faults.append(
                f"may take {show_duration(takes)}{waiting}, "
                f"but the deadline is in {show_duration(self.wish.deadline_s or 0)}"
            )
        if row.charge > row.grant:
            faults.append(f"may cost {row.charge:,.0f} core-hours, but the grant has {row.grant:,.0f}")
        if faults:
            judged |= {
                "verdict": "no",
                "reasons": "; ".join(faults + [judged["reasons"]] * (judged["verdict"] == "no")),
            }
