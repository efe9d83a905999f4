"""A site description from what its SLURM says about itself."""

import re
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from haps_kg import hosts
from haps_kg.errors import HapsError
from haps_kg.graph import turtle
from haps_kg.graph.terms import HAPS, TYPE, Iri, describe, evidence, mint
from haps_kg.quantities import MIB, parse_duration, parse_size
from haps_kg.slurm import client
from haps_kg.sources.scontrol import Cluster, Entry

Facts = dict[str, Any]
# A partition whose every node has this many times the memory of the site's commonest node is a large-memory one.
_LARGE = 2


@dataclass(frozen=True, order=True)
class _NodeType:
    cores: int
    threads: int
    memory: int
    gpus: int
    gpu_model: str
    partitions: tuple[str, ...]


def ask_slurm() -> tuple[Cluster, list[str]]:
    cluster, notes = Cluster(), []
    for what in ("partition", "node", "config"):
        cluster.read(client.run(["scontrol", "-a", "show", what]), f"scontrol show {what}")
    try:
        cluster.read(client.run(["sacctmgr", "-P", "show", "qos"]), "sacctmgr show qos")
        own = client.run(["sacctmgr", "-P", "show", "assoc", "where", f"user={client.own_name()}"])
        if own.strip().count("\n"):
            cluster.read(own, "sacctmgr show assoc")
    except HapsError as error:
        notes.append(str(error))
    return cluster, notes


def _count(entry: Entry, key: str, unit: int = 1) -> int | None:
    """None for a limit that is not set, which SLURM prints as 0 or UNLIMITED."""
    text = entry.get(key, "0")
    if text.upper() in ("UNLIMITED", "INFINITE"):
        return None
    if not re.fullmatch(r"[0-9]{1,12}", text):
        raise HapsError(f'{_name(entry)}: {key} is "{text}"; expected a whole number. Make the file again.')
    return int(text) * unit or None


def _seconds(entry: Entry, key: str) -> int | None:
    text = entry.get(key, "0")
    return None if text.upper() in ("UNLIMITED", "INFINITE") else parse_duration(text, f"{_name(entry)}: {key}") or None


def _name(entry: Entry) -> str:
    return next((entry[key] for key in ("PartitionName", "NodeName", "Name") if key in entry), "the configuration")


