"""Everything in the graph that is written rather than measured: the ontology, the shapes and the sites."""

import hashlib
from collections.abc import Callable, Hashable, Iterable, Mapping
from contextlib import suppress
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, TypeVar

import pyoxigraph as ox

from haps_kg import resources
from haps_kg.errors import HapsError
from haps_kg.rdf import description, turtle
from haps_kg.rdf.sparql import Graph
from haps_kg.rdf.summaries import declaration
from haps_kg.rdf.summaries.declaration import Question, Summary
from haps_kg.rdf.summaries.tokens import MARK
from haps_kg.rdf.terms import HAPS, OWL, SH, TYPE, Iri, describe, mint, short
from haps_kg.rdf.vocabulary import Indicator, read_indicator

T = TypeVar("T")
SUMMARIES, _QUESTIONS = " summaries", " questions"  # among the digests; no site's name begins with a space
_WITH_SEVERAL_VALUES = (
    "note", "changedWith", "nodeFeature", "uncheckedLimit", "allowsAccount", "deniesAccount", "parentAccount",
)  # fmt: skip


def digest(parts: Iterable[str]) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:16]


@lru_cache(8)
def _slot(*_: object) -> dict[None, "Definitions"]:
    return {}


class Definitions:
    """The bundled files, those in a store's `extensions` folder, and the sites that its user imported."""

    def __init__(self, extensions: Path | None = None, own_sites: Mapping[str, str] | None = None) -> None:
        def texts(pattern: str) -> dict[Path, str]:
            return {path: path.read_text("utf-8-sig", "replace") for path in resources.files(pattern, extensions)}

        self.extensions, self._memory = extensions, dict[Hashable, Any]()
        self._ontology, self._shapes = texts("ontology/*.ttl"), texts("shapes/*.ttl")
        site_files = texts("ontology/sites/*.ttl")
        self.sites = {path.stem: text for path, text in site_files.items()} | dict(own_sites or {})
        questions = {path.stem: (path, text) for path, text in texts("queries/research/*.rq").items()}
        self.questions = {name: text for name, (_, text) in questions.items()}
        own_last = sorted(questions.items(), key=lambda one: extensions in one[1][0].parents)
        self._summarised = {name: (path, text) for name, (path, text) in own_last if MARK.search(text)}
        self.extended = bool(extensions) and any(
            extensions in path.parents for path in (*self._ontology, *self._shapes, *site_files)
        )

    def remembered(self, key: Hashable, make: Callable[[], T]) -> T:
        """Something that follows from these definitions alone."""
        return self._memory[key] if key in self._memory else self._memory.setdefault(key, make())  # type: ignore[no-any-return]

    def shared(self) -> "Definitions":
        """An earlier one of the same texts, if there is any, with all that it has parsed."""
        return _slot(self.extensions, self.extended, *self.digests.items()).setdefault(None, self)

    def as_stored(self, ntriples: Path, digests: Mapping[str, str]) -> "Definitions":
        """With the same ontology, and the sites as a store's graph has them."""
        former = Definitions(self.extensions)
        former.sites = {name: "" for name in digests if name not in ("", SUMMARIES, _QUESTIONS)}
        former.graph = Graph.of(ox.parse(path=ntriples, format=ox.RdfFormat.N_TRIPLES))
        return former

    @cached_property
    def digests(self) -> dict[str, str]:
        """What each site's executions were derived from; under "", what all of them were; and the summaries."""
        shared = digest([*self._ontology.values(), *self._shapes.values()])
        summaries = digest(text for _, text in self._summarised.values())
        questions = digest(text for pair in self.questions.items() for text in pair)
        return {"": shared, SUMMARIES: summaries, _QUESTIONS: questions} | {
            name: digest([text]) for name, text in self.sites.items()
        }

    @cached_property
    def ontology(self) -> list[ox.Quad]:
        return [quad for path, text in self._ontology.items() for quad in turtle.parse(text, str(path))]

    @cached_property
    def graph(self) -> Graph:
        sites = [quad for name, text in self.sites.items() for quad in turtle.parse(text, f"The site {name}")]
        return Graph.of([*self.ontology, *sites])

    @property
    def ontology_graph(self) -> Graph:
        return Graph.of(self.ontology)

    @cached_property
    def indicators(self) -> dict[str, Indicator]:
        """By column, in the order of the ontology's files."""
        nodes = [quad.subject for quad in self.ontology if quad.predicate.value == HAPS + "column"]
        found = [read_indicator(self.graph, node) for node in nodes if isinstance(node, ox.NamedNode)]
        return {indicator.column: indicator for indicator in found}

    def _question(self, name: str) -> Question:
        path, text = self._summarised[name]
        return self.remembered(path, lambda: declaration.read(text, str(path), self.indicators))

    @cached_property
    def summaries(self) -> dict[str, Summary]:
        """A faulty question has none. It stops no other command, and is refused when it is asked."""
        found: dict[str, Summary] = {}
        for name in self._summarised:
            with suppress(HapsError):
                found = {summary.name: summary for summary in self._question(name).summaries} | found
        return found

    def summed(self, name: str) -> Question | None:
        """The research question of that name, if it declares any monthly summary."""
        if name not in self._summarised:
            return None
        path, question = self._summarised[name][0], self._question(name)
        is_bundled = self.extensions not in path.parents  # those come first, and so keep their names
        for summary in () if is_bundled else question.summaries:
            if self.summaries[summary.name] != summary:
                raise HapsError(f'{path}: there is another monthly summary "{summary.name}". Rename this one.')
        return question

    @cached_property
    def stored(self) -> Graph:
        """As a store's graph holds them: with the questions, and the properties that their summaries are grouped by."""
        keys = (key for summary in self.summaries.values() for key in summary.keys)
        declared = (quad for key in keys for quad in key.declaration())
        classes = (node.value for node in self.graph.subjects(TYPE, OWL + "Class") if isinstance(node, ox.NamedNode))
        listed = (quad for kind in classes for quad in description.of_class(kind))
        return Graph.of([*self.graph.store, *declared, *listed, *description.of_questions(self.questions)])

    @cached_property
    def datatypes(self) -> dict[str, str]:
        """For each property that has literals."""
        rows = self.graph.select("SELECT * { ?property a owl:DatatypeProperty ; rdfs:range ?datatype }")
        return {row["property"]: row["datatype"] for row in rows}

    @cached_property
    def shapes(self) -> Graph:
        """The shape files, and a shape for the datatype that the ontology gives each property."""
        graph = Graph.of(quad for path, text in self._shapes.items() for quad in turtle.parse(text, str(path)))
        for name, datatype in self.datatypes.items():
            several = name.removeprefix(HAPS) in _WITH_SEVERAL_VALUES
            facts: dict[str, object] = {
                TYPE: Iri(SH + "PropertyShape"),
                SH + "targetSubjectsOf": Iri(name),
                SH + "path": Iri(name),
                SH + "datatype": Iri(datatype),
                SH + "maxCount": None if several else 1,
                SH + "message": f"expected {'an' if several else 'one'} {short(datatype)}",
            }
            graph.store.extend(describe(mint("shape", name), facts))
        return graph
