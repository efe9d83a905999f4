"""Sites, and where a job fits."""

import os
from collections.abc import Sequence
from dataclasses import replace

from haps_kg.api import arguments
from haps_kg.api.arguments import File
from haps_kg.api.base import Base
from haps_kg.errors import HapsError, unknown
from haps_kg.results import Table
from haps_kg.sites import catalogue, fitting
from haps_kg.sites.rulebook import Rulebook


class Sites(Base):
    def sites(self) -> Table:
        """The sites that are described, or have jobs."""
        with self._read() as snapshot:
            return catalogue.listing(snapshot)

    def site(self, name: str) -> Table:
        """Every fact about a site, with its source and whether it is confirmed."""
        with self._read() as snapshot:
            return catalogue.facts(snapshot, name)

    def site_turtle(self, name: str) -> str:
        """A site's description, to edit and give to `import_site`."""
        with self._read() as snapshot:
            return catalogue.as_turtle(snapshot, name)

    def import_site(self, *files: File, site: str | None = None) -> Table:
        """Describe a site from Turtle, from saved scontrol and sacctmgr output, or with no files, from SLURM itself."""
        from haps_kg.records.site_import import import_sites

        names, notes = import_sites(self._store, [os.fspath(file) for file in files], arguments.site(site))
        listed = self.sites()
        return Table(listed.columns, [row for row in listed if row["site"] in names], notes)

    def remove_site(self, name: str) -> None:
        """Drop an imported description. The site's jobs stay, and a bundled description applies again."""
        from haps_kg.records.site_import import remove_site

        remove_site(self._store, name)

    def fit(
        self,
        script: File | None = None,
        *,
        memory: str | int | None = None,
        time: str | int | None = None,
        nodes: int | None = None,
        cpus: int | None = None,
        gpus: str | int | None = None,
        disk: str | int | None = None,
        site: str | Sequence[str] | None = None,
        partition: str | None = None,
        qos: str | None = None,
    ) -> Table:
        """Where a job fits. `memory` is for each node; `cpus` and `gpus` are for the whole job.

        A script is judged where sbatch would send it, and arguments override it. `site` is one, or several.
        """
        names, read = list(dict.fromkeys([site] if isinstance(site, str) else site or ())), arguments.script(script)
        if not read and None in (memory, time):
            raise HapsError("Give a job script, or both --memory and --time.")
        if self._server:
            return self._server.fit(
                read, memory=memory, time=time, nodes=nodes, cpus=cpus, gpus=gpus, disk=disk, site=names,
                partition=partition, qos=qos,
            )  # fmt: skip
        need = replace(arguments.need(memory, time, nodes, cpus, gpus), disk=arguments.size(disk, "--disk"))
        question = fitting.Question.of(read, need, partition=partition, qos=qos)
        with self._read() as snapshot:
            rulebook, known = Rulebook.of(snapshot.definitions), {name.lower(): name for name in snapshot.known_sites}
            for name in (name for name in names if name.lower() not in known):
                raise unknown("site", name, known.values())
            chosen = [name if name in snapshot.known_sites else known[name.lower()] for name in names]
            return fitting.fit(rulebook, [*map(rulebook.site, chosen or sorted(snapshot.known_sites))], question)
