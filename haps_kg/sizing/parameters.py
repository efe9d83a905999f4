"""The parameters of a question, held against those that the application's runs have."""

import math
from collections.abc import Mapping

from haps_kg.errors import HapsError, unknown
from haps_kg.graph.manifest import Manifest
from haps_kg.sources import parameter_file
from haps_kg.sources.parameter_file import Settings, Value

_OPTIONS = ("nodes", "cpus", "gpus", "site", "partition", "version")


def known(manifest: Manifest, application: str) -> list[str]:
    columns = (one.column for one in manifest.parameters if one.application == application)
    names = [column.removeprefix("param.") for column in columns if column.startswith("param.")]
    imported = (name for model in manifest.models if model.application == application for name in model.parameters)
    return list(dict.fromkeys([*names, *imported]))


def checked_name(manifest: Manifest, application: str, name: str) -> str:
    names = known(manifest, application)
    alike = [one for one in names if one.lower() == name.removeprefix("param.").lower()]
    if name in names or len(alike) == 1:
        return name if name in names else alike[0]
    if name in _OPTIONS:
        raise HapsError(f"{name} is not a parameter. Give it as --{name}.")
    raise unknown(f"parameter of {application} named", name, names)


def _from_file(path: str, settings: Mapping[str, Value], names: list[str]) -> dict[str, Value]:
    """The settings that are the application's parameters, by their dotted path or its last parts."""
    found = {}
    for name in names:
        exact = {key: value for key, value in settings.items() if key.lower() == name.lower()}
        matches = exact or {key: value for key, value in settings.items() if key.lower().endswith("." + name.lower())}
        if len(set(matches.values())) > 1:
            raise HapsError(f"{path} gives {name} twice, as {' and '.join(matches)}. Choose with --param {name}=VALUE.")
        if matches:
            found[name] = next(iter(matches.values()))
    return found


def resolved(
    manifest: Manifest, application: str, given: Mapping[str, Value], source: Settings | None
) -> dict[str, Value]:
    """By column. Those given win over the file's."""
    values = {checked_name(manifest, application, name): value for name, value in given.items()}
    if source:
        names = known(manifest, application)
        path, settings = (source, parameter_file.read(source)) if isinstance(source, str) else ("The file", source)
        read = _from_file(path, settings, [name for name in names if name not in values])
        if not read and not values:
            raise HapsError(f"{path} has none of the parameters of {application}: {', '.join(names) or 'it has none'}.")
        values = read | values
    for name, value in values.items():
        if isinstance(value, float) and not math.isfinite(value):
            raise HapsError(f"The parameter {name} is {value}; expected a finite number.")
    return {f"param.{name}": parameter_file.typed(v) if isinstance(v, str) else v for name, v in values.items()}
