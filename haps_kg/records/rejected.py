"""The file of records that an ingest set aside: each as it was, under a comment with its line and reason."""

import re
import shutil
import tempfile
import weakref
from collections.abc import Collection
from pathlib import Path

from haps_kg.records.batch import Refusal
from haps_kg.store import disk
from haps_kg.store.manifest import IngestEntry

FORGOTTEN = "forgotten"  # stands where a name was
_SHOWN = 3


class Rejected:
    def __init__(self, place: str, unit: str) -> None:
        self._place, self._unit = place, unit
        self.private = False  # then, as for a pseudonymised site, only the lines' numbers are written
        self._file = tempfile.SpooledTemporaryFile(2**20)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self.count, self.first, self.report = 0, list[str](), ""

    def add(self, refusals: list[Refusal]) -> None:
        for refusal in sorted(refusals, key=lambda refusal: refusal.line):
            where = f"{self._unit} {refusal.line}"
            if len(self.first) < _SHOWN:
                self.first.append(f"{self._place}, {where}: {refusal.reason}")
            hidden = re.sub(r'".*"', "withheld", refusal.reason, flags=re.DOTALL)
            entry = f"# {where}: {hidden}\n" if self.private else f"# {where}: {refusal.reason}\n{refusal.text}\n"
            self._file.write(entry.encode(errors="replace"))
        self.count += len(refusals)

    def save(self, root: Path, entry: IngestEntry) -> Path:
        stem = re.sub(r"[^A-Za-z0-9_-]+", "-", entry.source.partition(".")[0])[:80]
        path = disk.make_folder(root / "rejected") / f"{entry.number}-{stem}.txt"
        self._file.seek(0)
        with disk.replacing(path) as scratch, scratch.open("wb") as out:
            shutil.copyfileobj(self._file, out)
        if self.report:
            with disk.replacing(path.with_suffix(".report.ttl")) as scratch:
                scratch.write_text(self.report, encoding="utf-8")
        return path


def forget_ingest(root: Path, ingest: int) -> None:
    for path in root.glob(f"rejected/{ingest}-*"):
        path.unlink()


def forget_user(path: Path, mention: re.Pattern[str], job_ids: Collection[str]) -> int:
    """Remove from one file the records that mention the user or begin with one of their jobs. Returns how many."""
    text = path.read_text("utf-8", "replace")
    entries = [text] if path.suffix == ".ttl" else re.split(r"(?m)^(?=# \w+ \d+: )", text)

    def is_theirs(entry: str) -> bool:
        ids = re.findall(r'(?m)^"?(\d+(?:[_+]\d+)?)|/execution/[^/]+/([^/>]+)', entry)
        return bool(mention.search(entry)) or any("".join(found) in job_ids for found in ids)

    left, target = (
        [entry for entry in entries if not is_theirs(entry)],
        path.with_name(mention.sub(FORGOTTEN, path.name)),
    )
    if len(left) < len(entries) or target != path:
        if any(left):
            with disk.replacing(target) as scratch:
                scratch.write_text("".join(left), encoding="utf-8")
        if not any(left) or target != path:
            path.unlink()
    return len(entries) - len(left)
