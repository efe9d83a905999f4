"""The work that new jobs make for history models. Whoever adds the jobs does it, so that no prediction has to."""

from collections.abc import Collection
from contextlib import suppress

from haps_kg.errors import Unreachable
from haps_kg.store.store import Store

# For a shorter history, that work is too little to be worth doing ahead.
LONG_HISTORY = 10_000


def prepare(store: Store, sites: Collection[str] | None = None) -> None:
    """For those sites, or for all."""
    with store.read() as snapshot:
        modelled = {model.site for model in snapshot.manifest.models if model.status == "published"}
        for site in sorted(site for site in modelled if site and (sites is None or site in sites)):
            if sum(one.kept for one in snapshot.manifest.ingests if site in one.sites) > LONG_HISTORY:
                from haps_kg.models.history.serving import SiteModels

                store.progress.advance(f"Bringing the models of {site} up to date", 0, None)
                with suppress(MemoryError, Unreachable):  # the jobs are stored, and a prediction will try again
                    SiteModels.of(snapshot, site).prepare()
