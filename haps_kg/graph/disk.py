"""Writing files so that a crash leaves either the old or the new."""

import fcntl
import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO

from haps_kg.errors import HapsError


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def sync_tree(folder: Path) -> None:
    for path in [*folder.rglob("*"), folder, folder.parent]:
        sync(path)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A scratch name to write to, which becomes `path` if all goes well."""
    scratch = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}")
    try:
        yield scratch
        sync(scratch)
        scratch.replace(path)
        sync(path.parent)
    finally:
        scratch.unlink(missing_ok=True)


def clone_database(source: Path, target: Path) -> None:
    """Copy a closed Oxigraph folder. Its table files never change, so they are shared by hard links.

    `Store.backup` does the same, but would need the source opened for writing beside its readers.
    """
    target.mkdir()
    for path in source.iterdir():
        if path.name.startswith("LOG"):
            continue
        if path.suffix == ".sst":
            try:
                (target / path.name).hardlink_to(path)
                continue
            except OSError:
                pass
        shutil.copyfile(path, target / path.name)


@contextmanager
def locked(path: Path, shared: bool = False, on_busy: Callable[[], None] | None = None) -> Iterator[None]:
    """Hold a lock on a file, waiting for it after calling `on_busy`, which may raise instead."""
    mode = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
    with path.open("rb" if shared else "ab") as file:
        try:
            fcntl.flock(file, mode | fcntl.LOCK_NB)
        except BlockingIOError:
            if on_busy:
                on_busy()
            fcntl.flock(file, mode)
        yield


@contextmanager
def writing(path: Path) -> Iterator[BinaryIO]:
    """A file for the user, which is either whole or as it was. A device or pipe is written to directly."""
    if path.is_dir() or not path.parent.is_dir():
        raise HapsError(f"{path} cannot be written: give a file's name, in a folder that exists.")
    with ExitStack() as stack:
        target = path if path.exists() and not path.is_file() else stack.enter_context(replacing(path.resolve()))
        yield stack.enter_context(target.open("wb"))
