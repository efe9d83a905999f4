"""What no reply shows: where the store lies."""

from pathlib import Path


def without_path(message: str, root: Path) -> str:
    """A file of the store is named from the store's folder."""
    for folder in sorted({str(root), str(root.resolve())}, key=len, reverse=True):
        message = message.replace(f"{folder}/", "").replace(folder, "The store")
    return message
