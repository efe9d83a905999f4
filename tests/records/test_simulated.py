"""A simulated run and a measured one stay apart, whatever their ids."""

import pytest
from helpers import pick

MEASURED = "job_id,application,runtime_s,memory_bytes\n1,solver,100,5\n"
SIMULATED = "job_id,application,runtime_s,simulated\n1,toy,7,true\n"
BOTH = {("solver", 100, 5, None), ("toy", 7, None, True)}


def runs(kg):
    return {pick(job, "application", "runtime_s", "memory_bytes", "simulated") for job in kg.jobs()}


@pytest.mark.parametrize("tables", [(MEASURED, SIMULATED), (SIMULATED, MEASURED)])
def test_neither_replaces_the_other(kg, new_kg, ingest, tmp_path, tables):
    for table in (*tables, *tables):
        ingest(table)
    assert len(kg.jobs()) == 2
    assert runs(kg) == BOTH
    kg.export(format="jopins-lines", out=tmp_path / "both.jsonl")
    copy = new_kg()
    copy.ingest(tmp_path / "both.jsonl")
    assert runs(copy) == BOTH


def test_parameters_join_the_measured_run(kg, ingest):
    for table in (SIMULATED, MEASURED, "job_id,size\n1,9\n"):
        ingest(table)
    assert {job["application"]: job["param.size"] for job in kg.jobs()} == {"solver": 9, "toy": None}


def test_a_simulated_job_moves_no_measured_one_to_its_zone_or_site(kg, ingest):
    dump = "JobID|State|Submit|Elapsed\n1|COMPLETED|2026-01-01T10:00:00|00:01:00\n"
    ingest(dump)
    ingest(dump, timezone="Asia/Tokyo", simulated=True)
    ingest(dump.replace("1|C", "2|C"), site="local")
    ingest(dump.replace("1|C", "2|C"), simulated=True)
    measured = {pick(job, "site", "submitted") for job in kg.jobs() if not job["simulated"]}
    assert measured == {("lab", "2026-01-01T10:00:00Z"), ("local", "2026-01-01T10:00:00Z")}
