"""A table with no job ids, read again after an edit."""

import pytest

FIRST = [(1, 100), (2, 200), (3, 30000), (4, 400), (5, 500)]
CORRECTED = [(1, 100), (2, 200), (3, 300), (4, 400), (5, 500)]


@pytest.fixture
def save(kg, file):
    def saved(rows, name="runs.csv"):
        lines = "".join(f"app,lab,{size},{runtime}\n" for size, runtime in rows)
        return kg.ingest(file("application,site,size,runtime_s\n" + lines, name))

    return saved


def runtimes(kg):
    """As `jobs` and the graph both have them."""
    listed = sorted(job["runtime_s"] for job in kg.jobs())
    assert sorted(row["s"] for row in kg.query("SELECT ?s { ?job haps:runtime ?s }")) == listed
    return listed


@pytest.mark.parametrize(
    ("rows", "name"),
    [
        pytest.param(CORRECTED, "runs.csv", id="one cell"),
        pytest.param(CORRECTED, "runs-fixed.csv", id="saved under another name"),
        pytest.param([*CORRECTED, (6, 600)], "runs.csv", id="grown too"),
        pytest.param(CORRECTED[::-1], "runs.csv", id="sorted too"),
        pytest.param(FIRST[:2] + FIRST[3:], "runs.csv", id="the row deleted"),
    ],
)
def test_a_corrected_table_replaces_its_earlier_reading(kg, save, rows, name):
    save(FIRST)
    result = save(rows, name)
    assert runtimes(kg) == sorted(runtime for _, runtime in rows)
    assert result[0]["records"] == len(rows)
    assert "replaces 1 run" in result.notes[-1]


@pytest.mark.parametrize(
    ("rows", "name"),
    [
        pytest.param([(1, 100), (2, 201), (3, 301), (4, 401), (5, 501)], "runs.csv", id="the sweep run again"),
        pytest.param([*FIRST[2:], (6, 600), (7, 700)], "runs.csv", id="a log of the last five"),
        pytest.param(FIRST[:3], "runs.csv", id="an extract"),
        pytest.param([*FIRST[:4], (9, 900)], "other.csv", id="another table with the same baselines"),
        pytest.param([*FIRST[:4], (5, "oops")], "runs.csv", id="a row that is set aside"),
    ],
)
def test_no_other_table_takes_runs_away(kg, save, rows, name):
    save(FIRST)
    save(rows, name)
    assert set(runtimes(kg)) >= {runtime for _, runtime in FIRST}


def test_a_run_stays_while_an_unrelated_table_has_it(kg, save):
    save([(3, 30000), (8, 800), (9, 900)], "other.csv")
    save(FIRST)
    save(CORRECTED)
    assert 30000 in runtimes(kg)


def test_a_correction_is_undone_by_forgetting_it_or_by_the_old_table(kg, save):
    save(FIRST)
    save(CORRECTED)
    assert kg.forget(ingest=2)[0]["records"] == 5
    assert runtimes(kg) == [100, 200, 400, 500, 30000]
    save(CORRECTED)
    save(FIRST)
    assert runtimes(kg) == [100, 200, 400, 500, 30000]


@pytest.mark.parametrize("forgotten", [1, 2])
def test_a_later_reading_still_corrects_when_an_earlier_is_forgotten(kg, save, forgotten):
    for rows in (FIRST, CORRECTED, [*CORRECTED, (6, 600)]):
        save(rows)
    kg.forget(ingest=forgotten)
    assert runtimes(kg) == [100, 200, 300, 400, 500, 600]
