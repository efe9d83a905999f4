"""Narrowing a query to some jobs: those of a period, a site, an account or a user."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from haps_kg.errors import HapsError
from haps_kg.rdf.sparql import bind
from haps_kg.rdf.syntax import Select, selects
from haps_kg.rdf.terms import instant, mint, term

JOB = "?job"
DATES = ("ended", "started", "submitted")  # a job is dated by the first of these that it has


@dataclass(frozen=True)
class Scope:
    names: Mapping[str, Sequence[str]] = field(default_factory=dict)  # by column: site, account or user
    since: float = -math.inf
    until: float = math.inf

    @property
    def has_period(self) -> bool:
        return math.isfinite(self.since) or math.isfinite(self.until)

    def __bool__(self) -> bool:
        return bool(self.names) or self.has_period

    def _first(self) -> Iterator[str]:
        """They come first, so that the engine starts from the few jobs that they allow."""
        for column, names in sorted(self.names.items(), reverse=True):
            rows = [{f"only_{column}": mint("site", name) if column == "site" else name} for name in names]
            yield bind(f"VALUES (?only_{column}) {{ }}", rows).replace("\n", " ")
            yield f"{JOB} haps:{column} ?only_{column} ."

    def _last(self) -> Iterator[str]:
        date = f"COALESCE({', '.join(f'?only_{name}' for name in DATES)})"
        yield from (f"OPTIONAL {{ {JOB} haps:{name} ?only_{name} }}" for name in DATES if self.has_period)
        for sign, seconds in ((">=", self.since), ("<", self.until)):
            yield from [f"FILTER ({date} {sign} {term(instant(math.ceil(seconds)))})"] if math.isfinite(seconds) else ()

    def applied_to(self, query: str) -> str:
        """In each SELECT that is about ?job. One about no job can still be held to a ?site."""
        found = list(selects(query))
        if about_jobs := [one for one in found if JOB in one.variables]:
            return self._within(query, about_jobs)
        if found and "?site" in found[0].variables and self.names.keys() == {"site"} and not self.has_period:
            only = bind("VALUES (?site) { }", [{"site": name} for name in self.names["site"]]).replace("\n", " ")
            return f"{query[: found[0].closes]}\n  {only}\n{query[found[0].closes :]}"
        raise HapsError(
            f"This query has no SELECT about {JOB}, so a period, site, account or user cannot be applied. "
            f"Leave those out, or call its jobs {JOB}."
        )

    def _within(self, query: str, about_jobs: list[Select]) -> str:
        edits = [(one.opens + 1, self._first) for one in about_jobs] + [(one.closes, self._last) for one in about_jobs]
        for at, lines in sorted(edits, key=lambda edit: -edit[0]):
            added = "".join(f"\n  {line}" for line in lines())
            query = query[:at] + added + "\n" * bool(added) + query[at:]
        return query
