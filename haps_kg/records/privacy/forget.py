"""Removing a user or an ingest so that no file of the store still holds it."""

import shutil

from haps_kg.errors import HapsError, NoAnswer, unknown
from haps_kg.quantities import counted
from haps_kg.records import parquet, rejected
from haps_kg.records.privacy.user_traces import UserTraces
from haps_kg.records.rebuild import rebuild, transaction_on
from haps_kg.results import Table
from haps_kg.store.store import Store
from haps_kg.store.transaction import Transaction


def forget(store: Store, user: str | None, ingest: int | None, site: str | None) -> Table:
    if (user is None) == (ingest is None) or (site and ingest is not None) or user == "":
        raise HapsError("Say what to forget: --user NAME (with --site, at one site only), or --ingest NUMBER.")
    with store.read() as snapshot:
        if not snapshot.manifest.ingests:
            raise HapsError(f"{store.root} holds no jobs. Is it the right --store?")
    with transaction_on(store) as transaction:
        manifest, traces = transaction.manifest, UserTraces(transaction, user, site) if user else None
        # Loose files go before publishing: a command that was killed after it could not be repeated.
        count, sites = traces.remove() if traces else _ingest(transaction, ingest or 0)
        # A model holds no names, but it is made of the jobs that it saw.
        models = [
            model
            for model in manifest.models
            if sites & {model.site, *model.run_sites} and model.ingest >= (ingest or 0)
        ]
        manifest.models = [model for model in manifest.models if model not in models]
        if traces:  # the log has job ids, and does not say whose
            manifest.changes = [change for change in manifest.changes if change.site not in sites]
        else:
            manifest.cursors = {}
        manifest.findings = [finding for finding in manifest.findings if finding.site not in sites]
        manifest.keys = {name: key for name, key in manifest.keys.items() if name in manifest.sites_with_jobs}
        rebuild(transaction, store.progress)
        left = traces.left() if traces else []
        shutil.rmtree(store.root / "cache", ignore_errors=True)
    store.drop_old_snapshots()
    shutil.rmtree(store.root / "cache", ignore_errors=True)  # what their readers wrote meanwhile
    left += _undeleted(store, transaction)
    notes = [f"{counted(len(models), 'model')} had learnt from them and went too. Run `haps-kg train`."] * bool(models)
    if left:
        raise NoAnswer("\n".join([f"{counted(count, 'record')} went, but these remain:", *left, *notes]))
    row = {"forgotten": f"ingest {ingest}" if user is None else f"user {user}", "records": count, "models": len(models)}
    return Table(list(row), [row], notes)


def _undeleted(store: Store, transaction: Transaction) -> list[str]:
    old = [path for path in store.root.glob("snapshots/*") if path < transaction.folder]
    old += [path for path in store.root.glob("cache/*") if path.name != transaction.manifest.epoch]
    return [
        f"  {path}, which could not be deleted. Its owner can."
        for path in old
        if any(file.is_file() and file.stat().st_size for file in path.rglob("*"))
    ]


def _ingest(transaction: Transaction, number: int) -> tuple[int, set[str]]:
    entries = {entry.number: entry for entry in transaction.manifest.ingests}
    if number not in entries:
        raise HapsError(
            f"{unknown('ingest', str(number), map(str, entries))} List them: haps-kg query what-was-ingested"
        )
    count, _ = parquet.drop(transaction, "ingest", {float(number)})
    transaction.manifest.ingests.remove(entries[number])
    rejected.forget_ingest(transaction.root, number)
    return count, set(entries[number].sites)
