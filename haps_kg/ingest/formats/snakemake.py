"""From the rows of Snakemake's benchmarks to records."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Annotated

import numpy as np
import pandas as pd
from pydantic import BeforeValidator

from haps_kg.ingest import mapping
from haps_kg.ingest.formats import tasks
from haps_kg.ingest.instants import Clock
from haps_kg.rdf.definitions import Definitions
from haps_kg.rdf.triples import by_value
from haps_kg.rdf.vocabulary import PIPELINE, PIPELINE_RUN, SNAKEMAKE
from haps_kg.records.batch import Batch
from haps_kg.sources import snakemake, toml_tables
from haps_kg.sources.source import Source

_FILE = "mappings/snakemake.toml"
# Snakemake samples twice a second for the first 15, and then every 30. In a long task the last gap matters little.
_DENSE_S, _SPARSE_S, _LONG_S = 15, 30, 300


class _SnakemakeFile(toml_tables.TomlTable):
    rule_in_path: list[Annotated[re.Pattern[str], toml_tables.pattern()]]
    columns: dict[str, Annotated[list[mapping.Origin], BeforeValidator(toml_tables.listed)]]


def sampled_for(runtimes: "pd.Series[float]") -> "pd.Series[float]":
    """How much of each task's time its benchmark's `cpu_time` covers."""
    last = _DENSE_S + (runtimes - _DENSE_S) // _SPARSE_S * _SPARSE_S
    return runtimes.mask(runtimes.between(_DENSE_S, _LONG_S), last)


class BenchmarkMapping(mapping.FieldMapping):
    def __init__(self, definitions: Definitions) -> None:
        file = toml_tables.validated(_SnakemakeFile, mapping.load("snakemake", definitions.extensions), _FILE)
        super().__init__(file.columns, definitions, _FILE)
        self._indicators, self._patterns = definitions.indicators, file.rule_in_path

    def _rule(self, path: str) -> str | None:
        return next((found[found.lastindex or 0] for one in self._patterns if (found := one.search(path))), None)

    def batches(self, source: Source, clock: Clock) -> Iterator[Batch]:
        seen, run = Counter[str](), source.digest()[:12]
        for rows in snakemake.read(source):
            if not rows.cells:
                continue
            batch, _, faults = tasks.mapped(rows, self, clock, self._indicators)
            untimed = pd.Series("the row has no run time, s", batch.frame.index[batch.frame.runtime_s.isna()])
            faults = pd.concat([faults, untimed]).astype("str")
            batch.refuse("in " + batch.frame.text[faults.index] + ", " + faults if source.size > 1 else faults)
            frame = batch.frame
            files = frame.name.str.replace(r".*/", "", regex=True)
            tasks.name_by_content(frame, frame[["runtime_s", "memory_bytes", "cpu_time_s"]].assign(file=files), seen)
            batch.likely_applications = by_value(frame.name, self._rule)
            batch.frame = _with_requests(frame).assign(
                state="COMPLETED", **{PIPELINE: tasks.UNNAMED, PIPELINE_RUN: run}
            )
            tasks.finish(batch, SNAKEMAKE)
            yield batch


def _with_requests(frame: pd.DataFrame) -> pd.DataFrame:
    """The SLURM plugin prefers memory for each CPU. A benchmark sees none of the tasks that srun starts."""
    per_cpu = frame["_memory_per_cpu"] * frame.cpus
    spread = np.fmax(frame["_tasks"], frame.nodes) > 1
    return frame.assign(
        memory_limit_bytes=per_cpu.fillna(frame.memory_limit_bytes),
        memory_quality=frame.memory_quality.mask(spread, "partial"),
        cpu_time_s=frame.cpu_time_s.mask(spread | frame.cpu_time_s.eq(0)),
        **{"haps.memory_per": frame["haps.memory_per"].mask(per_cpu.notna(), "cpu")},
    )
