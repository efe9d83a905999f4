"""Queue waits for runs that a campaign model sized, from each site's history."""

from haps_kg.models import registry
from haps_kg.models.targets import WAIT
from haps_kg.results import Row
from haps_kg.sizing.answering import Sizer
from haps_kg.store.snapshot import Snapshot

COLUMNS = ("predicted_wait_s", "wait_low_s", "wait_high_s")


class Waits:
    def __init__(self, snapshot: Snapshot, user: str | None) -> None:
        self._snapshot, self._user, self._sizers = snapshot, user, dict[str, Sizer]()

    def of(self, site: str, rows: list[Row]) -> list[Row]:
        """Nothing for a site with no model of waits, nor for a partition where no job has waited."""
        if not rows or not registry.published(self._snapshot.manifest, site, WAIT.name):
            return [dict.fromkeys(COLUMNS) for _ in rows]
        sizer = self._sizers.get(site) or self._sizers.setdefault(site, Sizer(self._snapshot, site))
        user = self._user or sizer.default_user()
        limits = {"time_limit_s": "advised_time_limit_s", "memory_limit_bytes": "advised_memory_limit_bytes"}
        asked = [row | {"user": user} | {name: row.get(own) for name, own in limits.items()} for row in rows]
        found, used = sizer.answer(asked, 0.1, [WAIT]), sizer.site.summary.partitions
        answers, known = found.rows(), found.given.partition.isna() | found.given.partition.isin(used) | (not used)
        return [
            {name: answer[name] if ok else None for name in COLUMNS} for answer, ok in zip(answers, known, strict=True)
        ]
