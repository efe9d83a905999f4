"""Ordinary OWL in an extension changes no answer, and a class that it defines over jobs gets its members."""

import pytest
from helpers import ROOT

from haps_kg.rdf.definitions import Definitions
from haps_kg.rdf.shapes import compile_shapes

PREFIXES = """
@prefix haps: <https://w3id.org/haps-kg#> . @prefix lab: <urn:lab:> . @prefix owl: <http://www.w3.org/2002/07/owl#> .
@prefix rdfs: <http://www.w3.org/2000/01/rdf-schema#> . @prefix skos: <http://www.w3.org/2004/02/skos/core#> .
@prefix xsd: <http://www.w3.org/2001/XMLSchema#> .
"""
ALIGNMENT = """
lab:ontology a owl:Ontology ; owl:imports lab:another .
lab:Cluster a owl:Class ; rdfs:label "cluster" ; skos:definition "A cluster." ; owl:equivalentClass haps:Site .
haps:Site owl:equivalentClass lab:Machine . haps:Partition owl:equivalentClass lab:Queue ; rdfs:subClassOf lab:Thing .
lab:Job a owl:Class ; owl:equivalentClass haps:Execution ; owl:disjointWith lab:Cluster .
haps:Execution owl:equivalentClass lab:Run ; rdfs:subClassOf [ a owl:Restriction ; owl:onProperty lab:in ; owl:allValuesFrom lab:Queue ] .
haps:GPUJob owl:equivalentClass lab:Accelerated, lab:WithCards ; rdfs:label "tâche GPU"@fr .
lab:A owl:equivalentClass lab:B . lab:B owl:equivalentClass lab:A, [ a owl:Class ; owl:unionOf ( lab:A lab:Cluster ) ] .
lab:Place a owl:Class ; owl:equivalentClass [ a owl:Class ; owl:unionOf ( haps:Site haps:Partition ) ] .
lab:Other a owl:Class ; owl:equivalentClass [ a owl:Class ; owl:complementOf haps:GPUJob ] .
lab:Few a owl:Class ; owl:equivalentClass [ a owl:Class ; owl:oneOf ( lab:ours ) ] .
lab:Centre a owl:Class ; rdfs:subClassOf haps:Site . lab:ours a lab:Centre ; owl:sameAs <https://w3id.org/haps-kg/site/lab> .
lab:machine a haps:Site . <https://w3id.org/haps-kg/site/fritz> owl:sameAs lab:machine .
lab:duration a owl:DatatypeProperty ; owl:equivalentProperty haps:runtime ; rdfs:range xsd:double .
haps:cpus owl:equivalentProperty lab:cores ; rdfs:subPropertyOf lab:amount ; rdfs:range rdfs:Literal ; skos:definition "Cœurs."@fr .
lab:hosts a owl:ObjectProperty ; owl:inverseOf haps:site . haps:partition rdfs:range lab:Queue .
lab:tag a owl:DatatypeProperty ; rdfs:range [ a rdfs:Datatype ; owl:unionOf ( xsd:string xsd:integer ) ] . lab:ours lab:tag "a", 1 .
[] a owl:AllDisjointClasses ; owl:members ( lab:Cluster lab:Queue lab:Job ) .
lab:Slow a owl:Class .
[ a owl:Restriction ; owl:onProperty lab:duration ; owl:someValuesFrom
    [ a rdfs:Datatype ; owl:onDatatype xsd:double ; owl:withRestrictions ( [ xsd:minInclusive 1.0e2 ] ) ] ] owl:equivalentClass lab:Slow .
"""
DUMP = """JobID|User|Partition|State|Elapsed|AllocTRES
1|ann|p|COMPLETED|00:01:00|cpu=2,gres/gpu=1,node=1
2|ann|p|COMPLETED|00:02:00|cpu=2,node=1
"""


def extend(kg, text):
    path = kg.path / "extensions" / "ontology" / "lab.ttl"
    path.parent.mkdir(parents=True)
    path.write_text(PREFIXES + text)


def members(kg, kind):
    return sorted(row["id"] for row in kg.query(f"SELECT ?id {{ ?job a <urn:lab:{kind}> ; haps:jobId ?id }}"))


def test_an_alignment_changes_no_answer(kg, new_kg, file):
    plain = new_kg()
    extend(kg, ALIGNMENT)
    for store in (kg, plain):
        store.ingest(file(DUMP), site="lab")
        store.import_site(ROOT / "ontology" / "sites" / "fritz.ttl")
    assert kg.jobs().rows == plain.jobs().rows
    assert kg.sites().rows == plain.sites().rows
    assert kg.fit(memory="8G", time="1h").rows == plain.fit(memory="8G", time="1h").rows
    for question in ("how-many-jobs-are-of-each-kind", "what-does-each-indicator-mean"):
        assert kg.query(question).rows == plain.query(question).rows
    validation = kg.validate()
    assert validation.rows == []
    assert any("No job is typed as" in note and "urn:lab:Other" in note for note in validation.notes)


def test_an_alignment_sends_no_shape_to_the_slow_validator(kg):
    extend(kg, ALIGNMENT)
    assert len(compile_shapes(Definitions(kg.path / "extensions")).others) == len(compile_shapes(Definitions()).others)


def test_equivalent_classes_have_the_same_jobs_in_either_direction(kg, ingest):
    extend(kg, ALIGNMENT)
    ingest(DUMP)
    found = {kind: members(kg, kind) for kind in ("Job", "Run", "Accelerated", "Slow", "Other", "Cluster", "A")}
    assert found == {
        "Job": ["1", "2"], "Run": ["1", "2"], "Accelerated": ["1"], "Slow": ["2"], "Other": [], "Cluster": [], "A": [],
    }  # fmt: skip


@pytest.mark.slow
@pytest.mark.reasoner
def test_the_reasoner_agrees_on_an_aligned_class(kg, ingest):
    extend(kg, "lab:Accelerated a owl:Class . haps:GPUJob owl:equivalentClass lab:Accelerated . lab:Cluster a owl:Class ; owl:equivalentClass haps:Site .")  # fmt: skip
    ingest(DUMP)
    assert kg.validate(reason=True).rows == []
