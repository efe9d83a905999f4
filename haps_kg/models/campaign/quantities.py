"""What a campaign model predicts, and what each run shows of it."""

from dataclasses import dataclass

import pandas as pd

from haps_kg.models.targets import ENERGY, MEMORY, TIME

# The metric that says how much disk a run needs.
OUTPUT = "metric.output_bytes"


@dataclass(frozen=True)
class Quantity:
    name: str
    estimate: str  # the answer's columns
    limit: str | None
    asked: str | None
    # Before any run is seen: the power of the core count in the whole, in the work and in the overhead.
    core_powers: tuple[float, float, float]
    # How far it may differ on a machine where it never ran, in natural logarithms.
    between_machines: float


_MEASURED = (
    Quantity(TIME.name, TIME.estimate, TIME.limit, TIME.asked, (-0.7, -1, 0), 0.5),
    Quantity(MEMORY.name, MEMORY.estimate, MEMORY.limit, MEMORY.asked, (0, 0, 0), 0.2),
    Quantity(ENERGY.name, ENERGY.estimate, None, None, (0, -0.3, 0.5), 0.5),
)


def named(name: str) -> Quantity:
    limit, spread = ("advised_disk_bytes", 0.05) if name == OUTPUT else (None, 0.5)
    metric = Quantity(name, f"predicted_{name}", limit, None, (0, 0, 0), spread)
    return next((quantity for quantity in _MEASURED if quantity.name == name), metric)


def of(runs: pd.DataFrame) -> list[Quantity]:
    return [*_MEASURED, *(named(column) for column in sorted(runs.columns) if column.startswith("metric."))]


def observed(runs: pd.DataFrame, quantity: Quantity) -> pd.DataFrame:
    """The runs that show the quantity, with `value`, and `settled`, which is false where that is a lower bound."""
    killed = runs.cut_cause.isin(["time", "memory"])
    finished = runs.state.eq("COMPLETED") & ~killed
    settled, bounded = finished & runs.whole, killed | finished
    if quantity.name == TIME.name:
        value = runs.runtime_s.where(runs.runtime_s > 0)
    elif quantity.name == MEMORY.name:
        # A sampled peak can miss the moment of the kill, but the need was above the limit.
        limit = runs.memory_limit_bytes.where(runs.cut_cause == "memory")
        value = pd.concat([runs.memory_bytes, limit], axis=1).max(axis=1)
        settled &= runs.memory_quality.ne("partial")
    elif quantity.name == ENERGY.name:
        # What a site meters now is what it will be asked about.
        scopes = runs.energy_scope.where(runs.energy_scope != "shared")
        value = runs.energy_j.where((runs.energy_j > 0) & (scopes == scopes.groupby(runs.site).transform("last")))
    else:
        value, bounded = pd.to_numeric(runs[quantity.name], errors="coerce"), settled
    return runs.assign(value=value, settled=settled)[value.notna() & bounded]
