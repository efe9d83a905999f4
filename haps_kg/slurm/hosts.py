"""SLURM's host lists and array ranges."""

import math
import re
from collections.abc import Iterable
from functools import lru_cache

MOST_HOSTS = 200_000
MOST_TASKS = 4_000_001  # SLURM's own ceiling on MaxArraySize
_GROUP = r"\[\d{1,9}(?:-\d{1,9})?(?:,\d{1,9}(?:-\d{1,9})?)*\]"
_HOST = re.compile(rf"(?:[\w.-]++|{_GROUP})++")
HOST_LIST = re.compile(rf"{_HOST.pattern}(?:,{_HOST.pattern})*+")


def count(hosts: str) -> int:
    """How many hosts a list names, found without spelling them out."""
    if not HOST_LIST.fullmatch(hosts):
        raise ValueError("expected a host list such as cn[01-04]")
    return sum(math.prod(map(_group_size, re.findall(r"\[(.*?)\]", host))) for host in _HOST.findall(hosts))


def _group_size(group: str) -> int:
    bounds = [part.split("-") for part in group.split(",")]
    return sum(abs(int(ends[-1]) - int(ends[0])) + 1 for ends in bounds)


def expand(hosts: str) -> list[str]:
    if count(hosts) > MOST_HOSTS:
        raise ValueError(f"expected at most {MOST_HOSTS:,} hosts")
    if "[" not in hosts:
        return hosts.split(",")
    from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet, NodeSetException

    try:
        return list(NodeSet(hosts, resolver=RESOLVER_NOGROUP))
    except NodeSetException as error:
        raise ValueError("expected a host list such as cn[01-04]") from error


@lru_cache(20_000)
def few(hosts: str, most: int) -> tuple[str, ...]:
    """The hosts of a short list; none of a long or malformed one."""
    try:
        return tuple(expand(hosts)) if count(hosts) <= most else ()
    except ValueError:
        return ()


def first(hosts: str) -> str:
    return re.sub(r"\[(\d+)[^\]]*\]", r"\1", hosts).partition(",")[0]


def fold(names: Iterable[str]) -> str:
    from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet

    return str(NodeSet.fromlist(list(names), resolver=RESOLVER_NOGROUP))


def tasks(ranges: str) -> set[int]:
    """The indices in `1-19:3,40%2`. Of a list that sacct cut with "...", those that are certain."""
    parts = ranges.partition("%")[0].split(",")
    if parts[-1].endswith("..."):
        parts.pop()
    found: set[int] = set()
    for part in parts:
        match = re.fullmatch(r"(\d{1,9})(?:-(\d{1,9})(?::([1-9]\d{0,8}))?)?", part)
        if not match or not int(match[1]) <= int(match[2] or match[1]) <= MOST_TASKS:
            raise ValueError("expected array indices such as 0-99, 1-19:3 or 1,4,7")
        found.update(range(int(match[1]), int(match[2] or match[1]) + 1, int(match[3] or 1)))
    return found


def throttle(ranges: str) -> int | None:
    """How many tasks may run at once. To SLURM, %0 is no limit."""
    digits = ranges.partition("%")[2]
    return int(digits) or None if digits.isdecimal() else None


def fold_tasks(indices: Iterable[int]) -> str:
    runs: list[list[int]] = []
    for index in sorted(indices):
        if runs and runs[-1][1] == index - 1:
            runs[-1][1] = index
        else:
            runs.append([index, index])
    return ",".join(str(first) if first == last else f"{first}-{last}" for first, last in runs)
