"""The sacct command that gives everything that the mapping can use."""

from collections.abc import Collection

from haps_kg.ingest.mapping import SacctMapping
from haps_kg.slurm.client import SACCT_ENVIRONMENT

# Not in every version from 17.11 on, and one unknown field fails the whole call.
_NOT_EVERYWHERE = ("TimelimitRaw", "AllocGRES", "ReqGRES", "SubmitLine")
# Another field always gives the same, or better.
_REDUNDANT = (
    "UID", "NCPUS", "AllocNodes", "ReqNodes", "Elapsed", "ConsumedEnergy", "TimelimitRaw", "TRESUsageInMax",
    "TRESUsageInAve", "AveCPU", "Suspended",
)  # fmt: skip


def fields(mapping: SacctMapping, offered: Collection[str]) -> list[str]:
    known = {name.lower() for name in offered}
    wanted = {origin.field: None for origins in mapping.columns.values() for origin in origins}
    return [name for name in wanted if name.lower() in known and name not in _REDUNDANT]


def for_people(mapping: SacctMapping) -> str:
    """One line to paste, for SLURM 18.08 and later."""
    chosen = fields(mapping, mapping.catalogue.wanted - set(_NOT_EVERYWHERE))
    environment = " ".join(f"{name}={value}" for name, value in SACCT_ENVIRONMENT.items())
    start = "\"$(date -d '90 days ago' +%F)\""
    return (
        f"{environment} sacct -S {start} -E now -D -p --noconvert --delimiter=$'\\x1f' "
        f"-o {','.join(chosen)} > jobs.sacct"
    )
