"""Verdicts that depend on a site's SLURM version. tests/system/slurm/test_live_releases.py asks real controllers."""

import pytest
from helpers import slurm_site

MINIMUM = {"partition": "MinNodes=2", "config": "EnforcePartLimits = ALL"}
CAPPED = {"partition": "MaxMemPerCPU=2048"}
PAIRS = {"qos": ["normal MinTRES=node=2 Flags=DenyOnLimit"]}


@pytest.fixture
def fit(kg, file):
    def judged(version, options, config="", **site):
        if version:
            config += f"\nSLURM_VERSION = {version}"
        kg.import_site(file(slurm_site(config=config, **site)))
        return kg.fit(file(f"#!/bin/sh\n#SBATCH -t 60 {options}\ntrue\n"), site="lab")[0]

    return judged


@pytest.mark.parametrize(
    ("site", "options", "last_to_fit", "first_to_refuse", "way_out"),
    [
        (MINIMUM, "-c4", "22.05.11", "23.02.0", "gives --nodes"),
        (CAPPED, "-n100 --mem=8G", "24.11.3", "24.11.4", "--ntasks-per-node"),
        (CAPPED, "-n100 -N1-2 --mem=8G", "24.11.3", "25.05", "--ntasks-per-node"),
        ({"node": "Gres=gpu:4"}, "--gpus-per-task=1 --ntasks-per-node=2", "22.05.11", "23.02.0", "--ntasks or --nodes"),
    ],
)
def test_a_refusal_begins_with_its_release(fit, site, options, last_to_fit, first_to_refuse, way_out):
    assert fit(last_to_fit, options, **site)["verdict"] == "fits"
    assert fit(None, options, **site)["verdict"] == "unsure"
    refused = fit(first_to_refuse, options, **site)
    assert refused["verdict"] == "no"
    assert way_out in refused["reasons"]


@pytest.mark.parametrize(
    ("site", "options"),
    [
        (MINIMUM, "-N2 -c4"),
        (MINIMUM, "-n4 --ntasks-per-node=2"),
        (MINIMUM | {"qos": ["normal Flags=PartitionMinNodes"]}, "-c4"),
        ({"partition": "MinNodes=2"}, "-c4"),
        (CAPPED, "-n100 --mem=2G"),
        (CAPPED, "-n100 -N2 --mem=8G"),
        (CAPPED, "-n100 --ntasks-per-node=50 --mem=8G"),
        (PAIRS, "-n2 --ntasks-per-node=1"),
    ],
)
def test_jobs_near_those_fit_a_new_release(fit, site, options):
    assert fit("24.11.5", options, **site)["verdict"] == "fits"


def test_a_new_release_rounds_the_cpus_for_memory_up_to_whole_tasks(fit):
    assert "brings 4 CPUs" in fit("24.11.3", "-n3 --mem=8G", **CAPPED)["reasons"]
    assert "brings 6 CPUs" in fit("24.11.4", "-n3 --mem=8G", **CAPPED)["reasons"]


def test_the_nearest_change_names_the_nodes(fit):
    assert fit("24.11.5", "-c4", **MINIMUM)["nearest"] == "--nodes=2"
