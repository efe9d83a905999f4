"""Bringing jobs in, listing them and taking them out."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from haps_kg import quantities
from haps_kg.api import arguments
from haps_kg.api.arguments import File
from haps_kg.api.base import Base
from haps_kg.errors import HapsError
from haps_kg.results import Table


class Records(Base):
    def ingest(
        self,
        *files: File,
        site: str | None = None,
        timezone: str | None = None,
        fields: Sequence[str] = (),
        metrics: Sequence[str] = (),
        tunable: Sequence[str] = (),
        higher: Sequence[str] = (),
        lower: Sequence[str] = (),
        application: str | None = None,
        strict: bool = False,
        rules: File | None = None,
        pseudonymise: bool = False,
        simulated: bool = False,
        time_format: str | None = None,
        delimiter: str | None = None,
        decimal: str | None = None,
        from_sacct: bool = False,
        since: str | None = None,
        all_users: bool = False,
    ) -> Table:
        """Read files in any supported format, all or none; or with `from_sacct`, this machine's accounting."""
        from haps_kg.ingest import live, pipeline
        from haps_kg.ingest.reading import Dialect
        from haps_kg.records import pseudonyms
        from haps_kg.sources.clustercockpit import Archive
        from haps_kg.sources.opening import open_sources

        if bool(files) == from_sacct:
            raise HapsError("Give files to read (- for standard input), or --from-sacct, but not both.")
        if (since or all_users) and not from_sacct:
            raise HapsError("--since and --all-users go with --from-sacct. Add it, or drop them.")
        names = [
            tuple(given.split(",") if isinstance(given, str) else given)
            for given in (fields, metrics, tunable, higher, lower)
        ]
        directions = dict.fromkeys(names[3], "higher") | dict.fromkeys(names[4], "lower")
        dialect = Dialect(timezone, time_format, names[0], delimiter, decimal, names[1])
        key = pseudonyms.held_key(create=True) if pseudonymise else None
        options = pipeline.Options(
            arguments.site(site),
            dialect,
            Path(rules) if rules else None,
            strict,
            key,
            simulated,
            names[2],
            application,
            directions,
            may_describe_sites=not self._for_caller,
        )
        if from_sacct:
            return live.ingest_live(
                self._store, options, quantities.parse_instant(since or "90d", "--since"), all_users
            )
        with ExitStack() as stack:
            each = (
                [Archive(Path(f))] if Path(f).is_dir() else stack.enter_context(open_sources(os.fspath(f)))
                for f in files
            )
            return pipeline.ingest_all(self._store, list(each), options)

    def jobs(
        self,
        *,
        site: str | None = None,
        user: str | None = None,
        account: str | None = None,
        partition: str | None = None,
        application: str | None = None,
        campaign: str | None = None,
        name: str | None = None,
        state: str | None = None,
        job: str | None = None,
        since: str | None = None,
        until: str | None = None,
        arrays: bool = False,
        last: int | None = None,
    ) -> Table:
        """Executions with their efficiency and advice. With `arrays`, an array's tasks are summed up in one row."""
        from haps_kg.reports import efficiency

        window = arguments.instant(since, "--since"), arguments.instant(until, "--until")
        filters = efficiency.Filters(
            site, self._only_user or user, account, partition, application, campaign, name, state, job, *window
        )
        with self._read() as snapshot:
            return efficiency.jobs_table(snapshot, filters, arrays, last)

    def forget(self, *, user: str | None = None, ingest: int | None = None, site: str | None = None) -> Table:
        """Remove a user's jobs or an ingest from every file of the store."""
        from haps_kg.records.forget import forget

        return forget(self._store, user, ingest, site)
