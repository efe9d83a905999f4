"""How each kind of sacct field looks. sacct escapes nothing, so this is what tells a delimiter from a name's own."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from haps_kg.slurm.hosts import HOST_LIST

# Stands for the "+" with which fixed-width output marks a value that it cut.
CUT = "\x1a"
JOB_ID = re.compile(r"(?P<job>\d{1,18}(?:_\d{1,9}|_\[[\d,:%.-]+\]|\+\d{1,9})?)(?:\.(?P<step>[\w+\x1a-]*))?", re.ASCII)


@dataclass(frozen=True)
class Look:
    fits: Callable[[str], object]
    free: bool = False  # may hold line breaks and any delimiter


def _pattern(pattern: str) -> Look:
    return Look(re.compile(f"(?:{pattern})?", re.IGNORECASE).fullmatch)


def _is_tres(text: str) -> bool:
    """sacct sorts the keys, which shows where one TRES string ends and the next begins."""
    if not re.fullmatch(r"(?:[\w/:.@-]+=[\w:.?-]*(?:,(?!$)|$))*+", text):
        return False
    keys = [item.partition("=")[0] for item in text.split(",")]
    kinds = [key.partition(":")[0] for key in keys]
    return len(set(keys)) == len(keys) and kinds == sorted(kinds)


_WORD = r"[\w.@$*/:+?()-]+"
LOOKS = {
    "text": Look(lambda _: True, free=True),
    "path": Look(lambda text: not text or text[0] in "/.~", free=True),
    "word": _pattern(_WORD),
    "list": _pattern(rf"{_WORD}(?:[, ]{_WORD})*"),
    "constraints": _pattern(r"[\w\[(](?:[\w&|*\[\]().,:=-]*[\w\])])?"),
    "job_id": Look(JOB_ID.fullmatch),
    "state": _pattern(r"[A-Z_]{2,}(?: by \d+)?"),
    "exit_status": _pattern(r"-?\d+:\d+"),
    "instant": _pattern(r"Unknown|None|(?=.*\d)[\w:/. +-]{4,40}"),
    "duration": _pattern(r"[\d-]+:[\d:.]+|INVALID|UNLIMITED|Partition_Limit"),
    "number": _pattern(r"-?[\d.]+[KMGTP?]?[cn]?|UNLIMITED|Partition_Limit|INVALID"),
    "hosts": _pattern(rf"None assigned|(?!(?:.*,)?\d+(?:,|$)(?![^\[]*\])){HOST_LIST.pattern}"),
    "tres": Look(_is_tres),
    "allocation": Look(lambda text: not text or (_is_tres(text) and "cpu=" in text and "node=" in text)),
}
