"""Putting one batch of records into a transaction of the store."""

from collections import Counter
from dataclasses import dataclass, field, replace

import pandas as pd

from haps_kg.rdf.triples import targets
from haps_kg.rdf.vocabulary import Parameter, declaration
from haps_kg.records import parquet
from haps_kg.records.batch import Batch, is_among
from haps_kg.records.executions import Executions, differs, parameters_in
from haps_kg.records.identity import naming, origins, renaming, unnumbered, zones
from haps_kg.records.summaries.upkeep import Summaries
from haps_kg.store.manifest import IngestEntry
from haps_kg.store.transaction import Transaction

MOST_REPORTED = 100


@dataclass
class Committer:
    """The state of one ingest, across its batches."""

    transaction: Transaction
    entry: IngestEntry
    place: str
    first_of_file: int  # the number of the first ingest from the same file
    tally: Counter[str] = field(default_factory=Counter)  # of executions: new, updated and unchanged
    invalid: list[pd.DataFrame] = field(default_factory=list)  # the first that broke a shape, for pySHACL's report
    _repeats: Counter[str] = field(default_factory=Counter)
    _recognised: set[str] = field(default_factory=set)  # stored runs with no job id

    def __post_init__(self) -> None:
        self.executions, self._summaries = Executions(self.transaction), Summaries(self.transaction)
        self._indicators = self.transaction.definitions.indicators

    def commit(self, batch: Batch, is_run_table: bool = False) -> None:
        """Records that cannot go in are moved to the batch's refusals."""
        naming.array_columns(batch.frame)
        naming.name_families(batch.frame, self._repeats)
        self._refuse(batch, batch.frame, self.executions.violations(batch.frame, whole=False))
        batch.warnings += self.executions.drop_doubtful(batch.frame)
        former = renaming.rename(self.transaction, self._recognised_in(batch.frame, is_run_table))
        kept = parquet.having(self.transaction, "family", batch.frame.family, set(batch.frame.site))
        unmoved = kept[~kept.execution.isin(former.execution)] if len(former) else kept
        before = self.executions.of(pd.concat([former, unmoved], ignore_index=True) if len(former) else kept)
        kept = self._aligned(batch, kept)
        batch.refuse(naming.assign(batch.frame, kept, self._indicators))
        batch.refuse(naming.unlike_twins(batch.frame, kept[kept.ingest >= self.first_of_file], is_run_table))
        batch.frame = batch.frame.assign(ingest=float(self.entry.number), changed=True)
        after = self._merged(kept, batch)
        touched = after[is_among(after.execution, batch.frame.execution)]
        if len(broken := self.executions.violations(touched, whole=True)):
            self._refuse(batch, touched, broken)
            after = self._merged(kept, batch)
        self._write(batch, before, after)

    def _recognised_in(self, frame: pd.DataFrame, is_run_table: bool) -> pd.DataFrame:
        """The stored executions that the batch has under a better name, with that name."""
        renaming.follow_renamed(self.transaction, frame)
        names = renaming.better_names(self.transaction, frame)
        if len(names):
            sites = self.transaction.manifest.sites_with_jobs
            stored = parquet.having(self.transaction, "execution", names.index.to_series(), sites)
            renamed = stored.assign(**{name: stored.execution.map(names[name]) for name in renaming.NAMES})
            names = names.drop(index=stored.execution[origins.are_apart(renamed, frame, self._indicators)])
        if not is_run_table:
            return names
        return pd.concat([names, unnumbered.recognise(self.transaction, self.entry, frame, self._recognised)])

    def _aligned(self, batch: Batch, kept: pd.DataFrame) -> pd.DataFrame:
        """A simulated job says nothing of a measured one's time zone."""
        apart = origins.are_apart(kept, batch.frame, self._indicators)
        aligned = zones.align(self.transaction, self.entry, batch, kept[~apart], self.place)
        return pd.concat([aligned, kept[apart]]).sort_index() if apart.any() else aligned

    def finish(self) -> None:
        self._summaries.write()
        parquet.pack(self.transaction)

    def _merged(self, kept: pd.DataFrame, batch: Batch) -> pd.DataFrame:
        return self.executions.of(pd.concat([kept, batch.frame], ignore_index=True) if len(kept) else batch.frame)

    def _refuse(self, batch: Batch, jobs: pd.DataFrame, reasons: "pd.Series[str]") -> None:
        if len(reasons) and (room := MOST_REPORTED - sum(map(len, self.invalid))):
            self.invalid.append(jobs.loc[reasons.index[:room]])
        by_execution = jobs is not batch.frame
        batch.refuse(
            batch.frame.execution.map(reasons.set_axis(jobs.execution[reasons.index])) if by_execution else reasons
        )

    def _write(self, batch: Batch, before: pd.DataFrame, after: pd.DataFrame) -> None:
        earlier = after.execution.map(before.set_index("execution").ingest.astype(float))
        is_new, changed = earlier.isna(), differs(before, after)
        touched = is_among(after.execution, batch.frame.execution)
        first_sight = touched & earlier.ne(self.entry.number)
        for name, chosen in (("new", is_new), ("updated", changed & ~is_new), ("unchanged", ~changed)):
            self.tally[name] += int((chosen & first_sight).sum())
        stale = before[~is_among(before.execution, after.execution[~changed])]
        self.transaction.remove(stale.execution)
        fresh = after if changed.all() else after[changed]
        if len(fresh):
            self.transaction.add(self.executions.ntriples(fresh))
        self._summaries.note(fresh, stale)
        for link in self.executions.links if len(stale) else ():
            self.transaction.remove_unused(
                set(targets(stale, self._indicators[link]).dropna()) - set(targets(after, self._indicators[link]))
            )
        batch.frame["changed"] = is_among(batch.frame.execution, after.execution[changed])
        parquet.keep(self.transaction, self.entry, batch.frame)
        self._declare(parameters_in(after if touched.all() else after[touched]), batch.parameters)

    def _declare(self, used: set[Parameter], described: list[Parameter]) -> None:
        known = {parameter.iri: parameter for parameter in self.transaction.manifest.parameters}
        wanted = {parameter.iri: parameter for parameter in sorted(used, key=str)} | known
        wanted |= {
            parameter.iri: replace(wanted[parameter.iri], description=parameter.description, unit=parameter.unit)
            for parameter in described
            if parameter.iri in wanted
            and (parameter.unit or parameter.meaning != Parameter(parameter.application, parameter.column).meaning)
        }
        if new := [parameter for iri, parameter in wanted.items() if known.get(iri) != parameter]:
            from haps_kg.rdf import shacl_report

            quads = [quad for parameter in new for quad in declaration(parameter).store]
            shacl_report.require_valid(quads, self.transaction.definitions, f"A parameter of {self.place}")
            self.transaction.manifest.parameters = list(wanted.values())
