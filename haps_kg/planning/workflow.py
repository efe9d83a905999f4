"""A workflow's TOML file."""

import graphlib
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from haps_kg.errors import HapsError, unknown
from haps_kg.quantities import parse_duration, parse_gpus, parse_size
from haps_kg.sizing.recommend.request import check_accounts
from haps_kg.slurm.resources import Need
from haps_kg.sources import toml_tables
from haps_kg.sources.parameter_file import Value

MOST_TASKS = 500
_TOP = {"name": str, "sites": dict, "links": list, "steps": dict}
_SITE = {"max_nodes": int, "disk": str, "account": str}
_LINK = {"between": list, "bandwidth": str}
_STEP = {
    "application": str, "version": str, "runtime_environment": str, "params": dict, "time": str, "memory": str,
    "nodes": int, "cpus": int, "gpus": str, "tasks_per_node": int, "partition": str, "sites": list, "after": list,
    "after_each": list, "fan_out": int, "expected_fan_out": int, "for_each": list, "output": str, "run": str,
}  # fmt: skip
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


def _parsed(table: dict[str, Any], key: str, parse: Callable[[str, str], int], place: str) -> int | None:
    return parse(table[key], f"{place}: {key}") if key in table else None


def _names(table: dict[str, Any], key: str, place: str) -> list[str]:
    if not all(isinstance(name, str) for name in table.get(key, ())):
        raise HapsError(f"{place}: {key} is {table[key]!r}; expected names in quotes.")
    return list(dict.fromkeys(table.get(key, ())))


def _settings(table: Any, place: str) -> dict[str, Value]:
    if not isinstance(table, dict) or not all(
        isinstance(value, Value) and f"{name}{value}".isprintable() and value == value for name, value in table.items()
    ):
        raise HapsError(f"{place} has the parameters {table!r}; expected numbers or words, as in {{ size = 100 }}.")
    return table


def _step(name: str, table: Any, file: str) -> Step:
    place = f"{file}, [steps.{_named(name, file)}]"
    if isinstance(table, dict):  # one name needs no list, and a count of GPUs no quotes
        table |= {"sites": table.pop("site")} if "site" in table and "sites" not in table else {}
        table |= {key: [table[key]] for key in ("sites", "after", "after_each") if isinstance(table.get(key), str)}
        table |= {"gpus": str(table["gpus"])} if type(table.get("gpus")) is int else {}
    get = toml_tables.checked(table, _STEP, place).get
    if len(given := [key for key in _FAN_OUTS if key in table]) > 1 or get("for_each") == []:
        raise HapsError(f"{place} needs at most one of {', '.join(_FAN_OUTS)}, not empty. It has {', '.join(given)}.")
    try:
        gpus, gpu_type = parse_gpus(get("gpus", "0"))
    except HapsError as error:
        raise HapsError(f"{place}: {str(error).removeprefix('--')}") from None
    amounts = _parsed(table, "memory", parse_size, place), _parsed(table, "time", parse_duration, place)
    for_each = [_settings(one, place) for one in get("for_each", ())]
    return Step(
        name, get("application"), get("version"), get("runtime_environment"), _settings(get("params", {}), place),
        for_each, Need(*amounts, get("nodes"), get("cpus"), gpus or None, gpu_type), get("tasks_per_node", 1),
        get("partition"), _names(table, "sites", place), _names(table, "after", place),
        _names(table, "after_each", place), get("fan_out") or get("expected_fan_out") or len(for_each) or None,
        "expected_fan_out" in table, _parsed(table, "output", parse_size, place), get("run"),
    )  # fmt: skip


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


def load(path: Path) -> Workflow:
    top, place = toml_tables.read(path, _TOP, ("steps",))
    if len(top["steps"]) > MOST_TASKS:
        raise HapsError(f"{place} has {len(top['steps']):,} steps, and the most is {MOST_TASKS}. Split it.")
    sites, links = {}, dict[frozenset[str], int]()
    for name, table in top.get("sites", {}).items():
        get = toml_tables.checked(table, _SITE, own := f"{place}, [sites.{name}]").get
        sites[name] = Allowance(get("max_nodes"), _parsed(table, "disk", parse_size, own), get("account"))
        check_accounts({f"{name} in {place}": table["account"]} if "account" in table else {})
    for number, table in enumerate(top.get("links", ()), 1):
        toml_tables.checked(table, _LINK, own := f"{place}, link {number}", tuple(_LINK))
        if (ends := frozenset(_names(table, "between", own))) in links:
            raise HapsError(f"{own} joins the same sites as an earlier one. A link works both ways, so drop one.")
        links[ends] = parse_size(table["bandwidth"].removesuffix("/s"), f"{own}: bandwidth")
    steps = _ordered({name: _step(name, table, place) for name, table in top["steps"].items()}, place)
    name = _named(top.get("name", re.sub(r"[^\w-]", "-", path.name.partition(".")[0])), f"{place}: name")
    return Workflow(name, place, steps, sites, links)
