"""Finding a user's own folder in a text: /home/max is theirs, but /home/ann/max and --max-iter are not."""

import re
from collections.abc import Collection, Iterable
from pathlib import PurePosixPath

# What such folders are called at most sites, as /home, /gpfs/scratch and /p/home/jusers are.
_USUAL_PARENT = re.compile(r"(/[^/]+){0,2}?(/(home\w*|scratch\w*|work\d*|j?users?|u))+", re.IGNORECASE)
_BENEATH_A_HOME = re.compile(r"/home\w*/(?!j?users?(/|$))", re.IGNORECASE)
_PATH_BEGINS = r"""(?:(?<![^\s=:,;'"(\[<>])|(?<=-[A-Za-z]))"""


def parents_of_own_folders(users: Iterable[str], work_dirs: Iterable[str]) -> set[str]:
    """The folders in which jobs show their users to have one of their own name."""
    parents = set()
    for user, work_dir in zip(users, work_dirs, strict=True):
        parent, found, _ = f"{work_dir}/".partition(f"/{user}/")
        if found:
            parents.add(parent)
    return parents


class OwnFolders:
    def __init__(self, user: str, parents: Collection[str], other_users: Collection[str]) -> None:
        self._parents, self._other_users = parents, other_users
        before = r"""(?P<before>~|/(?:[^\s/:,;'"]*/)*?)"""
        self._path = re.compile(rf"{_PATH_BEGINS}{before}{re.escape(user)}(?![\w@+-]|\.\w)")

    def _holds_own_folder(self, parent: str) -> bool:
        if any(part in self._other_users for part in PurePosixPath(parent).parts):
            return False
        is_usual = _USUAL_PARENT.fullmatch(parent) and not _BENEATH_A_HOME.search(parent)
        return parent in self._parents or bool(is_usual)

    def renamed(self, text: str, name: str) -> str:
        """The text, with that name for each of the user's folders."""

        def rename(path: re.Match[str]) -> str:
            parent = re.sub(r"/+", "/", path["before"]).rstrip("/")
            return path["before"] + name if parent == "~" or self._holds_own_folder(parent) else path[0]

        return self._path.sub(rename, text)
