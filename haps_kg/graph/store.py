"""The store: readers see snapshots, and one writer at a time publishes them.

Oxigraph allows no reader beside a writer and its bulk load is not atomic, so a writer works on a copy and
publishes it by renaming one file. Whatever kills a writer, the last snapshot stands.
"""

import json
import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from haps_kg.errors import HapsError
from haps_kg.graph import disk
from haps_kg.graph.snapshot import Draft, Snapshot
from haps_kg.progress import Progress

FORMAT = 1


class _InUse(Exception):
    pass


def _refuse() -> None:
    raise _InUse


class Store:
    def __init__(self, root: Path, progress: Progress | None = None) -> None:
        self.root, self.progress = root, progress or Progress()

    def _check_format(self) -> None:
        marker = self.root / "format.json"
        if self.root.is_file():
            raise HapsError(f"{self.root} is a file; a store is a folder. Give another with --store.")
        if not marker.exists():
            own = ("extensions", "spool", "write.lock", ".", "format.json")
            if (
                self.root.is_dir()
                and any(not path.name.startswith(own) for path in self.root.iterdir())
                and not marker.exists()
            ):
                raise HapsError(f"{self.root} holds other files and is not a store. Give a new folder with --store.")
            return
        try:
            found = int(json.loads(marker.read_text())["format"])
        except (ValueError, KeyError, TypeError):
            raise HapsError(f"{marker} is damaged. Restore it from a copy of the store.") from None
        if found > FORMAT:
            raise HapsError(f"{self.root} has format {found}, and this version reads up to {FORMAT}. Upgrade haps-kg.")

    def _current(self) -> Path | None:
        try:
            return self.root / "snapshots" / (self.root / "current").read_text().strip()
        except FileNotFoundError:
            return None

    @contextmanager
    def read(self) -> Iterator[Snapshot]:
        self._check_format()
        with ExitStack() as held:
            while folder := self._current():
                try:
                    held.enter_context(disk.locked(folder / "lock", shared=True))
                    if (folder / "lock").exists():
                        break
                except FileNotFoundError:
                    if folder == self._current():
                        raise HapsError(f"{folder} is missing. Restore the store from a copy.") from None
            snapshot = Snapshot(self.root, folder)
            held.callback(snapshot.close)
            yield snapshot

    def create(self) -> None:
        """If it is not there yet. A new store is its owner's alone, even in a folder that they made for it."""
        self._check_format()
        self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not (self.root / "format.json").exists():
            with suppress(PermissionError):
                self.root.chmod(0o700)
            with disk.replacing(self.root / "format.json") as scratch:
                scratch.write_text(json.dumps({"format": FORMAT}) + "\n")

    @contextmanager
    def write(self) -> Iterator[Draft]:
        """A draft, published when the block ends unless it raises or sets `abandoned`."""
        self.create()
        with self._writer():
            for name in ("snapshots", "records", "models"):
                (self.root / name).mkdir(exist_ok=True)
            self._sweep()
            current, draft = self._current(), None
            folder = self.root / "snapshots" / f"{int(current.name) + 1 if current else 1:08}"
            try:
                draft = Draft(Snapshot(self.root, current), folder)
                yield draft
                if not draft.abandoned:
                    draft.finish()
                    with disk.replacing(self.root / "current") as scratch:
                        scratch.write_text(folder.name + "\n")
            finally:
                if draft:
                    draft.close()
                self._sweep()

    @contextmanager
    def _writer(self) -> Iterator[None]:
        waiting = f"Waiting for another process to finish writing to {self.root}"
        with disk.locked(self.root / "write.lock", on_busy=lambda: self.progress.note(waiting)):
            yield

    def drop_old_snapshots(self) -> None:
        """Delete every snapshot before the current one. Its readers may want to write, so they are awaited unlocked."""
        current, said = self._current(), False
        while True:
            with self._writer():
                self._sweep()
                if not any(current and folder < current for folder in (self.root / "snapshots").iterdir()):
                    return
            if not said:
                self.progress.note("Waiting for a reader of an old snapshot")
            said = True
            time.sleep(0.2)

    def _sweep(self) -> None:
        """Delete the snapshots that nobody reads, and the files that only they referred to."""
        current, needed = self._current(), set[str | None]()
        for folder in (self.root / "snapshots").iterdir():
            try:
                if folder == current:
                    raise _InUse
                with disk.locked(folder / "lock", on_busy=_refuse):
                    (folder / "lock").unlink()  # tells a reader that was waiting for the lock to look again
                shutil.rmtree(folder, ignore_errors=True)
            except _InUse:
                manifest = Snapshot(self.root, folder).manifest
                needed |= {part for ingest in manifest.ingests for part in ingest.parts}
                needed |= {model.folder for model in manifest.models}
        for path in (*(self.root / "records").iterdir(), *(self.root / "models").iterdir()):
            if path.name not in needed:
                shutil.rmtree(path) if path.is_dir() else path.unlink()
