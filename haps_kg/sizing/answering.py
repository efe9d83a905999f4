"""Answers for jobs that have not been submitted, from one site's published models."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from haps_kg import asker
from haps_kg.errors import HapsError, NoAnswer
from haps_kg.graph.manifest import ModelEntry
from haps_kg.graph.snapshot import Snapshot
from haps_kg.graph.triples import by_value
from haps_kg.ingest.pseudonyms import as_stored
from haps_kg.learning import history
from haps_kg.learning.predictor import Answers, Predictor
from haps_kg.learning.recall import Keyring
from haps_kg.learning.serving import SiteModels
from haps_kg.learning.targets import REQUEST, TARGETS, WAIT, Target
from haps_kg.results import Row

ANSWER_COLUMNS = [
    "predicted_runtime_s", "advised_time_limit_s", "predicted_memory_bytes", "advised_memory_limit_bytes",
    "predicted_energy_j", "predicted_wait_s", "wait_low_s", "wait_high_s",
]  # fmt: skip
_ASSUMABLE = ("partition", *REQUEST)


def check_risk(risk: float) -> None:
    if not 0.001 <= risk <= 0.5:
        raise HapsError(f"--risk is {risk:g}; expected a share from 0.001 to 0.5, such as 0.05 for 5%.")


def figures(target: Target, estimate: np.ndarray, low: np.ndarray, limit: np.ndarray) -> dict[str, list[int | None]]:
    """A target's part of the answer columns."""
    ranged = {"wait_low_s": np.where(np.isnan(limit), np.nan, low), "wait_high_s": limit} if target is WAIT else {}
    columns = {target.estimate: estimate, **ranged, **({target.limit: limit} if target.limit else {})}
    return {
        name: [None if math.isnan(value) else max(round(value), 1) for value in values.tolist()]
        for name, values in columns.items()
    }


@dataclass(frozen=True)
class Answered:
    """One target's answers to all the questions."""

    entry: ModelEntry
    predictor: Predictor
    questions: pd.DataFrame
    answers: Answers
    private: bool


class Sizer:
    def __init__(self, snapshot: Snapshot, site: str, private: bool = False) -> None:
        """With `private`, nothing in an answer comes from one job of another user."""
        if site not in snapshot.manifest.sites_with_jobs:
            raise NoAnswer(
                f"The store holds no jobs of {site}, so there is no model yet. "
                "Run `haps-kg ingest`, then `haps-kg train`."
            )
        if not any(model.site == site and model.status == "published" for model in snapshot.manifest.models):
            raise NoAnswer(f"There is no model of {site} yet. Make one with `haps-kg train`.")
        self.models, self.private = SiteModels.of(snapshot, site), private

    def default_user(self) -> str | None:
        """Whoever is asking; but a history of one person's jobs is theirs under whatever name."""
        users = self.models.distinct("user")
        return users[0] if len(users) == 1 else asker.name()

    def framed(self, requests: list[Row]) -> pd.DataFrame:
        """The requests in the history's terms. What no past job says cannot make a job unlike them."""
        jobs, snapshot = self.models.jobs, self.models.snapshot
        types = dict.fromkeys(history.TEXTS, "str") | dict.fromkeys(history.NUMBERS, "float64")
        frame = pd.DataFrame(requests, columns=list(types)).astype(types)
        for column in ("user", "name") if self.models.site in snapshot.manifest.keys else ():
            frame[column] = by_value(frame[column], partial(as_stored, snapshot.manifest, self.models.site, column))
        frame["nodes"] = frame.nodes.mask(frame.nodes.isna() & (frame.cpus == 1), 1)
        # An application stands for the name under which the user last ran it.
        if frame.application.notna().any():
            named = jobs.dropna(subset="application").drop_duplicates(["user", "application"], keep="last")
            found = frame[["user", "application"]].merge(named[["user", "application", "name"]], how="left")
            frame["name"] = frame.name.fillna(found.name).fillna(frame.application)
        frame["name"] = frame.name.fillna(frame.application)
        spellings = {name.lower(): name for name in self.models.distinct("partition")}
        frame["partition"] = by_value(frame.partition, lambda name: spellings.get(name.lower(), name))
        return frame.assign(submitted=self.models.now)

    def completed(self, given: pd.DataFrame) -> pd.DataFrame:
        """What a question leaves out is taken from the latest past job that agrees with most of what it says."""
        jobs = self.models.jobs
        unrecorded = [name for name in ("user", "name", *_ASSUMABLE) if not self.models.distinct(name)]
        hidden = [
            name for name in unrecorded if name != "user" or not self.private
        ]  # nobody's jobs are not the asker's
        given = given.assign(**{name: given[name].where(given.submitted.isna()) for name in hidden})
        given["family"] = history.family(given.name)
        filled = given.copy()
        for _, group in given.groupby([given[name].isna() for name in ("name", *_ASSUMABLE)]):
            said = [name for name in _ASSUMABLE if group[name].notna().all()]
            own = ["user", "family"] if group.name.notna().all() else ["user"]
            sources = np.full(len(group), -1)
            for fields in ([*own, *said], ["user", *said], own, said, ["user"], []):
                if (sources < 0).any() and ("user" in fields or not self.private):
                    sources = np.where(sources < 0, self.models.keys.last_with(fields, Keyring(group)(fields)), sources)
            for name in set(_ASSUMABLE) - set(said):
                filled[name] = filled[name].fillna(jobs[name].take(sources).set_axis(group.index)[sources >= 0])
        filled["gpu_type"] = filled.gpu_type.where(filled.gpus > 0)
        return filled

    def answer(
        self, given: pd.DataFrame, filled: pd.DataFrame, risk: float, targets: Iterable[Target] = TARGETS.values()
    ) -> dict[str, Answered]:
        caps, found = self.models.caps, {}
        for target in targets:
            if published := self.models.predictor(target):
                # The target's own request is never assumed: a limit must not lean on one that nobody made.
                own = {target.asked: given[target.asked]} if target.asked else {}
                questions = history.with_context(filled.assign(**own, application=filled.name), caps)
                answers = published[1].answer(questions, risk)
                if self.private and target is not WAIT:
                    answers.estimate[answers.own_jobs == 0] = np.nan
                found[target.name] = Answered(*published, questions, answers, self.private)
        return found


def answer_rows(given: pd.DataFrame, found: dict[str, Answered]) -> list[Row]:
    """A request that no model speaks to stands as it is."""
    columns: dict[str, list[int | None]] = {name: [None] * len(given) for name in ANSWER_COLUMNS}
    nothing = np.full(len(given), np.nan)
    for target in TARGETS.values():
        if target.name in found:
            answers = found[target.name].answers
            columns |= figures(target, answers.estimate, answers.low, answers.limit)
        elif target.asked:
            columns |= figures(target, nothing, nothing, given[target.asked].to_numpy(float))
    return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]
