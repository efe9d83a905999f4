"""The groups of jobs that can be told apart at submit time. The risk is kept within each."""

from enum import IntEnum

MOST_FEW, MOST_SOME = 5, 20


class Group(IntEnum):
    """A job is in the first that applies."""

    FIRST = 0
    AFTER_KILL = 1
    UNFINISHED = 2
    LARGER = 3
    UNSAID = 4
    FEW = 5
    SOME = 6
    ROUTINE = 7

    @property
    def key(self) -> str:
        """In columns, such as `killed_first`."""
        return self.name.lower()

    @property
    def meaning(self) -> str:
        return _MEANINGS[self]


_MEANINGS = {
    Group.FIRST: "first of their kind",
    Group.AFTER_KILL: "after a relative was killed",
    Group.UNFINISHED: "with relatives that run on",
    Group.LARGER: "larger, or of an unusual size",
    Group.UNSAID: "with a feature not given",
    Group.FEW: f"with 1 to {MOST_FEW} finished relatives",
    Group.SOME: f"with {MOST_FEW + 1} to {MOST_SOME} finished relatives",
    Group.ROUTINE: "routine",
}
