"""The file of records that an ingest set aside: each as it was, under a comment with its line and reason."""

import re
import shutil
import tempfile
import weakref
from pathlib import Path

from haps_kg.graph.manifest import IngestEntry
from haps_kg.ingest.batch import Refusal

_SHOWN = 3


class Rejected:
    def __init__(self, place: str, unit: str, private: bool) -> None:
        """With `private`, as when pseudonymising, only the lines' numbers are written."""
        self._place, self._unit, self._private = place, unit, private
        self._file = tempfile.SpooledTemporaryFile(2**20)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self.count, self.first, self.report = 0, list[str](), ""

    def add(self, refusals: list[Refusal]) -> None:
        for refusal in sorted(refusals, key=lambda refusal: refusal.line):
            where = f"{self._unit} {refusal.line}"
            if len(self.first) < _SHOWN:
                self.first.append(f"{self._place}, {where}: {refusal.reason}")
            hidden = re.sub(r'".*"', "withheld", refusal.reason, flags=re.DOTALL)
            entry = f"# {where}: {hidden}\n" if self._private else f"# {where}: {refusal.reason}\n{refusal.text}\n"
            self._file.write(entry.encode(errors="replace"))
        self.count += len(refusals)

    def save(self, root: Path, entry: IngestEntry) -> Path:
        path = (
            root
            / "rejected"
            / f"{entry.number}-{re.sub(r'[^A-Za-z0-9_-]+', '-', entry.source.partition('.')[0])[:80]}.txt"
        )
        path.parent.mkdir(exist_ok=True)
        self._file.seek(0)
        with path.open("wb") as out:
            shutil.copyfileobj(self._file, out)
        if self.report:
            path.with_suffix(".report.ttl").write_text(self.report, encoding="utf-8")
        return path


def forget(root: Path, ingest: int | None = None, names: frozenset[str] = frozenset()) -> None:
    """Remove an ingest's files, or the records that mention any of the names."""
    for path in sorted(root.glob("rejected/*")):
        text = path.read_text("utf-8")
        mention = re.compile("|".join(rf"(?<!\w){re.escape(name)}(?!\w)" for name in names) or r"(?!)")
        if path.name.startswith(f"{ingest}-") or (path.suffix == ".ttl" and mention.search(text)):
            path.unlink()
        elif mention.search(text):
            entries = re.split(r"(?m)^(?=# \w+ \d+: )", text)
            path.write_text("".join(entry for entry in entries if not mention.search(entry)), encoding="utf-8")
