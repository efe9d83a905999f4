"""Checking a whole stored graph against the shapes and the ontology."""

from collections.abc import Iterator

import pyoxigraph as ox

from haps_kg.progress import Progress
from haps_kg.rdf import reasoner, shacl_report
from haps_kg.rdf.definitions import Definitions
from haps_kg.rdf.findings import Finding
from haps_kg.rdf.shacl_report import Report
from haps_kg.rdf.sparql import Graph
from haps_kg.rdf.terms import HAPS, OWL, TYPE, short

_BATCH = 1000
MOST_REASONED_JOBS = 100


def _context(graph: Graph) -> list[ox.Quad]:
    """All but the executions, their arrays and the monthly summaries, which is small."""
    others = graph.run(
        "SELECT DISTINCT ?s { { SELECT DISTINCT ?class { { ?class a owl:Class } UNION { VALUES ?class { owl:Class"
        " owl:DatatypeProperty owl:ObjectProperty owl:AnnotationProperty } } FILTER (?class NOT IN (haps:Execution,"
        " haps:JobArray, haps:RollUp)) FILTER NOT EXISTS { ?class rdfs:subClassOf haps:Execution } } } ?s a ?class }"
    )
    assert isinstance(others, ox.QuerySolutions)
    return [quad for (subject,) in others for quad in _with_blank_nodes(graph, subject)]


def _with_blank_nodes(graph: Graph, subject: ox.NamedNode | ox.BlankNode) -> Iterator[ox.Quad]:
    pending, seen = [subject], {subject}
    while pending:
        for quad in graph.about(pending.pop()):
            yield quad
            if isinstance(quad.object, ox.BlankNode) and quad.object not in seen:
                seen.add(quad.object)
                pending.append(quad.object)


def _spread(graph: Graph, most: int | None) -> list[str]:
    jobs = sorted(node.value for node in graph.subjects(TYPE, HAPS + "Execution"))
    return jobs if most is None or most >= len(jobs) else [jobs[i * len(jobs) // most] for i in range(most)]


def audit(graph: Graph, definitions: Definitions, sample: int | None, progress: Progress) -> tuple[Report, int]:
    """pySHACL's report, and how many executions it covers. Batches keep the memory bounded."""
    context, jobs = _context(graph), _spread(graph, sample)
    report = shacl_report.check(context, definitions)
    for first in range(0, len(jobs), _BATCH):
        progress.advance("Validating", first, len(jobs))
        batch = jobs[first : first + _BATCH]
        quads = [quad for job in batch for quad in graph.about(job)]
        shacl_report.check([*context, *quads], definitions, focus=batch, report=report)
    return report, len(jobs)


def without_jobs(definitions: Definitions) -> list[str]:
    """The classes that an expression defines, and that no job can be typed with."""
    graph, equivalent = definitions.graph, OWL + "equivalentClass"
    named = {node for node in graph.subjects(equivalent) if isinstance(node, ox.NamedNode)}
    defined = [node for node in named if any(isinstance(one, ox.BlankNode) for one in graph.objects(node, equivalent))]
    return sorted(short(node.value) for node in defined if node.value not in definitions.job_classes)


def disagreements(graph: Graph, definitions: Definitions) -> list[Finding]:
    """Where HermiT finds the graph inconsistent, or classes a sample of jobs otherwise than the store does."""
    defined = set(definitions.job_classes)
    quads = [quad for job in _spread(graph, MOST_REASONED_JOBS) for quad in graph.about(job)]
    stored = {(q.subject, q.object) for q in quads if q.predicate.value == TYPE and str(q.object)[1:-1] in defined}
    facts = [quad for quad in quads if (quad.subject, quad.object) not in stored]
    classes = reasoner.reason([*definitions.graph.store, *facts])
    if classes is None:
        return [Finding(HAPS, None, None, "Violation", "HermiT finds the graph inconsistent")]
    inferred = {(job, kind) for job, kinds in classes.items() for kind in kinds & defined}
    return [
        Finding(job, None, None, "Violation", f"HermiT and the store disagree on whether it is a {short(kind)}")
        for job, kind in sorted(inferred ^ {(str(job)[1:-1], str(kind)[1:-1]) for job, kind in stored})
    ]
