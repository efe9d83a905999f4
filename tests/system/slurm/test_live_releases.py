"""Jobs that SLURM's releases treat differently. Whichever release is running judges the verdicts."""

import controller
import pytest
from comparison import verdict_of
from random_sites import Nodes, Site

pytestmark = pytest.mark.slurm
JOBS = [
    "-p wide -c4",
    "-p wide -n8",
    "-p wide -N2",
    "-p wide -n4 --ntasks-per-node=2",
    "-p wide -n4 --qos=narrow",
    "-p capped -n20 --mem=8G",
    "-p capped -n20 --mem=2G",
    "-p capped -n20 -N2 --mem=8G",
    "-p capped -n20 -N1-3 --mem=8G",
    "-p capped -n20 --ntasks-per-node=10 --mem=8G",
    "-p capped -n3 --mem=8G",
    "-p capped -n3 --mem=8G --qos=small",
    "-p capped -n3 --ntasks-per-node=1 --qos=pairs",
    "-p capped --gpus-per-task=1 --ntasks-per-node=2",
]


@pytest.fixture(scope="module", params=["NO", "ALL"])
def at_site(request):
    site = Site(
        f"enforce{request.param.lower()}",
        config={
            "SelectTypeParameters": "CR_Core_Memory",
            "AccountingStorageEnforce": "associations,limits,qos",
            "EnforcePartLimits": request.param,
            "DefMemPerCPU": 1000,
        },
        nodes=[
            Nodes(["a0", "a1", "a2"], sockets=1, cores=12, threads=1, memory=16000, gpus={"t4": 2}, features=["ib"])
        ],
        partitions={
            "capped": {"Nodes": "a0,a1,a2", "MaxMemPerCPU": 2048, "Default": "YES"},
            "wide": {"Nodes": "a0,a1,a2", "MinNodes": 2},
        },
        qos={
            "plain": {},
            "narrow": {"Flags": "PartitionMinNodes"},
            "small": {"MaxTRESPerJob": "cpu=5"},
            "pairs": {"MinTRESPerJob": "node=2", "Flags": "DenyOnLimit"},
        },
        user={"QOS": "plain,narrow,small,pairs", "DefaultQOS": "plain"},
    )
    with controller.running(site) as alice:
        alice.haps("sites", "import")
        yield alice, site


@pytest.mark.parametrize("options", JOBS)
def test_a_job_fits_exactly_if_this_release_starts_it(at_site, options):
    alice, site = at_site
    script = f"#!/bin/sh\n#SBATCH -t 5 {options}\ntrue\n"
    real = controller.outcome(alice, script, {})
    verdict, reasons = verdict_of(alice, site, script, {})
    assert verdict == ("fits" if real.started else "no"), f"{reasons} | {real.said}"
