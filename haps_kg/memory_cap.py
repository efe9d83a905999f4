"""Working within `ulimit -v`, as login nodes set it. It counts memory that is only reserved, as each thread does."""

import os
import resource

from haps_kg.quantities import GIB

_M_ARENA_MAX = -8  # of glibc's mallopt
_PROGRAM_BYTES, _FULL_SIZE_BYTES = GIB, 6 * GIB


def cap() -> int | None:
    limits = (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
    return min((limit for limit in limits if limit != resource.RLIM_INFINITY), default=None)


def scaled(full_size: int) -> int:
    """The size of a batch."""
    room = ((cap() or _FULL_SIZE_BYTES) - _PROGRAM_BYTES) / (_FULL_SIZE_BYTES - _PROGRAM_BYTES)
    return round(full_size * min(max(room, 0.05), 1))


def reserve_little() -> None:
    """Arrow's own allocator reserves a gigabyte at once, and the C library's 64 MB for each thread."""
    if cap():
        import ctypes

        os.putenv("ARROW_DEFAULT_MEMORY_POOL", "system")
        if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
            mallopt(_M_ARENA_MAX, 1)
