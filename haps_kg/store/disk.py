"""Writing files so that a crash leaves either the old or the new."""

import errno
import hashlib
import os
import stat
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from haps_kg.errors import HapsError

_OF_A_STORE = (
    "format.json",
    "current",
    "snapshots",
    "records",
    "models",
    "cache",
    "spool",
    "tokens.json",
    "writes.log",
)


def is_full(error: Exception) -> bool:
    """Oxigraph and Arrow give the cause only in words."""
    return any(os.strerror(code).lower() in str(error).lower() for code in (errno.ENOSPC, errno.EDQUOT)) or (
        "quota exceeded" in str(error).lower()
    )


def checksum(folder: Path) -> str:
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(folder.iterdir()))).hexdigest()


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def share(path: Path) -> None:
    """Give a folder's group the same rights to what is made in it, whatever the umask. So a store stays shared."""
    folder, own = path.parent.stat(), path.lstat()
    mode = own.st_mode | folder.st_mode & (stat.S_IRWXG | stat.S_ISGID if stat.S_ISDIR(own.st_mode) else 0o060)
    if folder.st_mode & stat.S_IRWXG and (mode, folder.st_gid) != (own.st_mode, own.st_gid):
        with suppress(OSError):  # it is another user's, or the group is not ours
            os.chown(path, -1, folder.st_gid)
            path.chmod(stat.S_IMODE(mode))


def make_folder(folder: Path) -> Path:
    folder.mkdir(exist_ok=True)
    share(folder)
    return folder


def sync_tree(folder: Path) -> None:
    for path in [folder, *sorted(folder.rglob("*"))]:
        share(path)
        sync(path)
    sync(folder.parent)


@contextmanager
def replacing(path: Path, shared: bool = True) -> Iterator[Path]:
    """A scratch name to write to, which becomes `path` if all goes well."""
    scratch = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}")
    try:
        yield scratch
        if shared:
            share(scratch)
        sync(scratch)
        scratch.replace(path)
        sync(path.parent)
    finally:
        scratch.unlink(missing_ok=True)


def require_outside_stores(path: Path) -> None:
    """There a file would damage the store, or be swept away by its next write."""
    for part in (target := path.resolve(), *target.parents):
        if part.name in _OF_A_STORE and all((part.parent / name).exists() for name in ("format.json", "snapshots")):
            raise HapsError(f"{path} is among the files of the store {part.parent}. Give a file somewhere else.")


@contextmanager
def writing(path: Path, private: bool = False) -> Iterator[BinaryIO]:
    """A file for the user, which is either whole or as it was. A device or pipe is written to directly."""
    if path.is_dir() or not path.parent.is_dir():
        raise HapsError(f"{path} cannot be written: give a file's name, in a folder that exists.")
    require_outside_stores(path)
    with ExitStack() as stack:
        target = (
            path
            if path.exists() and not path.is_file()
            else stack.enter_context(replacing(path.resolve(), shared=False))
        )
        if private and target != path:
            target.touch(0o600)
        yield stack.enter_context(target.open("wb"))
