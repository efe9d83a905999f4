"""The size of a job's inputs. Only sizes are read, never contents."""

import os
import stat
from collections.abc import Mapping, Sequence

from haps_kg.errors import HapsError
from haps_kg.quantities import parse_size
from haps_kg.sources.parameter_file import Value

COLUMN = "haps.input_bytes"
MOST_FILES = 100_000


def added_to(features: Mapping[str, Value], paths: Sequence[str], size: str | int | None) -> dict[str, Value]:
    return {**features, **({} if (total := given(paths, size)) is None else {COLUMN: total})}


def given(paths: Sequence[str], size: str | int | None) -> int | None:
    """In bytes, from `--input` or `--input-size`."""
    if paths and size is not None:
        raise HapsError("--input and --input-size both give the size of the inputs. Leave one out.")
    if size is None:
        return measured(paths) if paths else None
    if isinstance(size, str):
        return parse_size(size, "--input-size")
    if not 0 <= size < 2**62:
        raise HapsError(f"--input-size is {size}; expected a number of bytes, 0 or more.")
    return int(size)


def measured(paths: Sequence[str]) -> int:
    """Of files and whole folders. Links are followed, since pipelines stage inputs so, and each file counts once."""
    total, met, seen, waiting = 0, len(paths), set[tuple[int, int]](), list(paths)
    while waiting:
        path = waiting.pop()
        try:
            facts = os.stat(path)  # noqa: PTH116 (Path would read an empty shell variable as the current folder)
            if (facts.st_dev, facts.st_ino) in seen:
                continue
            seen.add((facts.st_dev, facts.st_ino))
            if stat.S_ISREG(facts.st_mode):
                total += facts.st_size
            elif stat.S_ISDIR(facts.st_mode):
                with os.scandir(path) as entries:
                    for entry in entries:
                        waiting.append(entry.path)
                        if (met := met + 1) > MOST_FILES:
                            raise _unmeasured(path, f"with it, the inputs have over {MOST_FILES:,} files")
            elif path in paths:
                raise _unmeasured(path, "it is a pipe or a device")
        except OSError as error:
            # Leaving it out would understate the size, and so the limits.
            raise _unmeasured(path, "it links to nothing" if _dangles(path) else str(error.strerror)) from None
    return total


def _dangles(path: str) -> bool:
    return os.path.lexists(path) and not os.path.exists(path)  # noqa: PTH110 (this one never raises)


def _unmeasured(path: str, cause: str) -> HapsError:
    return HapsError(f'--input "{path}" cannot be measured: {cause}. Check the path, or give --input-size.')
