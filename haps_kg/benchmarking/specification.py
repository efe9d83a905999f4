"""A benchmark's TOML file."""

import itertools
import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from haps_kg.errors import HapsError
from haps_kg.quantities import parse_duration
from haps_kg.sources import toml_tables
from haps_kg.sources.parameter_file import Value

MOST_RUNS = 1000
SECRET = re.compile(
    r"(?i)token|secret|passw|passphrase|credential|auth|cookie|private|(^|_)(key|pass|pwd)s?($|_)|apikey"
)
_TOP = {
    "application": str, "name": str, "version": str, "build": str, "run": str, "repeats": int, "timeout": str,
    "parameters": dict, "resources": dict, "metrics": dict, "passport": dict,
}  # fmt: skip
_RESOURCES = {
    "nodes": int,
    "tasks": int,
    "cpus_per_task": int,
    "gpus": int,
    "memory": str,
    "partition": str,
    "qos": str,
    "account": str,
}
_PASSPORT = {"compiler": str, "flags": str, "executable": str, "environment": list}
_METRIC = {"pattern": str, "better": str}


@dataclass(frozen=True)
class Benchmark:
    folder: Path
    application: str
    name: str
    version: str | None
    build: str | None
    run: str
    timeout_s: int
    cases: list[dict[str, Value]]  # the grid, once for each repeat
    resources: dict[str, Any]
    metrics: dict[str, dict[str, str]]
    passport: dict[str, Any]


def _grid(parameters: dict[str, Any], repeats: int, place: str) -> list[dict[str, Value]]:
    lists = {name: values if isinstance(values, list) else [values] for name, values in parameters.items()}
    for name, values in lists.items():
        if not re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII) or SECRET.search(name):
            raise HapsError(
                f'{place}: "{name}" cannot be a parameter, which is a shell variable and is stored. Rename it.'
            )
        if not values or not all(
            isinstance(value, Value) and str(value).isprintable() and value == value for value in values
        ):
            raise HapsError(f"{place}: the parameter {name} needs one or more numbers or words.")
    if (count := math.prod(map(len, lists.values())) * repeats) > MOST_RUNS:
        raise HapsError(f"{place} makes {count:,} runs, and the most is {MOST_RUNS:,}. Split it.")
    return [dict(zip(lists, values, strict=True)) for values in itertools.product(*lists.values())] * repeats


def load(path: Path) -> Benchmark:
    top, place = toml_tables.read(path, _TOP, ("application", "run"))
    for name, metric in top.get("metrics", {}).items():
        toml_tables.checked(metric, _METRIC, f"{place}, [metrics.{name}]", ("pattern", "better"))
        try:
            groups = re.compile(metric["pattern"]).groups
        except re.error:
            groups = 0
        if groups != 1 or metric["better"] not in ("higher", "lower"):
            raise HapsError(
                f'{place}, [metrics.{name}] needs a pattern with one (group), and better = "higher" or "lower".'
            )
    passport = toml_tables.checked(top.get("passport", {}), _PASSPORT, f"{place}, [passport]")
    for name in map(str, [*passport.get("environment", ()), *re.findall(r"\$\{?(\w+)", passport.get("flags", ""))]):
        if SECRET.search(name):
            raise HapsError(f"{place}: {name} looks like a secret, and a passport is stored. Take it out.")
    resources = toml_tables.checked(top.get("resources", {}), _RESOURCES, f"{place}, [resources]")
    return Benchmark(
        path.resolve().parent, top["application"], top.get("name", path.stem), top.get("version"), top.get("build"),
        top["run"], max(parse_duration(top.get("timeout", "1h"), f"{place}: timeout"), 1),
        _grid(top.get("parameters", {}), top.get("repeats", 3), place),
        resources, top.get("metrics", {}), passport,
    )  # fmt: skip
