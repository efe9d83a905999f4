"""HermiT, through owlready2: the reference for what the ontology means."""

import io
import shutil
from collections.abc import Iterable

import pyoxigraph as ox

from haps_kg.errors import HapsError
from haps_kg.rdf.terms import HAPS


def reason(quads: Iterable[ox.Quad]) -> dict[str, set[str]] | None:
    """The classes of each execution, or None if the triples are inconsistent or a class can have no member."""
    try:
        import owlready2
    except ImportError:
        raise HapsError('--reason needs owlready2. In the checkout, run: pip install ".[reason]"') from None
    if not shutil.which("java"):
        raise HapsError("--reason needs Java, and `java` is not on the PATH. Install it, or load its module.")
    # owlready2 reads Turtle as nothing, without a word, and would fetch what owl:imports names.
    triples = (quad.triple for quad in quads if not quad.predicate.value.endswith("owl#imports"))
    data = ox.serialize(triples, format=ox.RdfFormat.N_TRIPLES) or b""
    world = owlready2.World()
    ontology = world.get_ontology(HAPS).load(fileobj=io.BytesIO(data), format="ntriples")
    try:
        with ontology:
            owlready2.sync_reasoner(world, debug=0)
    except owlready2.OwlReadyInconsistentOntologyError:
        return None
    except owlready2.OwlReadyJavaError as error:
        raise HapsError(f"HermiT could not read the graph: {str(error)[:500]}") from None
    if any(kind is not owlready2.Nothing for kind in world.inconsistent_classes()):
        return None
    return {
        job.iri: {kind.iri for kind in job.INDIRECT_is_a if isinstance(kind, owlready2.ThingClass)}
        for job in world[HAPS + "Execution"].instances()
    }
