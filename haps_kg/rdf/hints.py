"""Why a valid query may match nothing: a term that the ontology lacks, or a name where a resource belongs."""

import difflib

from haps_kg.rdf.definitions import Definitions
from haps_kg.rdf.syntax import tokens
from haps_kg.rdf.terms import HAPS, OWL, TYPE


def own_terms(definitions: Definitions) -> dict[str, str]:
    """Each term's name, by that, its column, and those in lower case."""

    def found() -> dict[str, str]:
        names = {
            str(quad.subject.value).removeprefix(HAPS) for quad in definitions.stored.store if HAPS in str(quad.subject)
        }
        columns = {column: one.iri.removeprefix(HAPS) for column, one in definitions.indicators.items()}
        return {name.lower(): name for name in sorted(names)} | columns | {name: name for name in names}

    return definitions.remembered("terms", found)


def meant(definitions: Definitions, name: str) -> str:
    """What to say of a name that is no term."""
    known = own_terms(definitions)
    close = [one for one in (name, name.lower()) if one in known] or difflib.get_close_matches(name, known, 1)
    return f"The ontology has no haps:{name}." + "".join(f" Did you mean haps:{known[one]}?" for one in close[:1])


def of(query: str, definitions: Definitions) -> list[str]:
    found, said = [token.text for token in tokens(query)], []
    links = {node.value for node in definitions.graph.subjects(TYPE, OWL + "ObjectProperty")}
    for text, after in zip(found, [*found[1:], ""], strict=False):
        if not (text.startswith("haps:") and (name := text.removeprefix("haps:"))):
            continue
        if own_terms(definitions).get(name) != name:
            said.append(meant(definitions, name))
        elif HAPS + name in links and after[:1] in ("'", '"'):
            said.append(f"{text} links to a resource, not to text. For its name, write {text}/haps:name.")
    return list(dict.fromkeys(said))
