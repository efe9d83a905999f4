"""Keeping the graph in step with its definitions, by rebuilding it from the records when need be."""

from collections.abc import Iterator
from contextlib import contextmanager

from haps_kg import memory_cap
from haps_kg.graph.draft import Draft
from haps_kg.graph.store import Store
from haps_kg.progress import Progress

_BATCH = memory_cap.scaled(20_000)


def rebuild(draft: Draft, progress: Progress) -> None:
    from haps_kg.ingest.executions import Executions, parameters_in
    from haps_kg.ingest.rollups.keeping import RollUps

    draft.clear()
    executions, rollups, done, used = Executions(draft), RollUps(draft), 0, set[str]()
    total = sum(entry.kept for entry in draft.manifest.ingests)
    for jobs in executions.all():
        for first in range(0, len(jobs), _BATCH):
            progress.advance("Rebuilding the graph", done + first, total)
            draft.add(executions.ntriples(batch := jobs.iloc[first : first + _BATCH]))
            rollups.note(batch)
        done += len(jobs)
        found = {parameter.iri: parameter for parameter in sorted(parameters_in(jobs), key=str)}
        used |= set(found)
        draft.manifest.parameters = list((found | {known.iri: known for known in draft.manifest.parameters}).values())
    rollups.write()
    draft.manifest.parameters = [parameter for parameter in draft.manifest.parameters if parameter.iri in used]


def bring_up_to_date(draft: Draft, progress: Progress, afresh: bool = False) -> None:
    """After an upgrade, an edit in `extensions` or a site's import. Only facts behind stored jobs need a rebuild."""
    held, wanted = draft.manifest.digests, draft.reread_definitions().digests
    if held == wanted and not afresh:
        return
    if draft.definitions.extended:
        from haps_kg.graph import reference

        reference.require_valid(draft.definitions.graph.store, draft.definitions, f"A file in {draft.root}/extensions")
    sites = draft.manifest.sites_with_jobs
    if afresh or (sites and any(held.get(name) != wanted.get(name) for name in ("", *sites))):
        rebuild(draft, progress)
    else:
        draft.redefine()


@contextmanager
def updated_draft(store: Store) -> Iterator[Draft]:
    with store.write() as draft:
        bring_up_to_date(draft, store.progress)
        yield draft
