"""What each roll-up counts. A test holds each query of queries/roll-ups to its plain twin in queries/research."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from haps_kg.rdf.definitions import Definitions
from haps_kg.rdf.terms import HAPS, TYPE
from haps_kg.rdf.triples import node_runs, targets

_LIMIT_BANDS = np.array([3600, 21600, 86400])


@dataclass(frozen=True)
class Kind:
    by: tuple[str, ...] = ()  # the properties that tell its groups apart
    extremes: bool = False  # whether each group's least and greatest are kept
    top: int | None = None  # if only so many of each month's groups are kept, those of the greatest amounts


KINDS = {
    "account-billed-core-hours": Kind(("byAccount",)),
    "account-core-hours": Kind(("byAccount",)),
    "application-energy": Kind(("byApplication", "byEnergyScope", "bySimulated")),
    "application-runtime": Kind(("byApplication", "byNodes", "bySimulated")),
    "array-runtime": Kind(("byArray",), extremes=True),
    "bandwidth-share": Kind(("byApplication", "byRoofline")),
    "classes": Kind(("byClass",)),
    "compute-share": Kind(("byApplication", "byRoofline")),
    "core-hours": Kind(),
    "gpu-seconds": Kind(("byUser", "byGpuType")),
    "hidden-kills": Kind(("byExecution", "byJobId", "byUser", "byCause")),
    "idle-core-hours": Kind(("byUser",)),
    "killed-core-hours": Kind(("byCause",)),
    "kills": Kind(("byUser", "byJobName", "byCause")),
    "large-memory": Kind(("byExecution", "byJobId", "byJobName"), top=100),
    "memory-efficiency": Kind(("byPartition",)),
    "node-failures": Kind(("byNode",)),
    "states": Kind(("byState",)),
    "time-efficiency": Kind(("byPartition",)),
    "unused-byte-seconds": Kind(("byUser",)),
    "unused-core-hours": Kind(("byUser",)),
    "unused-gpu-nodes": Kind(("byPartition", "byUser")),
    "user-core-hours": Kind(("byUser",)),
    "wait": Kind(("byPartition",), extremes=True),
    "wait-by-limit": Kind(("byLimitBand",)),
}


@dataclass(frozen=True)
class Share:
    """What some jobs add to a roll-up. A job with no amount adds nothing."""

    kind: str
    chosen: Any  # a flag for each job, or the jobs' positions
    amounts: Any  # one for each job; None if they are only counted
    keys: tuple["pd.Series[Any] | str", ...] = field(default=())
    by_end: bool = False  # dated by the job's end, and not by its submission


def shares(jobs: pd.DataFrame, classes: Mapping[str, "pd.Series[bool]"], definitions: Definitions) -> Iterator[Share]:
    def has(*columns: str) -> Any:
        return np.logical_and.reduce([jobs[column].notna().to_numpy() for column in columns])

    def of_class(name: str) -> Any:
        return classes[HAPS + name].to_numpy()

    user, cause, partition, application = jobs.user, jobs.cut_cause, jobs.partition, jobs.application
    hours, runtime, limit = (jobs[name].to_numpy() for name in ("core_hours", "runtime_s", "time_limit_s"))
    completed, named = jobs.state.eq("COMPLETED").to_numpy(), has("user")
    simulated = jobs.simulated.fillna(0)

    yield Share("states", has("state"), None, (jobs.state,))
    yield from (Share("classes", members.to_numpy(), None, (name,)) for name, members in classes.items())
    yield Share("core-hours", has("ended"), hours, by_end=True)
    yield Share("user-core-hours", named, np.nan_to_num(hours), (user,))
    yield Share("account-core-hours", has("account"), hours, (jobs.account,))
    yield Share("account-billed-core-hours", has("account", "core_hours"), jobs.billed_core_hours, (jobs.account,))

    bands = pd.Series(np.searchsorted(_LIMIT_BANDS, limit))
    yield Share("wait", has("wait_s"), jobs.wait_s, (partition,))
    yield Share("wait-by-limit", has("time_limit_s"), jobs.wait_s, (bands,))

    sized = completed & has("time_efficiency")
    yield Share("time-efficiency", sized, jobs.time_efficiency, (partition,))
    yield Share("memory-efficiency", sized, jobs.memory_efficiency, (partition,))
    spare = (jobs.memory_limit_bytes - jobs.memory_bytes).to_numpy()
    whole = has("memory_quality") & jobs.memory_quality.ne("partial").to_numpy()
    held = spare * jobs.nodes.fillna(1).to_numpy() * runtime
    yield Share("unused-byte-seconds", completed & named & whole & (spare > 0), held, (user,))
    with np.errstate(all="ignore"):
        unused = hours * (limit - runtime) / runtime
    yield Share("unused-core-hours", completed & named & (runtime > 0) & (limit > runtime), unused, (user,))
    yield Share("idle-core-hours", of_class("IdleCoreJob") & named, hours * (1 - jobs.cpu_efficiency), (user,))
    yield Share("large-memory", of_class("LargeMemoryJob"), jobs.memory_bytes, (jobs.execution, jobs.job_id, jobs.name))
    yield Share("array-runtime", completed & has("array_job_id"), runtime, (jobs.array_job_id,))

    yield Share("killed-core-hours", has("cut_cause"), hours, (cause,))
    killed = of_class("UnderRequestedJob") & has("user", "name", "cut_cause")
    yield Share("kills", killed, None, (user, jobs.name, cause))
    yield Share(
        "hidden-kills", completed & has("cut_cause", "job_id"), None, (jobs.execution, jobs.job_id, user, cause)
    )
    runs = node_runs(jobs[["site", "node_list"]].assign(execution=np.arange(len(jobs)))[has("state")])
    failed = jobs.state.isin(["FAILED", "NODE_FAIL"]).to_numpy(float)
    runs = runs.drop_duplicates(["execution", "node"])
    yield Share("node-failures", runs.execution.to_numpy(int), failed, (runs.node,))

    yield Share("gpu-seconds", of_class("GPUJob") & named, jobs.gpus * runtime, (user, jobs.gpu_type))
    gpu_partitions = [node.value for node in definitions.graph.subjects(TYPE, HAPS + "GPUPartition")]
    on_gpu_nodes = targets(jobs, definitions.indicators["partition"]).isin(gpu_partitions).to_numpy()
    yield Share(
        "unused-gpu-nodes", on_gpu_nodes & has("user", "started") & ~of_class("GPUJob"), None, (partition, user)
    )

    ran = completed & has("application", "nodes")
    yield Share("application-runtime", ran, runtime, (application, jobs.nodes, simulated))
    own = has("application", "energy_scope") & jobs.energy_scope.ne("shared").to_numpy()
    yield Share("application-energy", own, jobs.energy_j, (application, jobs.energy_scope, simulated))
    placed = has("roofline", "bandwidth_roof_share", "compute_roof_share")
    yield Share("bandwidth-share", placed, jobs.bandwidth_roof_share, (application, jobs.roofline))
    yield Share("compute-share", placed, jobs.compute_roof_share, (application, jobs.roofline))
