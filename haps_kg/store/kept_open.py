"""A store for a process that answers many questions: it keeps the current snapshot open, with all that was loaded."""

import gc
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from haps_kg import memory_cap
from haps_kg.errors import HapsError
from haps_kg.store.snapshot import Snapshot
from haps_kg.store.store import Store

# What a model takes for "now" must not grow old.
_LIFETIME_S = 900


@dataclass
class _Hold:
    snapshot: Snapshot
    release: ExitStack
    since: float = field(default_factory=time.monotonic)
    users: int = 1  # the store itself is one, while the snapshot is current


class KeptOpenStore(Store):
    def __init__(self, root: Path) -> None:
        super().__init__(root)
        self._lock, self._hold, self._closed = threading.Lock(), list[_Hold](), False
        # `forget` waits for old snapshots to be let go, so that must happen even if nobody asks anything.
        threading.Thread(target=self._watch, daemon=True).start()

    def _watch(self) -> None:
        while True:
            time.sleep(1)
            with self._lock:
                self._drop_if_stale()
                closed, self._closed = self._closed, False
            if closed:  # its models refer to each other, and Python would take hours to come round to them
                gc.collect()
                memory_cap.give_back()

    def _drop_if_stale(self) -> None:
        for hold in self._hold:
            try:
                stale = hold.snapshot.folder != self._current() or time.monotonic() - hold.since > _LIFETIME_S
            except (OSError, HapsError):
                stale = True
            if stale:
                self._leave(self._hold.pop())

    def _leave(self, hold: _Hold) -> None:
        hold.users -= 1
        if not hold.users:
            hold.release.close()
            self._closed = True

    @contextmanager
    def read(self) -> Iterator[Snapshot]:
        with self._lock:
            self._drop_if_stale()
            if not self._hold:
                release = ExitStack()
                self._hold.append(_Hold(release.enter_context(super().read()), release))
            hold = self._hold[0]
            hold.users += 1
        try:
            yield hold.snapshot
        finally:
            with self._lock:
                self._leave(hold)