def _qos_limits(qos: Entry) -> Facts:
    def least(key: str, *columns: str) -> int | None:
        found = [value for column in columns for value in re.findall(rf"(?:^|,){key}=([^,]+)", qos.get(column, ""))]
        # A count may carry a suffix, as in 2K.
        sizes = [parse_size(value, f"{_name(qos)}: {key}") for value in found]
        return min(
            (s if key == "mem" or not v.isdigit() else s // MIB for s, v in zip(sizes, found, strict=True)),
            default=None,
        )

    # One job cannot have more than its user, its account or the whole QoS may.
    whole = ("MaxTRES", "MaxTRESPU", "MaxTRESPA", "GrpTRES")
    return {
        "maxTime": _seconds(qos, "MaxWall"),
        "minNodes": least("node", "MinTRES"),
        "maxNodes": least("node", *whole),
        "maxCpus": least("cpu", *whole),
        "maxGpus": least("gres/gpu", *whole),
        "maxMemoryPerJob": least("mem", *whole),
        "maxMemoryPerNode": least("mem", "MaxTRESPerNode"),
    }


def _node_types(cluster: Cluster) -> dict[_NodeType, list[str]]:
    member_of = defaultdict(set)
    for name, partition in cluster.partitions.items():
        for host in hosts.few(partition.get("Nodes", ""), hosts.MOST_HOSTS):
            member_of[host].add(name)
    types = defaultdict(list)
    for name, node in cluster.nodes.items():
        cpus, memory = _count(node, "CPUTot"), _count(node, "RealMemory", MIB)
        if not cpus or not memory or not hosts.few(name, 1):
            raise HapsError(f"The node {name} lacks a name, CPUTot or RealMemory. Was the file cut off? Make it again.")
        cores = (_count(node, "Sockets") or 0) * (_count(node, "CoresPerSocket") or 0) or cpus
        threads = max(cpus // cores, 1)
        gpus = re.findall(r"(?:^|,)gpu:(?:([^:,(]+):)?([0-9]{1,6})(?=$|[,(])", node.get("Gres", "").lower())
        named = set(filter(None, node.get("Partitions", "").split(",")))
        kind = _NodeType(
            cores=max((_count(node, "CPUEfctv") or cpus) // threads, 1),
            threads=threads,
            memory=memory - (_count(node, "MemSpecLimit", MIB) or 0),
            gpus=sum(int(count) for _, count in gpus),
            gpu_model=gpus[0][0] if len({model for model, _ in gpus}) == 1 else "",
            partitions=tuple(sorted(named | member_of[name])),
        )
        types[kind].append(name)
    return dict(sorted(types.items()))


class _Writer:
    def __init__(self, site: str, cluster: Cluster) -> None:
        self.site, self.cluster, self.quads = site, cluster, list[Any]()
        self.types = _node_types(cluster)
        enforced = cluster.config.get("AccountingStorageEnforce", "none" if cluster.config else "limits")
        self.enforced = bool(re.search("limits|safe|all", enforced))

    def add(
        self, steps: tuple[str, ...], classes: list[str], facts: Facts, source: str, links: Facts | None = None
    ) -> Iri:
        iri = mint("site", self.site, *steps)
        facts = {name: value for name, value in facts.items() if value is not None}
        head = {TYPE: [Iri(HAPS + name) for name in classes], "name": steps[-1] if steps else self.site}
        owner = {"ofSite": mint("site", self.site)} if steps else {}
        self.quads += describe(iri, {**head, **owner, **facts, **(links or {})})
        lax = classes == ["QoS"] and not self.enforced
        self.quads += evidence(
            iri, list(facts), "U" if lax else "A", source + ("; listed, but not enforced" if lax else "")
        )
        return iri

    def node_types(self) -> dict[_NodeType, Iri]:
        return {
            kind: self.add(
                ("node-type", min(names)),
                ["NodeType"],
                {
                    "nodeCount": len(names), "hostList": hosts.fold(names), "coresPerNode": kind.cores,
                    "threadsPerCore": kind.threads, "usableMemory": kind.memory, "gpusPerNode": kind.gpus or None,
                    "gpuModel": kind.gpu_model or None,
                },
                "scontrol show node",
            )
            for kind, names in self.types.items()
        }  # fmt: skip

    def _allowed_qos(self, entry: Entry) -> list[str]:
        listed = entry.get("AllowQos", "ALL")
        names = set(self.cluster.qos if listed == "ALL" else listed.split(",")) - set(
            entry.get("DenyQos", "").split(",")
        )
        return sorted(names & self.cluster.granted_qos or names)

    def _limits(self, entry: Entry) -> Facts:
        def memory(kind: str, form: str) -> int | None:
            # A partition with neither form of a setting falls back on the cluster's.
            own = any(_count(entry, f"{kind}MemPer{each}") for each in ("CPU", "Node"))
            return _count(entry if own else self.cluster.config, f"{kind}MemPer{form}", MIB)

        limits: Facts = {
            "maxTime": _seconds(entry, "MaxTime"),
            "defaultTime": _seconds(entry, "DefaultTime"),
            "minNodes": least if (least := _count(entry, "MinNodes")) != 1 else None,
            "maxNodes": _count(entry, "MaxNodes"),
            "maxMemoryPerNode": memory("Max", "Node"),
            "maxMemoryPerCpu": memory("Max", "CPU"),
            "defaultMemoryPerCpu": memory("Def", "CPU"),
        }
        # The partition's own QoS binds every job in it.
        for name, value in _qos_limits(self.cluster.qos.get(entry.get("QoS", ""), {}) if self.enforced else {}).items():
            limits[name] = (max if name == "minNodes" else min)(
                (v for v in (value, limits.get(name)) if v is not None), default=None
            )
        closed = entry.get("State", "UP") != "UP" or entry.get("RootOnly") == "YES" or entry.get("TotalNodes") == "0"
        whole = entry.get("OverSubscribe") == "EXCLUSIVE" or self.cluster.config.get("SelectType") == "select/linear"
        unlimited = "MaxTime" in entry and limits["maxTime"] is None
        return limits | {
            "unlimitedTime": unlimited or None,
            "acceptsJobs": False if closed else None,
            "wholeNodes": whole or None,
        }

    def partition(self, name: str, entry: Entry, types: dict[_NodeType, Iri]) -> None:
        own = [kind for kind in types if name in kind.partitions]
        links = [types[kind] for kind in own]
        classes = ["Partition"]
        unseen = (_count(entry, "TotalNodes") or 0) - sum(len(self.types[kind]) for kind in own)
        if unseen > 0 or not own:
            iri = self.add(
                ("node-type", f"{name}-undescribed"),
                ["NodeType"],
                {"nodeCount": max(unseen, 0) or None},
                "scontrol show partition",
            )
            self.quads += evidence(iri, ["gpusPerNode"], "U", "`scontrol show node` did not give these nodes")
            links.append(iri)
        elif all(kind.gpus for kind in own):
            classes.append("GPUPartition")
        elif (
            min(kind.memory for kind in own) >= _LARGE * max(self.types, key=lambda kind: len(self.types[kind])).memory
        ):
            classes.append("LargeMemoryPartition")
        allowed = [mint("site", self.site, "qos", qos) for qos in self._allowed_qos(entry)]
        restricted = [
            f"only for {what} {entry[key]}"
            for key, what in (("AllowGroups", "groups"), ("AllowAccounts", "accounts"))
            if entry.get(key, "ALL") != "ALL"
        ]
        others = {"hasNodeType": links, "allowsQoS": allowed, "note": restricted}
        iri = self.add(("partition", name), classes, self._limits(entry), "scontrol show partition", others)
        if self.enforced and {*self._allowed_qos(entry), *filter(None, [entry.get("QoS")])} - set(self.cluster.qos):
            self.quads += evidence(iri, ["allowsQoS"], "U", "`sacctmgr -P show qos` did not give this partition's QoS")

    def write(self) -> str:
        cluster, types = self.cluster, self.node_types()
        plugin = cluster.config.get("AcctGatherEnergyType", "").rpartition("/")[2]
        meters = {"rapl": "cpu", "ipmi": "node", "pm_counters": "node", "xcc": "node"}.get(plugin)
        # A bare number is the interval for tasks, and 0 is none.
        sampling = re.search(r"(?:^|task=)([1-9]\d{0,8})\b", cluster.config.get("JobAcctGatherFrequency", ""))
        facts: Facts = {"maxArrayTasks": _count(cluster.config, "MaxArraySize"), "meters": meters}
        self.add((), ["Site"], facts | {"samplingInterval": sampling and int(sampling[1])}, "scontrol show config")
        partitions: dict[str, Entry] = {name: {} for kind in types for name in kind.partitions} | cluster.partitions
        for name, entry in partitions.items():
            self.partition(name, entry, types)
        for name in sorted({qos for entry in partitions.values() for qos in self._allowed_qos(entry)}):
            entry = cluster.qos.get(name, {})
            override = {"overridesPartitionTime": "PartitionTimeLimit" in entry.get("Flags", "") or None}
            self.add(("qos", name), ["QoS"], _qos_limits(entry) | override, "sacctmgr show qos")
        return turtle.pretty(self.quads)


def describe_cluster(cluster: Cluster, site: str | None) -> tuple[str, str, list[str]]:
    """The site's name, its description as Turtle, and what the description lacks."""
    if not cluster.partitions and not any("Partitions" in node for node in cluster.nodes.values()):
        raise HapsError(
            "No partition was given. Import `scontrol show partition` and `scontrol show node` in the same call."
        )
    if not (name := site or cluster.config.get("ClusterName")):
        raise HapsError("The site has no name. Give --site, or add the output of `scontrol show config`.")
    lacking = {
        "`scontrol show partition`, so time limits are unknown": cluster.partitions,
        "`scontrol show node`, so memory, cores and GPUs are unknown": cluster.nodes,
        "`sacctmgr -P show qos`, so QoS limits are not checked": cluster.qos,
    }
    notes = [f"Not given: {what}. Import all the files in one call." for what, given in lacking.items() if not given]
    return name, _Writer(name, cluster).write(), notes
