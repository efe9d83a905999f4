"""From a workflow's tasks to the problem of placing them."""

import json
import math
from dataclasses import dataclass, replace

import numpy as np

from haps_kg import resources
from haps_kg.errors import HapsError, NoAnswer, unknown
from haps_kg.models.campaign import serving
from haps_kg.planning.options import Placer, as_option, recommended
from haps_kg.planning.problem import AIMS, Option, Problem, urgent_first
from haps_kg.planning.tasks import Task
from haps_kg.planning.workflow import Allowance, Workflow
from haps_kg.progress import Progress
from haps_kg.quantities import counted, evenly_spaced
from haps_kg.sites.verdict import NO
from haps_kg.sizing.answer import Answer
from haps_kg.sizing.answering import check_risk
from haps_kg.sizing.predict import no_campaign_model
from haps_kg.sizing.recommend.request import RecommendRequest
from haps_kg.sizing.waits import Waits
from haps_kg.store.snapshot import Snapshot

_MOST_AT_A_SITE = 12


@dataclass(frozen=True)
class Goal:
    aim: str
    deadline_s: float | None
    budget: float | None  # billed core-hours
    risk: float
    user: str | None

    def check(self) -> None:
        check_risk(self.risk)
        if self.aim not in AIMS:
            raise unknown("aim", self.aim, AIMS)
        if self.budget is not None and not 0 < self.budget < 1e15:
            raise HapsError(f"--budget is {self.budget:g}; expected core-hours above 0.")


def _thinned(answers: list[Answer]) -> list[Answer]:
    answers = sorted(answers, key=lambda one: one.predicted_runtime_s or 0)
    kept = evenly_spaced(len(answers), _MOST_AT_A_SITE)
    for amounts in zip(
        *((one.predicted_core_hours, one.predicted_energy_j, one.nodes) for one in answers), strict=True
    ):
        kept.add(int(np.argmin([amount or math.inf for amount in amounts])))
    return [answers[at] for at in sorted(kept)]


class Builder:
    def __init__(self, snapshot: Snapshot, workflow: Workflow, tasks: list[Task], goal: Goal, bar: Progress) -> None:
        self.snapshot, self.workflow, self.tasks, self.goal = snapshot, workflow, tasks, goal
        self._placer, self._found = Placer(snapshot, Waits(snapshot, goal.user)), dict[str, list[Answer]]()
        self._open = self._open_sites()
        pins = [site for task in tasks for site in (*task.step.sites, task.done_at) if site]
        self.sites = list(dict.fromkeys([*self._open, *pins]))
        known = snapshot.known_sites
        for site in set(self.sites) - known:
            raise HapsError(f"--done: {unknown('site', site, known)}")
        facts = {row["site"]: row for row in snapshot.definitions.graph.select(resources.query_text("planning/caps"))}
        self.caps, self.disks = (
            [
                min(getattr(self._allowance(site), name) or math.inf, facts.get(site, {}).get(name) or math.inf)
                for site in self.sites
            ]
            for name in ("nodes", "disk")
        )
        self.answers = {}
        for at, task in enumerate(tasks):
            bar.advance("Sizing the tasks", at, len(tasks))
            self.answers[task.name] = [] if task.done_at else self._fitting(task)

    def _allowance(self, site: str) -> Allowance:
        return self.workflow.sites.get(site, Allowance())

    def _open_sites(self) -> list[str]:
        """For steps with no pin: those listed, or else where the applications have run and other steps are pinned."""
        found = [site for step in self.workflow.steps.values() for site in step.sites]
        for step in (step for step in self.workflow.steps.values() if step.application):
            models = serving.entries(self.snapshot, step.application or "", step.version, step.runtime_environment)
            if "time" not in models:
                error = no_campaign_model(self.snapshot, step.application or "")
                raise type(error)(f"{self.workflow.place_of(step.name)}: {error}")
            found += models["time"].run_sites
        if not (sites := list(self.workflow.sites) or sorted(set(found))):
            raise HapsError(f"{self.workflow.place} names no site. Add a table such as [sites.adastra].")
        return sites

    def _at(self, task: Task, site: str) -> list[Answer]:
        step, cap, account = task.step, self.caps[self.sites.index(site)], self._allowance(site).account
        checks_disk = not self._allowance(site).disk  # with a figure of the user's, the plan as a whole is held to it
        if step.application:
            request = RecommendRequest(
                step.application, step.version, step.runtime_environment, task.params, None, {}, [site],
                step.partition, [step.need.nodes] if step.need.nodes else [], step.need.memory, step.tasks_per_node,
                None, {site: account} if account else {}, {}, "cost", self.goal.risk, None, 1, self.goal.user,
                math.inf if step.need.nodes else cap, checks_disk,
            )  # fmt: skip
            try:
                found = recommended(self.snapshot, request)
            except HapsError as error:
                raise HapsError(f"{self.workflow.place_of(step.name)}: {error}") from None
        else:
            need = replace(step.need, disk=step.output if checks_disk and step.output else None)
            found = [self._placer.place(need, site, step.partition, account, step.tasks_per_node)]
        refusal = f"it may hold {counted(cap, 'node')} at once"
        return [one.refused(refusal) if (one.nodes or 0) > cap else one for one in found]

    def _fitting(self, task: Task) -> list[Answer]:
        step = replace(task.step, name="", after=[], after_each=[], for_each=[], fan_out=None, run=None)
        key = repr(step) + (json.dumps(task.params, sort_keys=True) if step.application else "")
        if key not in self._found:
            by_site = {site: self._at(task, site) for site in step.sites or self._open}
            fitting = [[one for one in found if one.verdict is not NO] for found in by_site.values()]
            if not (found := [one for some in fitting if some for one in _thinned(some)]):
                whys = "".join(f"\n  {site}: {found[0].reasons}" for site, found in by_site.items())
                raise NoAnswer(f"{task.name} fits nowhere. Change its needs, or allow another site.{whys}")
            if self.goal.aim == "energy" and step.application:  # what is not known must not look free
                found = [one for one in found if one.predicted_energy_j] or found
            self._found[key] = found
        return self._found[key]

    def _options(self, task: Task, cautious: bool) -> list[Option]:
        if task.done_at:
            try:
                output = task.step.output or self._fitting(task)[0].advised_disk_bytes or 0
            except NoAnswer:
                output = 0
            return [Option(self.sites.index(task.done_at), 0, 0, 0, output=output)]
        options = [
            as_option(one, self.sites.index(one.site), task.step.output, self.goal.risk, cautious)
            for one in self.answers[task.name]
        ]
        most = max(option.energy for option in options)
        return [replace(option, energy=option.energy or most) for option in options]

    def problem(self, cautious: bool = False) -> tuple[Problem, list[Task]]:
        """With the tasks in the problem's order."""
        index = {task.name: at for at, task in enumerate(self.tasks)}
        options = [self._options(task, cautious) for task in self.tasks]
        parents = [[] if task.done_at else [index[name] for name in task.parents] for task in self.tasks]
        order = urgent_first(options, parents)
        rank, links = {task: at for at, task in enumerate(order)}, self.workflow.links
        problem = Problem(
            [options[task] for task in order], [[rank[parent] for parent in parents[task]] for task in order],
            self.caps, self.disks, [[links.get(frozenset((a, b)), 0) for b in self.sites] for a in self.sites],
            self.goal.aim, self.goal.deadline_s or math.inf, self.goal.budget or math.inf,
        )  # fmt: skip
        return problem, [self.tasks[task] for task in order]
