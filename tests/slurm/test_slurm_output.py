"""What SLURM prints where a value is not what it seems."""

import json

import pytest

from haps_kg.sites.importing import describe_cluster
from haps_kg.sources.scontrol import Cluster

NODE = "NodeName=n1 CoresPerSocket=8 CPUTot=16 RealMemory=64000 Sockets=2 Partitions=p Gres="


def described(*texts):
    cluster = Cluster()
    for text in texts:
        cluster.read(text, "a file")
    return describe_cluster(cluster, "lab")[1]


def partition_json(shares, **more):
    return json.dumps({"partitions": [{"name": "p", "maximums": {"shares": shares}, **more}]})


@pytest.mark.parametrize(
    ("partition", "whole"),
    [
        (partition_json(0, partition={"exclusive": "NO"}), False),
        (partition_json(0, partition={"exclusive": "USER"}), False),
        (partition_json(0, partition={"exclusive": "NODE"}), True),
        (partition_json(0, partition={"exclusive": "TOPO"}), True),
        (partition_json(0), True),
        (partition_json(1), False),
        ("PartitionName=p TotalNodes=1 ExclusiveTopo=YES OverSubscribe=NO", True),
    ],
)
def test_whole_nodes_in_each_version(partition, whole):
    assert ("haps:wholeNodes true" in described(partition, NODE)) is whole


@pytest.mark.parametrize("units", [["CR_SOCKET_MEMORY"], ["SOCKET", "MEMORY"]])
def test_a_partitions_own_unit_is_read_from_json(units):
    assert 'haps:allocationUnit "socket"' in described(partition_json(1, select_type=units), NODE)


@pytest.mark.parametrize(
    ("gres", "plain"),
    [("gpu:no_consume:2", "gpu:2"), ("gpu:t4:no_consume:2(S:0-1),gpu:a40:1", "gpu:t4:2,gpu:a40:1")],
)
def test_gpus_that_jobs_share_are_gpus(gres, plain):
    assert described(NODE + gres) == described(NODE + plain)


def test_only_a_mig_slices_zero_is_unknown(read):
    types = {"1": "3g.40gb", "2": "nvidia_a100_1g.5gb", "3": "a100_80gb"}
    lines = ["JobID|State|Elapsed|NTasks|AllocTRES|TRESUsageInTot"]
    for job, model in types.items():
        lines.append(f"{job}|COMPLETED|02:00:00||gres/gpu:{model}=1,gres/gpu=1,node=1|")
        lines.append(f"{job}.batch|COMPLETED|02:00:00|1||gres/gpumem=3000M,gres/gpuutil=0")
    jobs = read("\n".join(lines))
    assert [jobs[job]["gpu_utilisation"] for job in types] == [None, None, 0]


def test_a_step_that_a_shell_saw_killed_at_the_limit_ran_out_of_memory(read):
    jobs = read("""
    JobID|State|ExitCode|NNodes|NTasks|Elapsed|Timelimit|ReqMem|MaxRSS
    1|COMPLETED|0:0|1||00:09:10|01:00:00|8G|
    1.0|FAILED|137:0|1|1|00:09:00|||8190M
    2|FAILED|1:0|1||00:09:10|01:00:00|8G|
    2.0|FAILED|9:0|1|1|00:09:00|||7500M
    3|FAILED|9:0|1||00:09:10|01:00:00|8G|
    3.batch|FAILED|9:0|1|1|00:09:10|||8190M
    4|COMPLETED|0:0|1||00:09:10|01:00:00|8G|
    4.0|FAILED|137:0|1|1|00:09:00|||100M
    5|FAILED|137:0|1||00:59:50|01:00:00|8G|
    5.0|FAILED|137:0|1|1|00:59:50|||5G
    """)
    assert [jobs[job]["cut_cause"] for job in "12345"] == ["memory", "memory", "memory", None, "time"]
    assert {jobs[job]["memory_quality"] for job in "123"} == {"measured"}


def test_the_steps_stand_in_for_a_cpu_time_that_cannot_be_true(read):
    jobs = read("""
    JobID|State|AllocCPUS|Elapsed|TotalCPU
    1|COMPLETED|2|00:20:00|1-12:00:00
    1.batch|COMPLETED|2|00:20:00|00:04.000
    1.0|COMPLETED|2|00:20:00|00:38:00
    2|COMPLETED|2|00:20:00|00:39:00
    2.batch|COMPLETED|2|00:20:00|00:04.000
    """)
    assert [jobs[job]["cpu_time_s"] for job in "12"] == [2284, 2340]
