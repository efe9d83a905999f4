"""What a real backfill scheduler does with an advised job, under each rule for --time-min."""

import itertools
from contextlib import contextmanager

import controller
import pytest
from cluster import queued, slurm_release, wait_for
from helpers import job_table, simulated_jobs
from random_sites import Nodes, Site

from haps_kg.slurm import client

pytestmark = pytest.mark.slurm
SOFT = "time_min_as_soft_limit"
GAP_MINUTES = 10
# The controller looks for jobs past their limit every 30 s, so a limit of one minute would have ended this one.
OVERRUN_S = 95
JOB = f"#SBATCH --job-name=align --cpus-per-task=2 --time=2:00:00 --mem=1G\nsleep {OVERRUN_S}"
_numbers = itertools.count()


def plain_sbatch(alice, *words):
    return alice.run("sbatch", "--parsable", "--output=/dev/null", *words).stdout.strip()


def wait_until_running(job):
    wait_for(lambda: queued(job, "%T") == [["RUNNING"]], f"job {job} to start")


@contextmanager
def site_with_a_gap(*scheduler_parameters):
    """Two of its four cores are idle until a wide job's turn. alice's past jobs there took about 30 s."""
    name = f"gap{next(_numbers)}"
    site = Site(
        name,
        config={
            "SchedulerParameters": ",".join(["bf_interval=1", "sched_interval=1", *scheduler_parameters]),
            "SelectTypeParameters": "CR_Core_Memory",
            "PriorityType": "priority/basic",
            "DefMemPerCPU": 500,
        },
        nodes=[Nodes(["a0"], sockets=1, cores=4, threads=1, memory=16000, gpus={}, features=["ib"])],
        partitions={"main": {"Nodes": "a0", "MaxTime": "1-0", "Default": "YES"}},
        qos={name: {}},
        user={"QOS": name, "DefaultQOS": name},
    )
    with controller.running(site) as alice:
        history = simulated_jobs(runtime=30, user="alice", site=name, partition="main", time_limit_s=7200)
        (alice.home / "jobs.csv").write_text(job_table(history, first=900_000))
        alice.haps("sites", "import")
        alice.haps("ingest", "jobs.csv")
        alice.haps("train")
        alice.script(JOB)
        try:
            wait_until_running(plain_sbatch(alice, "-c2", f"--time={GAP_MINUTES}", "--wrap=sleep 600"))
            plain_sbatch(alice, "-c4", "--time=60", "--wrap=true")
            yield alice
        finally:
            client.run(["scancel", "--user=alice"])


@pytest.mark.skipif("slurm_release() < (23, 11)", reason=f"SLURM has {SOFT} from 23.11")
def test_an_advised_job_starts_in_a_gap_and_runs_past_its_soft_minimum():
    with site_with_a_gap(SOFT) as alice:
        unadvised = plain_sbatch(alice, "job.sh")
        advised = alice.submit("job.sh")
        wait_until_running(advised)
        shown = controller.shown(advised)
        assert shown["Scheduler"] == "Backfill"
        assert shown["TimeMin"] == "00:01:00"
        assert shown["TimeLimit"] == "02:00:00"
        assert queued(unadvised, "%T") == [["PENDING"]]
        alice.collect_all("--no-train")
        job = alice.jobs()[advised]
        assert job["state"] == "COMPLETED"
        assert job["runtime_s"] >= OVERRUN_S
        assert job["time_limit_s"] == 7200


def test_on_the_old_rule_an_advised_job_starts_in_the_gap_with_no_minimum():
    # A SLURM that is too old for the setting shows it in its configuration all the same.
    ignored = [SOFT] if slurm_release() < (23, 11) else []
    with site_with_a_gap(*ignored) as alice:
        advised = alice.submit("job.sh")
        wait_until_running(advised)
        assert controller.shown(advised)["TimeMin"] == "N/A"
        alice.run("scancel", advised)

        # This is the harm that a minimum would do here.
        with_minimum = plain_sbatch(alice, "--time-min=1", "job.sh")
        wait_until_running(with_minimum)
        assert controller.shown(with_minimum)["TimeLimit"] == "00:01:00"
