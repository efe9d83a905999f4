"""Saying a request in the words that a site accepts. Which words those are is a fact in the graph."""

import json
import math
import shlex
from dataclasses import dataclass, fields

from haps_kg import resources
from haps_kg.graph.sparql import Graph
from haps_kg.graph.terms import mint
from haps_kg.quantities import sbatch_size, sbatch_time

ACCOUNT_PLACEHOLDER = "YOUR_ACCOUNT"
Options = list[tuple[str, object]]


@dataclass(frozen=True)
class Allocation:
    """Counts are for each node, and cores are physical."""

    nodes: int
    cores: int
    time_s: int
    memory_bytes: int | None = None
    gpus: int = 0
    tasks: int = 1
    partition: str | None = None
    qos: str | None = None
    account: str | None = None


@dataclass(frozen=True)
class Dialect:
    """The defaults are those of a plain SLURM."""

    dialect: str = "sbatch"
    takes_memory: bool = True
    takes_qos: bool = True
    needs_account: bool = False
    file_systems: str | None = None
    hint: str | None = None
    threads_option: int | None = None
    most_tasks: int | None = None
    constraint: str | None = None
    account_suffix: str = ""
    whole_nodes: bool = False
    cores: int | None = None
    threads: int = 1
    gpus: int | None = None
    memory_per_core: float | None = None
    rated_power: float | None = None

    @classmethod
    def of(cls, graph: Graph, site: str, partition: str | None) -> "Dialect":
        rows = graph.select(resources.query_text("feasibility/submission"), [{"site": mint("site", site)}])
        rows = [row for row in rows if (row["partition"] or "").lower() == (partition or "").lower()][:1] or rows
        common = (field.name for field in fields(cls) if len({row[field.name] for row in rows}) == 1)
        return cls(**{name: rows[0][name] for name in common if rows[0][name] is not None})

    def cores_bringing(self, memory: float | None, gpus: int = 0) -> int:
        """The cores to ask for on a node where they are the only way to get memory, or with ccc_msub, GPUs."""
        for_memory = (memory or 0) / (self.memory_per_core or math.inf)
        for_gpus = gpus * (self.cores or 0) / (self.gpus or math.inf) if self.dialect == "msub" else 0
        return min(math.ceil(max(for_memory, for_gpus) - 1e-9), self.cores or 0)

    def _per_task(self, cores: int, bought: int, tasks: int) -> int:
        """In what the site's options count: threads, unless it is told to use one a core. Memory is never cut short."""
        each = max(min(math.ceil(cores / tasks), (self.cores or cores + tasks) // tasks), math.ceil(bought / tasks), 1)
        return each * (self.threads_option or (1 if self.hint == "nomultithread" else self.threads))

    def _account(self, job: Allocation) -> str | None:
        account = job.account or (ACCOUNT_PLACEHOLDER if self.needs_account else None)
        return account and account + self.account_suffix * ("@" not in account)

    def limit_options(
        self, time_s: int | None, memory: int | None, memory_option: tuple[str, int], cores: int, tasks: int
    ) -> Options:
        """Only what sets time and memory, for a job that has its other options. `cores` and `tasks` are a node's."""
        msub, (option, shares) = self.dialect == "msub", memory_option
        said: Options = [("-T", time_s) if msub else ("--time", sbatch_time(time_s))] if time_s else []
        if memory and self.takes_memory and not msub:
            said.append((option, sbatch_size(memory / shares)))
        elif (needed := self.cores_bringing(memory)) > cores:
            said.append(("-c" if msub else "--cpus-per-task", self._per_task(cores, needed, tasks)))
        return said

    def options(self, job: Allocation) -> Options:
        by_option = self.takes_memory and self.dialect != "msub"
        bought = self.cores_bringing(None if by_option else job.memory_bytes, job.gpus)
        each, qos = self._per_task(job.cores, bought, job.tasks), job.qos if self.takes_qos else None
        if self.dialect == "msub":
            return [
                ("-A", self._account(job)), ("-q", job.partition), ("-Q", qos), ("-m", self.file_systems),
                ("-N", job.nodes), ("-n", job.nodes * job.tasks), ("-c", each), ("-T", job.time_s),
            ]  # fmt: skip
        memory = job.memory_bytes if by_option and not self.whole_nodes else None
        return [
            ("--account", self._account(job)),
            ("--constraint", self.constraint) if self.constraint else ("--partition", job.partition),
            ("--qos", qos),
            ("--nodes", job.nodes),
            ("--ntasks-per-node", job.tasks),
            ("--cpus-per-task", each),
            ("--gpus-per-node", job.gpus or None),
            ("--hint", self.hint),
            ("--threads-per-core", self.threads_option),
            ("--time", sbatch_time(job.time_s)),
            ("--mem", memory and sbatch_size(memory)),
        ]

    def lines(self, options: Options) -> str | None:
        """For the head of a job script."""
        mark, joint = ("#MSUB", " ") if self.dialect == "msub" else ("#SBATCH", "=")
        words = ((name, " ".join(str(value).split())) for name, value in options if value is not None)
        return "\n".join(f"{mark} {name}{joint}{shlex.quote(word)}" for name, word in words) or None

    def haps_table(self, job: Allocation) -> str:
        """HAPS's [resources] has no key for memory, so there it always comes with cores."""
        minutes = math.ceil(job.time_s / 60)
        keys = {
            "account": self._account(job),
            "target": job.partition,
            "qos": job.qos if self.takes_qos else None,
            "time": f"{minutes // 60:02}:{minutes % 60:02}:00",
            "nodes": job.nodes,
            "ntasks" if self.dialect == "msub" else "ntasks_per_node": job.tasks
            * (job.nodes if self.dialect == "msub" else 1),
            "cpus_per_task": self._per_task(job.cores, self.cores_bringing(job.memory_bytes, job.gpus), job.tasks),
            "gpus_per_node": job.gpus if job.gpus and self.dialect != "msub" else None,
            "hint": self.hint,
            "threads_per_core": self.threads_option,
            "filesystems": self.file_systems and self.file_systems.split(","),
        }
        pairs = (f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in keys.items() if value is not None)
        return "\n".join(["[resources]", *pairs])
