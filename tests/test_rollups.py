"""A question by its name reads the roll-ups. It must answer as its plain file does, whatever the store has been through."""

import random

import pytest
from helpers import GIB, ROOT
from varied_jobs import assert_alike, runs

from haps_kg.records.summaries.kinds import KINDS

TWINS = sorted(path.stem for path in ROOT.glob("queries/roll-ups/*.rq"))
GROUPS = (
    "SELECT ?group ?p ?o { { ?group haps:inRollUp [] } UNION { ?group a haps:RollUp } ?group ?p ?o } ORDER BY ?group ?p"
)


def assert_twins_agree(kg):
    for name in TWINS:
        assert_alike(kg.query(name), kg.query(ROOT / "queries" / "research" / f"{name}.rq"), name)


@pytest.mark.parametrize("seed", [1, 2])
def test_they_follow_new_jobs_changed_jobs_and_forgotten_ones(kg, ingest, seed):
    for step in range(3):
        counts = ingest(runs(10 * seed + step))[0]
        assert_twins_agree(kg)
    assert counts["updated"] > 50 and counts["new"] and [name for name in TWINS if not kg.query(name)] == []
    kg.forget(ingest=2)
    assert_twins_agree(kg)


def test_updating_them_gives_what_rebuilding_them_does(kg, ingest):
    for seed in range(3):
        ingest(runs(seed, 40, 50))
    updated = kg.query(GROUPS).rows
    kg.repair()
    assert updated == [pytest.approx(row) for row in kg.query(GROUPS)]


def test_a_job_that_leaves_the_top_makes_room_for_one_that_was_not_kept(kg, ingest):
    ingest("job_id,memory_bytes\n" + "".join(f"{n},{(300 + n) * GIB}\n" for n in range(120)))
    assert len(kg.query("SELECT * { [] haps:byJobId ?id }")) == 100
    ingest(f"job_id,memory_bytes\n119,{GIB}\n")
    assert [row["job_id"] for row in kg.query("which-jobs-need-large-memory")] == [str(n) for n in range(118, 18, -1)]


def test_every_kind_is_asked_about():
    texts = "".join(path.read_text() for path in ROOT.glob("queries/roll-ups/*.rq"))
    assert [kind for kind in KINDS if f'"{kind}"' not in texts] == []


def test_a_stores_own_question_wins_over_the_bundled_twin(kg, ingest):
    ingest("JobID|State\n1|FAILED\n")
    (folder := kg.path / "extensions" / "queries" / "research").mkdir(parents=True)
    (folder / "how-do-jobs-end.rq").write_text("# Mine\nSELECT (7 AS ?mine) {}")
    assert kg.query("how-do-jobs-end").rows == [{"mine": 7}]


def test_a_sum_that_ends_in_half_a_hundredth_is_rounded_alike(kg, ingest):
    chance = random.Random(1)
    for first in (0, 300):
        rows = (f"{n},u{n % 60},1,COMPLETED,{18 * chance.randint(1, 400)},9000\n" for n in range(first, first + 300))
        ingest("job_id,user,cpus,state,runtime_s,time_limit_s\n" + "".join(rows))
    assert len(kg.query("which-users-use-most-core-hours")) == 60
    assert_twins_agree(kg)
