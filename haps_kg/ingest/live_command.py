"""The sacct command that gives everything that the mapping can use."""

from collections.abc import Collection

from haps_kg.ingest.mapping import SacctMapping

# Another field always gives the same, or better.
_REDUNDANT = (
    "UID", "NCPUS", "AllocNodes", "ReqNodes", "Elapsed", "ConsumedEnergy", "TimelimitRaw", "TRESUsageInMax",
    "TRESUsageInAve", "AveCPU", "Suspended",
)  # fmt: skip


def fields(mapping: SacctMapping, offered: Collection[str]) -> list[str]:
    known = {name.lower() for name in offered}
    wanted = {origin.field: None for origins in mapping.columns.values() for origin in origins}
    return [name for name in wanted if name.lower() in known and name not in _REDUNDANT]
