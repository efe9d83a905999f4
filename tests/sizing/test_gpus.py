"""GPUs in `recommend`, `plan` and `explore`, on simulated runs."""

import pytest
from gpu_runs import table
from helpers import GIB, pick, run

from haps_kg import HapsError, KnowledgeGraph, NoAnswer

SIZE = {"size": "2G"}


def trained(folder, **options):
    (folder / "runs.csv").write_text(table(**options))
    kg = KnowledgeGraph(folder / "store")
    kg.ingest(folder / "runs.csv")
    kg.train()
    return kg


@pytest.fixture(scope="module")
def net(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("net"))


def test_the_counts_and_types_asked_for_are_searched_and_billed(net):
    rows = net.recommend("net", params=SIZE, gpus="v100:2,8", partition="gpu_p13")
    assert [pick(row, "gpu_type", "gpus", "nodes") for row in rows] == [("v100", 2, 1), ("v100", 8, 2)]
    assert (
        rows[0]["predicted_gpu_hours"] == pytest.approx(2 * 2 * 4200 / 3600, rel=0.1)
        and "--gpus-per-node=4" in rows[1]["sbatch"]
    )
    assert pick(net.recommend("net", params=SIZE, gpus="1-8", minimise="time")[0], "gpu_type", "gpus") == ("a100", 8)


def test_a_size_is_a_number_in_runs_and_in_questions(net):
    assert {job["param.size"] for job in net.jobs()} == {GIB, 2 * GIB, 4 * GIB}
    times = [
        net.predict(application="net", params={"size": size}, partition="gpu_p13", gpus=2, nodes=1)[0][
            "predicted_runtime_s"
        ]
        for size in ("3G", "3072 MiB", 3 * GIB)
    ]
    assert times == [pytest.approx(3 * 4200, rel=0.1)] * 3 and len(set(times)) == 1


def test_new_hardware_borrows_from_the_most_similar_with_wider_limits(net):
    own, h100, v100 = (
        net.recommend("net", params=SIZE, gpus=4, partition=name, sites=site)[0]
        for site, name in [("jean-zay", "gpu_p5"), ("jean-zay", "gpu_p6"), ("joliot-curie", "v100")]
    )
    assert (
        "borrowed from jean-zay gpu_p5 (a100)" in h100["warnings"]
        and "borrowed from jean-zay gpu_p13 (v100)" in v100["warnings"]
    )
    margins = [row["advised_time_limit_s"] / row["predicted_runtime_s"] for row in (own, v100, h100)]
    assert margins[0] < 1.5 < 2 < margins[1] < margins[2] and h100["evidence_kind"] == "borrowed"


def test_runs_with_gpus_say_nothing_of_a_run_without(net, ddf_kg):
    with pytest.raises(NoAnswer, match="only with GPUs"):
        net.predict(application="net", params=SIZE, partition="cpu_p1")
    with pytest.raises(NoAnswer, match="only without GPUs"):
        ddf_kg.recommend("ddf-pipeline", gpus="2")
    assert (
        "No row for fritz: fritz has no partition with the kind"
        in net.recommend("net", params=SIZE, sites=["jean-zay", "fritz"]).notes[-1]
    )


def test_where_it_has_run_both_ways_each_borrows_from_its_own(tmp_path):
    both = trained(tmp_path, types=["v100"], with_cpus=True)
    cpu, gpu = (
        both.predict(application="net", params=SIZE, site="adastra", nodes=1, **how)[0]
        for how in ({"partition": "GENOA"}, {"partition": "MI250", "gpus": 4})
    )
    assert "from jean-zay cpu_p1" in cpu["warnings"] and "from jean-zay gpu_p13" in gpu["warnings"]


def test_a_grant_for_one_type_is_in_gpu_hours_and_pays_for_no_other(net):
    rows = net.recommend("net", params=SIZE, runs=100, grants={"jean-zay:v100": 5000, "jean-zay:a100": 100})
    used = {row["gpu_type"]: row for row in rows}
    assert sum(row["runs"] for row in rows) == 100 and set(used) == {"a100", "v100"}
    assert used["a100"]["grant_used_hours"] == pytest.approx(
        used["a100"]["runs"] * used["a100"]["predicted_gpu_hours"], rel=0.01
    )
    assert 80 < used["a100"]["grant_used_hours"] <= 100 and any(
        "of 5,000 GPU-hours used" in note for note in rows.notes
    )
    assert {row["gpu_type"] for row in net.recommend("net", params=SIZE, grants={"jean-zay:v100": 5000})} == {"v100"}


def test_a_plan_keeps_to_the_same_grants_and_gpus(net, file):
    flow = file(
        'name = "w"\n[steps.a]\napplication = "net"\nparams = { size = "2G" }\nfan_out = 12\nrun = "true"\n[steps.b]\ngpus = 1\ntime = "1h"\nmemory = "1G"\nrun = "true"\n'
    )
    plan = net.plan(
        flow,
        fast=True,
        gpus="1,2",
        minimise="cost",
        grants={"jean-zay:v100": 500, "jean-zay:a100": 12},
        scripts=flow.parent / "out",
    )
    on_a100 = sum(row["predicted_gpu_hours"] for row in plan if row["gpu_type"] == "a100")
    assert 5 < on_a100 <= 12 and {row["grant"] for row in plan} == {"jean-zay:v100", "jean-zay:a100"}
    assert {row["gpus"] for row in plan} <= {1, 2} and plan[0]["plan_chance"] > 0.9
    assert "param_size=2G" in (flow.parent / "out" / "jobs" / "a.1.sh").read_text()


def test_explore_proposes_the_gpus_asked_for_even_where_none_has_run(net, ddf_kg):
    rows = net.explore("net", budget=20000, gpus="h100:1,4", runs=4)
    assert {pick(row, "gpu_type", "partition") for row in rows} == {("h100", "gpu_p6")} and all(
        row["predicted_gpu_hours"] for row in rows
    )
    first = ddf_kg.explore("ddf-pipeline", budget=2000, gpus="a100:2", runs=2)
    assert first[0]["predicted_runtime_s"] is None and any("is a guess" in note for note in first.notes)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--gpus a1000:2", 'no type of GPU "a1000". Did you mean "a100"'),
        ("--gpus 2,,x:", "expected up to 2,000 counts"),
        ("--grant jean-zai=5", 'no site "jean-zai"'),
        ("--grant jean-zay:mi250x=5", 'at jean-zay named "mi250x"'),
        ("--deadline 2001-01-01", "has passed"),
    ],
)
def test_a_wrong_call_is_named(net, words, message):
    done = run(net, "recommend", "--application", "net", "--runs", "9", *words.split())
    assert done.returncode == 2 and message in done.stderr


def test_a_step_with_an_unknown_gpu_is_named(net, file):
    with pytest.raises(HapsError, match=r"steps.a.*no type of GPU"):
        net.plan(file('name = "w"\n[steps.a]\napplication = "net"\ngpus = "zz:1"\n'))
