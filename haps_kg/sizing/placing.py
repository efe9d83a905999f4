"""Whether an answer fits its site, and the lines that ask for it there."""

import math
from collections.abc import Collection

from haps_kg.errors import HapsError, unknown
from haps_kg.graph.snapshot import Snapshot
from haps_kg.models.targets import MEMORY, TIME
from haps_kg.results import Row
from haps_kg.sites import feasibility
from haps_kg.sites.dialects import Dialect
from haps_kg.sizing.request import Request


def placed(snapshot: Snapshot, row: Row, request: Request, partitions: Collection[str], qos: Collection[str]) -> Row:
    """The verdict, the lines and the warnings, added to a row. `partitions` and `qos` are those that jobs have used."""
    site = row["site"]
    verdict, reasons, partition = _fit(snapshot, row, {name.lower(): name for name in partitions}, qos)
    dialect = Dialect.of(snapshot.definitions.graph, site, partition)
    warnings = [*row["warnings"], *site_warnings(dialect, row, partition, request.array_tasks)]
    cores = math.ceil((row["cpus"] or 1) / (row["nodes"] or 1) / dialect.threads)
    options = dialect.limit_options(
        row["advised_time_limit_s"],
        row["advised_memory_limit_bytes"],
        request.memory_option,
        cores,
        request.tasks_per_node,
    )
    return row | {
        "verdict": verdict,
        "reasons": reasons,
        "sbatch": dialect.lines(options),
        "warnings": "\n".join(warnings) or None,
    }


def site_warnings(dialect: Dialect, row: Row, partition: str | None, array_tasks: int | None) -> list[str]:
    site, warnings = row["site"], []
    if not dialect.takes_memory and row["advised_memory_limit_bytes"]:
        cores = dialect.cores_bringing(row["advised_memory_limit_bytes"])
        enough = f"at least {cores} a node in {partition}" if cores else "enough of those"
        warnings.append(f"{site} takes no --mem: memory comes with cores, so ask for {enough}")
    if (array_tasks or 0) > (dialect.most_tasks or math.inf):
        warnings.append(f"{site} allows arrays of at most {dialect.most_tasks} tasks, and this has {array_tasks}")
    return warnings


def _fit(snapshot: Snapshot, row: Row, seen: dict[str, str], seen_qos: Collection[str]) -> tuple[str, str, str | None]:
    """The best verdict among the places that the request leaves open, its reasons, and its partition."""
    # A limit that was held to the partition's cap does not make a larger job fit.
    memory, time = (
        row[one.limit or ""] and max(row[one.limit or ""], row[one.estimate] or 0) for one in (MEMORY, TIME)
    )
    allocation = (row.get(name) for name in ("nodes", "cpus", "gpus", "gpu_type", "advised_disk_bytes"))
    site, need = row["site"], feasibility.Need(memory, time, *allocation)
    partitions = row["partition"].split(",") if row["partition"] else [None]
    if site not in snapshot.definitions.sites:
        for name in partitions:
            if name and seen and name.lower() not in seen:
                raise unknown(f"past job at {site} in the partition", name, seen.values())
        return "unsure", f"{site}: {feasibility.NOT_DESCRIBED}", None
    places = []
    for name in partitions:
        try:
            places += feasibility.fit(snapshot.definitions.graph, need, site, name, row["qos"]).rows
        except HapsError:
            if (name and name.lower() not in seen) or (row["qos"] and row["qos"] not in seen_qos):
                raise
            return "unsure", f"the description of {site} lacks this partition or QoS", None
    best = min(places, key=lambda place: (feasibility.VERDICTS.index(place["verdict"]), place["reasons"].count(";")))
    unchecked = [name for name in ("time", "memory") if getattr(need, name) is None]
    words = [
        best["reasons"],
        *(f"its {name} is not known" for name in unchecked),
        *([f"nearest: {best['nearest']}"] if best["nearest"] else []),
    ]
    verdict = "unsure" if unchecked and best["verdict"] == "fits" else best["verdict"]
    return verdict, f"{feasibility.where(best)}: {'; '.join(words)}", best["partition"]
