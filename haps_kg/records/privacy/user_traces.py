"""Every place where a store can hold a user: their jobs, others' mentions of them, and its loose files."""

import json
import re
from collections import Counter, defaultdict
from contextlib import suppress
from functools import partial
from pathlib import Path

import pandas as pd

from haps_kg.errors import HapsError, unknown
from haps_kg.quantities import counted
from haps_kg.rdf.triples import by_value
from haps_kg.records import parquet, rejected
from haps_kg.records.privacy import pseudonyms
from haps_kg.records.rejected import FORGOTTEN
from haps_kg.store import disk, token_file
from haps_kg.store.spool import Spool
from haps_kg.store.transaction import Transaction

_KEYS = ("execution", "family", "user", "state", "cut_cause", "memory_quality", "energy_scope", "haps.memory_per")


def _texts(frame: pd.DataFrame) -> list[str]:
    return [name for name in frame.columns if frame[name].dtype == "str" and name not in _KEYS and frame[name].count()]


class UserTraces:
    def __init__(self, transaction: Transaction, user: str, site: str | None) -> None:
        self._transaction, self._user, self._site, manifest = transaction, user, site, transaction.manifest
        if site and site not in manifest.sites_with_jobs:
            raise unknown("site with jobs named", site, manifest.sites_with_jobs)
        sites = sorted({site} if site else manifest.sites_with_jobs)
        for one in sites if not pseudonyms.PSEUDONYM.fullmatch(user) else ():
            if one in manifest.keys and not pseudonyms.key_of(manifest, one):
                raise HapsError(f"Nothing was forgotten: {pseudonyms.lacks_key(one)}, or give the user's pseudonym.")
        self._names = {one: pseudonyms.as_stored(manifest, one, "user", user) for one in sites}
        self._executions, self._job_ids, others = set[str](), defaultdict[str, set[str]](set), set[str]()
        for kept in parquet.in_groups(transaction):
            theirs = kept[kept.user == kept.site.map(self._names).astype("str")]
            self._executions.update(theirs.execution)
            others.update(kept.user.dropna().unique())
            for name, jobs in theirs.groupby("site"):
                self._job_ids[str(name)].update(
                    *(jobs[column].dropna() for column in ("job_id", "raw_job_id", "array_job_id"))
                )
        self._mention = pseudonyms.mention(user, *self._names.values(), others=others)
        # Where the name can only be the user's: /home/ann, ~ann or ann@example.org.
        self._address = re.compile(rf"(?<=[/~]){re.escape(user)}(?![\w.-])|(?<![\w.-]){re.escape(user)}(?=@)")
        self._scrubbed = partial(self._mention.sub, FORGOTTEN)

    def remove(self) -> tuple[int, set[str]]:
        """Returns how many records were theirs, and the sites whose records changed."""
        # Every record of the user's executions goes, those that do not name the user too.
        count, sites = (
            parquet.drop(self._transaction, "execution", self._executions) if self._executions else (0, set())
        )
        sites |= self._scrub_records()
        loose = self._remove_loose()
        if not (sites or loose or self._cut_names()):
            raise HapsError(
                f'No job of "{self._user}" is in the store. '
                "List the users: haps-kg query which-users-use-most-core-hours"
            )
        return count, sites

    def _scrub_records(self) -> set[str]:
        sites = set[str]()

        def scrubbed(part: pd.DataFrame) -> pd.DataFrame:
            for column in _texts(part):
                pattern = self._mention if column in (*pseudonyms.FREE_TEXT, "work_dir") else self._address
                clean = by_value(part[column], partial(pattern.sub, FORGOTTEN))
                changed = part.site.isin(list(self._names)) & part[column].notna() & clean.ne(part[column])
                sites.update(part.site[changed])
                part[column] = part[column].mask(changed, clean)
            return part

        parquet.rewrite(self._transaction, scrubbed)
        return sites

    def _remove_loose(self) -> int:
        root = self._transaction.root
        for entry in self._transaction.manifest.ingests:
            entry.source = self._scrubbed(entry.source)
        if (log := root / "writes.log").exists():
            entries = (
                re.sub(r'(?<=": )"(?:[^"\\]|\\.)*"', lambda text: self._scrubbed(text[0]), line)
                for line in log.read_text().splitlines(True)
            )
            with disk.replacing(log) as scratch:
                scratch.write_text("".join(entries))
        count = Spool(root).forget(self._is_theirs)
        sites = {str(entry.number): entry.sites for entry in self._transaction.manifest.ingests}
        for path in sorted([*root.glob("rejected/*"), *root.glob("spool/rejected/*/*")]):
            own = sites.get(path.name.partition("-")[0]) if path.parent.name == "rejected" else None
            if not (self._site and own) or self._site in own:
                job_ids = set[str]().union(*(self._job_ids[site] for site in own or self._names))
                count += rejected.forget_user(path, self._mention, job_ids)
        return count + (0 if self._site else token_file.forget(root, self._user, self._scrubbed))

    def _is_theirs(self, path: Path) -> bool:
        """A spooled record names no user, but its file has an owner."""
        text, record = "", {}
        with suppress(OSError, ValueError, TypeError):
            record = dict(json.loads(text := path.read_text()))
        if self._site and record.get("site") not in (None, self._site):
            return False
        with suppress(OSError, KeyError):
            if path.owner() == self._user:
                return True
        said = json.dumps([record.get("values"), record.get("retry")]) if record else text
        sites = [record["site"]] if record.get("site") else self._names
        return any(str(record.get("job")) in self._job_ids[str(site)] for site in sites) or bool(
            self._mention.search(said)
        )

    def _cut_names(self) -> list[str]:
        """As a dump of fixed width shows a long name."""
        cut = pd.Series([f"{self._user[:length]}+" for length in range(1, len(self._user))], dtype="str")
        kept = parquet.having(self._transaction, "user", cut, set(self._names))
        return sorted(set(kept.user[kept.site.isin(list(self._names))]))

    def left(self) -> list[str]:
        """What still has the name, and cannot be changed without harm to what is others'."""
        columns, manifest, root = Counter[str](), self._transaction.manifest, self._transaction.root
        for kept in parquet.in_groups(self._transaction):
            kept = kept[kept.site.isin(list(self._names))]
            for column in _texts(kept):
                named = [text for text in kept[column].dropna().unique().tolist() if self._mention.search(text)]
                columns[column] += kept.execution[kept[column].isin(named)].nunique()
        found = [f"the name, in the {column} of {counted(count, 'other job')}" for column, count in (+columns).items()]
        found += [
            f'the jobs of "{name}", a name that sacct cut; forget that too if it is theirs'
            for name in self._cut_names()
        ]
        own = {f"the description of {name}": text for name, text in manifest.sites.items()}
        own |= {f"the workflow {name}": text for name, text in manifest.workflows.items()}
        own |= {f"the description of {one.column}": one.description or "" for one in manifest.parameters}
        own |= {
            str(path): path.read_text("utf-8", "replace") for path in root.glob("extensions/**/*") if path.is_file()
        }
        found += [
            f"the name, in {place}" for place, text in own.items() if not self._site and self._mention.search(text)
        ]
        return [f"  {one}" for one in found]
