"""The table of `jobs` says whose they are."""

import pytest
from helpers import run

HEAD = "JobID|User|JobName|State|Submit|Elapsed\n"
ANN = "1|ann|a|COMPLETED|2025-01-01T00:00:00|00:01:00\n"
BOB = "2|bob|b|COMPLETED|2025-01-02T00:00:00|00:01:00\n"


@pytest.mark.parametrize("choice", [("--last", "1"), ("--name", "b"), ("--job", "2")])
def test_the_user_is_shown_where_the_store_has_several(kg, ingest, choice):
    ingest(HEAD + ANN + BOB)
    assert "bob" in run(kg, "jobs", *choice).stdout


def test_a_lone_user_is_left_out(kg, ingest):
    ingest(HEAD + BOB)
    assert run(kg, "jobs").stdout.split()[:2] == ["job", "name"]
