"""Telling whether the process that left a file behind is still there."""

import os
import re
import socket
from contextlib import suppress
from functools import cache
from pathlib import Path


def start_time(pid: int) -> str | None:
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
def machine() -> str:
    """Login nodes may share a name, and the containers of one do not share their process numbers."""
    boot, namespace = Path("/proc/sys/kernel/random/boot_id"), Path("/proc/self/ns/pid")
    parts = (boot.read_text()[:8], str(namespace.stat().st_ino)) if boot.exists() and namespace.exists() else ()
    return "-".join([socket.gethostname(), *parts]).replace("+", "")


def host_of(machine: str) -> str:
    return re.sub(r"-\w{8}-\d+$", "", machine)


def open_file(pid: int, name: str) -> Path | None:
    """A link to the file of that name which the process has open. Those of another user's process are hidden."""
    with suppress(OSError):
        for link in Path(f"/proc/{pid}/fd").iterdir():
            with suppress(FileNotFoundError):  # closed just now
                if link.readlink().name == name:
                    return link
    return None
