"""What a submit line says of the work: the program, and its arguments as words and as sizes."""

import re
import zlib
from dataclasses import dataclass
from itertools import takewhile

from haps_kg.slurm import sbatch
from haps_kg.slurm.work_patterns import pattern

# Any command has to fit a fixed set of columns. The first ones are by position, and an option's name picks its own.
_POSITIONS, _OPTIONS = 3, 7
ARGUMENT_WORDS = tuple(f"argument_{place}" for place in range(_POSITIONS + _OPTIONS))
ARGUMENT_NUMBERS = tuple(f"{word}_number" for word in ARGUMENT_WORDS)
NOT_GIVEN = "-"  # an argument that a command leaves out, which is as telling as any value

_SIZE = re.compile(r"([0-9]{1,18}(?:\.[0-9]{1,15})?(?:[eE][-+]?[0-9]{1,2})?)(?:([kKMGT])(?:i?[bB])?\b)?")
_IS_OPTION = re.compile(r"--?[A-Za-z]")


@dataclass(frozen=True)
class Command:
    program: str | None
    words: tuple[str, ...]  # for each of ARGUMENT_WORDS
    numbers: tuple[float | None, ...]  # the first number in each
    is_session: bool


def read(submit_line: str) -> Command:
    """Accounting drops a command's quotes, so the line is only split at blanks."""
    submitter, *words = submit_line.split() or [""]
    is_session = _file_name(submitter) == "salloc" or "--pty" in words
    program, arguments = _program(_job_words(words))
    places = _by_place(arguments)
    texts = tuple(" ".join(given) or NOT_GIVEN for given in places)
    return Command(program, texts, tuple(map(_first_number, texts)), is_session)


def _file_name(path: str) -> str:
    return path.rpartition("/")[2]


def _job_words(words: list[str]) -> list[str]:
    """The script with its arguments, or the wrapped command."""
    before = list(takewhile(lambda word: word.partition("=")[0] != "--wrap", words))
    call = sbatch.parse(before, "the submit line: ")
    if len(before) == len(words):
        return [word for word in call.rest if word != "--"]
    joined = words[len(before)].partition("=")[2]
    wrapped = [joined, *words[len(before) + 1 :]] if joined else words[len(before) + 1 :]
    # sbatch's own options may follow the command, as the limits that `submit` adds do.
    while wrapped and wrapped[-1].startswith("--") and wrapped[-1][2:].partition("=")[0] in sbatch.OPTIONS:
        wrapped.pop()
    return wrapped


def _program(words: list[str]) -> tuple[str | None, list[str]]:
    """The first word that names something to run, and all the others."""
    for at, word in enumerate(words):
        name = _file_name(word.strip("\"'"))
        is_setting = word.startswith("-") or "=" in word or word.isdigit()
        if name and not is_setting and not pattern("launchers").fullmatch(name):
            return name, words[:at] + words[at + 1 :]
    return None, words


def _by_place(arguments: list[str]) -> list[list[str]]:
    places: list[list[str]] = [[] for _ in ARGUMENT_WORDS]
    position = 0
    awaits_value = None
    for word in arguments:
        if _IS_OPTION.match(word) or "=" in word:
            place = places[_POSITIONS + zlib.crc32(word.partition("=")[0].encode(errors="replace")) % _OPTIONS]
            place.extend(word.split("=", 1))
            awaits_value = None if "=" in word else place
        elif awaits_value is not None:
            awaits_value.append(word)
            awaits_value = None
        else:
            places[min(position, _POSITIONS - 1)].append(word)
            position += 1
    return places


def _first_number(text: str) -> float | None:
    found = _SIZE.search(text)
    if not found:
        return None
    return float(found[1]) * 1000.0 ** " KMGT".index((found[2] or " ").upper())
