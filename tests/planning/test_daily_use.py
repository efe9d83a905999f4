"""Many unlike tasks, replanning, and stored workflows, on the simulated example."""

import random
import shutil
import time

import pytest
from helpers import pick, run, stamp

from haps_kg import HapsError

FLOW = """name = "w"
[sites.adastra]
[sites.fritz]
[steps.first]
time = "10h"
memory = "1G"
fan_out = 3
run = "true"
[steps.last]
time = "1h"
memory = "1G"
site = "fritz"
after = "first"
run = "true"
[[links]]
between = ["adastra", "fritz"]
bandwidth = "1G"
"""


@pytest.fixture
def ddf(ddf_kg, kg):
    shutil.copytree(ddf_kg.path, kg.path)
    return kg


def test_each_of_many_unlike_tasks_gets_its_own_limits_and_fits(ddf, file):
    chance = random.Random(1)
    tasks = ", ".join(
        f"{{ imsize = {chance.randrange(5000, 15000)}, subbands = {chance.randrange(8, 25)} }}" for _ in range(200)
    )
    plan = ddf.plan(
        file(f'name = "w"\n[sites.adastra]\n[steps.a]\napplication = "ddf-pipeline"\nfor_each = [{tasks}]\n'), fast=True
    )
    for row in plan.rows[::40]:
        params = {name: row[f"param.{name}"] for name in ("imsize", "subbands")}
        [alone] = ddf.recommend(
            "ddf-pipeline", params=params, sites="adastra", partition=row["partition"], nodes=row["nodes"]
        )
        assert pick(row, "sbatch", "predicted_runtime_s") == pick(alone, "sbatch", "predicted_runtime_s")
        assert row["predicted_core_hours"] == pytest.approx(alone["predicted_core_hours"], rel=0.001)
    # They cannot all run at once on GENOA's 544 nodes.
    assert sum(row["nodes"] for row in plan if not row["planned_start_s"]) <= 544 < sum(row["nodes"] for row in plan)


def test_queued_and_running_tasks_stay_where_they_are(kg, ingest, file, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    ago = stamp(time.time() - 4 * 3600)
    ingest(
        "JobID|JobName|Partition|State|Submit|Start|Timelimit|NNodes|AllocCPUS\n"
        f"71|w.first.1|singlenode|RUNNING|{ago}|{ago}|10:00:00|1|72\n72|w.first.2|singlenode|PENDING|{ago}|Unknown|10:00:00|1|72\n"
        f"73|w.first.3|singlenode|FAILED|{ago}|{ago}|10:00:00|1|72\n",
        site="fritz",
    )
    plan = {row["workflow_task"]: row for row in kg.plan(file(FLOW), since="1d", scripts=tmp_path / "out")}
    assert [pick(plan[f"first.{number}"], "site", "planned_state", "sbatch") for number in (1, 2)] == [
        ("fritz", "running", None),
        ("fritz", "queued", None),
    ]
    assert (
        plan["first.1"]["planned_end_s"] == pytest.approx(6 * 3600, abs=100)
        and plan["first.3"]["planned_state"] is None
    )
    assert sorted(path.stem for path in tmp_path.glob("out/jobs/*")) == ["first.3", "last"]
    assert ":71" in (submit := (tmp_path / "out" / "submit-fritz.sh").read_text()) and ":72" in submit


def test_a_stored_workflow_is_listed_and_removed(kg, file):
    kg.plan(file(FLOW))
    assert kg.workflows().rows == [{"name": "w", "steps": 2, "tasks": 4}]
    with pytest.raises(HapsError, match='no workflow "x"'):
        kg.remove_workflow("x")
    run(kg, "workflows", "remove", "w", check=True)
    assert not kg.workflows().rows and not kg.query("SELECT * { ?step a haps:WorkflowStep }").rows
