"""What ingests declare besides records, such as a parameter's unit or a site's limits. Each can be taken back."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from haps_kg.rdf.terms import Iri
from haps_kg.rdf.vocabulary import Parameter
from haps_kg.store.manifest import IngestEntry, Manifest

_SITE = "site"


def _note(ingests: Iterable[IngestEntry], key: tuple[str, str], before: object, after: object) -> None:
    """Even if nothing changed, so that the value outlasts an earlier ingest that gave it too."""
    for entry in ingests:
        entry.declared = entry.declared or {}
        entry.declared.setdefault(json.dumps(key), [before, after])[1] = after
        before = after


def about_parameter(ingests: list[IngestEntry], parameter: Parameter, **facts: Any) -> Parameter:
    """The parameter with the facts that those ingests give."""
    for name, value in facts.items():
        _note(ingests, (name, parameter.iri), getattr(parameter, name), value)
    return replace(parameter, **facts)


def about_site(entry: IngestEntry, site: str, before: str | None, after: str | None) -> None:
    _note([entry], (_SITE, site), before, after)


def follow(entry: IngestEntry, iris: Mapping[Iri, Iri]) -> None:
    """After parameters have been given other IRIs."""
    declared = entry.declared or {}
    for key in list(declared):
        fact, name = json.loads(key)
        if name in iris:
            declared[json.dumps((fact, iris[name]))] = declared.pop(key)


def _restore(manifest: Manifest, key: str, before: Any, after: Any) -> None:
    """Unless another command, such as `sites import`, has changed it since."""
    fact, name = json.loads(key)
    if fact != _SITE:
        manifest.parameters = [
            replace(one, **{fact: before}) if one.iri == name and getattr(one, fact) == after else one
            for one in manifest.parameters
        ]
    elif manifest.sites.get(name) == after:
        manifest.sites.pop(name, None)
        if before is not None:
            manifest.sites[name] = before


def take_back(manifest: Manifest, entry: IngestEntry) -> None:
    later = [one.declared for one in manifest.ingests if one.number > entry.number and one.declared]
    for key, (before, after) in (entry.declared or {}).items():
        following = next((declared[key] for declared in later if key in declared), None)
        if following is None:
            _restore(manifest, key, before, after)
        elif following[0] == after:
            following[0] = before
