"""A workflow's TOML file."""

import graphlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from haps_kg.errors import HapsError, unknown
from haps_kg.quantities import parse_duration, parse_gpus, parse_size
from haps_kg.sizing.recommend.request import check_accounts
from haps_kg.slurm.resources import Need
from haps_kg.sources import toml_tables
from haps_kg.sources.parameter_file import Value
from haps_kg.sources.toml_tables import Count, Setting, Text, TomlTable, listed, parsed_by

MOST_TASKS = 500
_FAN_OUTS = ("fan_out", "expected_fan_out", "for_each")


@dataclass(frozen=True)
class Step:
    name: str
    application: str | None
    version: str | None
    runtime_environment: str | None
    params: dict[str, Value]
    for_each: list[dict[str, Value]]
    need: Need
    tasks_per_node: int
    partition: str | None
    sites: list[str]
    after: list[str]
    after_each: list[str]
    fan_out: int | None
    expected: bool  # the fan-out is a guess
    output: int | None
    run: str | None


@dataclass(frozen=True)
class Allowance:
    nodes: int | None = None
    disk: int | None = None
    account: str | None = None


@dataclass(frozen=True)
class Workflow:
    name: str
    place: str
    steps: dict[str, Step]  # each after those that it depends on
    sites: dict[str, Allowance]
    links: dict[frozenset[str], int]  # bytes a second

    def place_of(self, step: str) -> str:
        return f"{self.place}, [steps.{step}]"


def _named(name: str, place: str) -> str:
    if not re.fullmatch(r"[A-Za-z][\w-]{0,59}", name, re.ASCII):
        raise HapsError(f'{place}: "{name}" goes into job and file names. Use up to 60 letters, digits, - and _.')
    return name


def _gpus(text: str, _: str) -> tuple[int, str | None]:
    try:
        return parse_gpus(text)
    except HapsError as error:
        raise HapsError(str(error).removeprefix("--")) from None


_Size = Annotated[int | None, parsed_by(parse_size)]
_Names = Annotated[list[Text], BeforeValidator(listed), AfterValidator(lambda names: list(dict.fromkeys(names)))]
_Settings = dict[Annotated[str, AfterValidator(toml_tables.setting)], Setting]


class _StepTable(TomlTable):
    application: Text | None = None
    version: Text | None = None
    runtime_environment: Text | None = None
    params: _Settings = {}
    time: Annotated[int | None, parsed_by(parse_duration)] = None
    memory: _Size = None
    nodes: Count | None = None
    cpus: Count | None = None
    gpus: Annotated[tuple[int, str | None] | None, parsed_by(_gpus), BeforeValidator(lambda n: str(n))] = None
    tasks_per_node: Count = 1
    partition: Text | None = None
    site: _Names = []
    sites: _Names = []
    after: _Names = []
    after_each: _Names = []
    fan_out: Count | None = None
    expected_fan_out: Count | None = None
    for_each: Annotated[list[_Settings], Field(min_length=1)] | None = None
    output: _Size = None
    run: Text | None = None

    @model_validator(mode="after")
    def _one_of_each(self) -> Self:
        for keys in (_FAN_OUTS, ("site", "sites")):
            if len(given := [key for key in keys if key in self.model_fields_set]) > 1:
                raise ValueError(f"it needs at most one of {', '.join(keys)}. It has {', '.join(given)}.")
        return self

    def step(self, name: str) -> Step:
        (gpus, gpu_type), for_each = self.gpus or (0, None), self.for_each or []
        return Step(
            name, self.application, self.version, self.runtime_environment, self.params, for_each,
            Need(self.memory, self.time, self.nodes, self.cpus, gpus or None, gpu_type), self.tasks_per_node,
            self.partition, self.site or self.sites, self.after, self.after_each,
            self.fan_out or self.expected_fan_out or len(for_each) or None, bool(self.expected_fan_out), self.output,
            self.run,
        )  # fmt: skip


class _SiteTable(TomlTable):
    max_nodes: Count | None = None
    disk: _Size = None
    account: Text | None = None


class _LinkTable(TomlTable):
    between: Annotated[list[Text], Field(min_length=1)]
    bandwidth: Annotated[int, parsed_by(lambda text, key: parse_size(text.removesuffix("/s"), key))]


class _WorkflowFile(TomlTable):
    name: Text | None = None
    sites: dict[str, _SiteTable] = {}
    links: list[_LinkTable] = []
    steps: Annotated[dict[str, _StepTable], Field(min_length=1)]


def _ordered(steps: dict[str, Step], place: str) -> dict[str, Step]:
    before = {name: [*step.after, *step.after_each] for name, step in steps.items()}
    for name, others in before.items():
        if missing := [other for other in others if other not in steps]:
            raise HapsError(f"{place}, [steps.{name}]: {unknown('step', missing[0], steps)}")
    try:
        return {name: steps[name] for name in graphlib.TopologicalSorter(before).static_order()}
    except graphlib.CycleError as error:
        cycle = " -> ".join(error.args[1])
        raise HapsError(f"{place}: these steps form a cycle: {cycle}. Drop one of those dependencies.") from None


def table_of(path: Path) -> dict[str, Any]:
    """What a service needs of the file. Commands stay here."""
    name, table = load(path).name, json.loads(json.dumps(toml_tables.read(path)[0], default=str))
    steps = {step: {key: value for key, value in own.items() if key != "run"} for step, own in table["steps"].items()}
    return dict(table, name=name, steps=steps)


def load(source: Path | Mapping[str, Any]) -> Workflow:
    """From a file, or from the table that one holds."""
    table, place = (dict(source), "The workflow") if isinstance(source, Mapping) else toml_tables.read(source)
    file = toml_tables.validated(_WorkflowFile, table, place)
    if len(file.steps) > MOST_TASKS:
        raise HapsError(f"{place} has {len(file.steps):,} steps, and the most is {MOST_TASKS}. Split it.")
    sites = {name: Allowance(site.max_nodes, site.disk, site.account) for name, site in file.sites.items()}
    check_accounts({f"{name} in {place}": site.account for name, site in sites.items() if site.account is not None})
    links = dict[frozenset[str], int]()
    for number, link in enumerate(file.links, 1):
        if (ends := frozenset(link.between)) in links:
            raise HapsError(f"{place}, link {number} joins the same sites as an earlier one. A link works both ways.")
        links[ends] = link.bandwidth
    steps = _ordered({name: step.step(_named(name, place)) for name, step in file.steps.items()}, place)
    stem = "workflow" if isinstance(source, Mapping) else source.name.partition(".")[0]
    name = re.sub(r"[^\w-]", "-", stem) if file.name is None else file.name
    return Workflow(_named(name, f"{place}: name"), place, steps, sites, links)
