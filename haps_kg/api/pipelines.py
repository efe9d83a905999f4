"""Limits for the processes of a Nextflow or Snakemake pipeline."""

from typing import Annotated

from haps_kg.api.base import Base
from haps_kg.api.declaration import Arg
from haps_kg.errors import unknown
from haps_kg.quantities import DEFAULT_RETRY_RISK, LEAST_RISK, MOST_RISK
from haps_kg.rdf.vocabulary import NEXTFLOW, SNAKEMAKE
from haps_kg.results import Table

_Site = Annotated[str | None, Arg("The site that it will run at. Default: where it ran.")]
_Pipeline = Annotated[str | None, Arg("Only this pipeline.")]
_Partition = Annotated[str | None, Arg("The partition that it will run in. Default: where it ran.")]
_User = Annotated[str | None, Arg("Whose jobs count, of those known only from accounting. Default: yours.")]
_Risk = Annotated[float, Arg("The share of tasks that may need a retry.", least=LEAST_RISK, most=MOST_RISK)]


class Pipelines(Base):
    def tune(
        self,
        *,
        site: _Site = None,
        pipeline: _Pipeline = None,
        partition: _Partition = None,
        user: _User = None,
        risk: _Risk = DEFAULT_RETRY_RISK,
    ) -> Table:
        """Advise CPUs, memory and time for each process of a pipeline, the largest saving first.

        Raises NoAnswer where the store has no pipeline's tasks.
        """
        from haps_kg.pipelines import table, tuning

        with self._read() as snapshot:
            return table.table(tuning.tune(snapshot, tuning.TuneRequest(site, pipeline, partition, user, risk)))

    def tuned_config(
        self,
        engine: Annotated[str, Arg("The workflow engine.", choices=(NEXTFLOW, SNAKEMAKE))],
        *,
        site: _Site = None,
        pipeline: _Pipeline = None,
        partition: _Partition = None,
        user: _User = None,
        risk: _Risk = DEFAULT_RETRY_RISK,
    ) -> str:
        """The advice of `tune` as the text of a Nextflow config or a Snakemake profile."""
        from haps_kg.pipelines import nextflow, snakemake, table, tuning

        writers = {NEXTFLOW: nextflow.config, SNAKEMAKE: snakemake.config}
        if engine not in writers:
            raise unknown("engine", engine, writers)
        with self._read() as snapshot:
            found = tuning.tune(snapshot, tuning.TuneRequest(site, pipeline, partition, user, risk))
        text = writers[engine](found)
        for note in table.notes(found):
            self._store.progress.note(note)
        return text
