"""Locks that end with their process, on any file system: each holder keeps a claim, an empty file, in a folder.

flock cannot be used: on Lustre mounted with localflock it succeeds on every machine at once. The soft locks of the
filelock package need hard links, shut out a store's other users, and outlast a holder that was killed.
"""

import errno
import os
import random
import socket
import stat
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path

from haps_kg.store import disk

# A claim from another machine lapses when it has not been renewed for this long.
LAPSE_S = 120
_RENEW_S = 5
SUFFIX = ".claims"

OnBusy = Callable[[], None] | None
# A claim is lost if its process is stopped for longer than the lapse, and another machine wants the lock meanwhile.
StillHeld = Callable[[], bool]


class Busy(Exception):
    pass


def refuse() -> None:
    """For `on_busy`, so as not to wait."""
    raise Busy


def _folder(lock: Path) -> Path:
    return lock.with_name(lock.name + SUFFIX)


def open_to_readers(lock: Path, root: Path) -> None:
    """Let whoever may enter the store claim this lock, even if they may write nothing else."""
    folder, mode = disk.make_folder(_folder(lock)), root.stat().st_mode
    with suppress(OSError):  # some file systems have no modes
        folder.chmod(0o700 | stat.S_IRWXG * bool(mode & stat.S_IXGRP) | stat.S_IRWXO * bool(mode & stat.S_IXOTH))


def _start_time(pid: int) -> str | None:
    """It tells a process from an earlier one with its number. None if there is no such process; empty if hidden."""
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return None
    except PermissionError:
        pass
    try:
        state, *fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except (OSError, ValueError):
        return ""
    return None if state == "Z" else fields[18]


@cache
def _machine() -> str:
    """Login nodes may share a name, and the containers of one do not share their process numbers."""
    boot, namespace = Path("/proc/sys/kernel/random/boot_id"), Path("/proc/self/ns/pid")
    parts = (boot.read_text()[:8], str(namespace.stat().st_ino)) if boot.exists() and namespace.exists() else ()
    return "-".join([socket.gethostname(), *parts]).replace("+", "")


def _stands(claim: Path, now: float) -> bool:
    try:
        _, machine, pid, started, _ = claim.name.split("+")
        if machine == _machine() and (seen := _start_time(int(pid))) != "" and (started or seen is None):
            return seen == started
        return now - claim.stat().st_mtime < LAPSE_S
    except (FileNotFoundError, ValueError):
        return False


def _claim(folder: Path, shared: bool) -> Path | None:
    """Make a claim, then look for others. Of two that are made at once, at least one sees the other and steps back."""
    kind, pid = "read" if shared else "write", os.getpid()
    own = folder / f"{kind}+{_machine()}+{pid}+{_start_time(pid)}+{uuid.uuid4().hex[:8]}"
    try:
        disk.make_folder(folder)
        own.touch()
    except OSError as error:
        if shared and error.errno in (errno.EACCES, errno.EROFS, errno.ENOSPC, errno.EDQUOT):
            return own  # whoever cannot write here may still read
        raise
    with ExitStack() as stepping_back:
        stepping_back.callback(own.unlink, missing_ok=True)
        now = own.stat().st_mtime  # the file server's clock, since the machines' may differ
        for claim in folder.iterdir():
            if claim != own and not (shared and claim.name.startswith("read")):
                if _stands(claim, now):
                    return None
                claim.unlink(missing_ok=True)
        stepping_back.pop_all()
    return own


@contextmanager
def locked(lock: Path, shared: bool = False, on_busy: OnBusy = None) -> Iterator[StillHeld]:
    """Hold a lock, waiting for it after calling `on_busy`, which may raise instead."""
    while (own := _claim(_folder(lock), shared)) is None:
        if on_busy:
            on_busy()
        on_busy = None
        time.sleep(random.uniform(0.05, 0.3))
    released = threading.Event()

    def renewed() -> bool:
        with suppress(OSError):
            os.utime(own)
        return own.exists()

    def keep_renewing() -> None:
        while not released.wait(_RENEW_S):
            renewed()

    try:
        threading.Thread(target=keep_renewing, daemon=True).start()
        yield renewed
    finally:
        released.set()
        with suppress(OSError):
            own.unlink()
