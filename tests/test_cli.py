"""What holds for every command."""

import csv
import json
import os
import pty
import subprocess
import sys

import pytest
import reference_page
from helpers import ROOT, capture, command, run

from haps_kg.ingest import mapping
from haps_kg.planning import exploring
from haps_kg.planning.answer import COLUMNS as PLAN_COLUMNS
from haps_kg.rdf.definitions import Definitions
from haps_kg.sizing import predict
from haps_kg.sizing.recommend import answer

RELEASED = ROOT / "tests" / "data" / "public-names.txt"
ANSWERING = [
    ["jobs", "--last", "3"], ["query", "how-do-jobs-end"], ["sites", "list"], ["sites", "show", "fritz"], ["models"],
    ["fit", "--memory", "1G", "--time", "1h"], ["predict", "--user", "ann"],
]  # fmt: skip


@pytest.mark.parametrize("words", ANSWERING, ids=" ".join)
def test_json_is_a_list_of_flat_objects_and_csv_says_the_same(trained_kg, words):
    table, as_json, as_csv = (run(trained_kg, *words, "--format", form).stdout for form in ("table", "json", "csv"))
    rows, lines = json.loads(as_json), list(csv.DictReader(as_csv.splitlines(True)))
    assert table and rows and not any(isinstance(value, list | dict) for row in rows for value in row.values())
    assert [list(row) for row in rows] == [list(line) for line in lines]


@pytest.mark.parametrize(
    "words", [["--help"], ["fit", "--memory", "1G", "--time", "1h"], ["query", "how-do-jobs-end"]], ids=" ".join
)
def test_light_commands_load_no_heavy_library(captured_kg, words):
    python, *rest = command(captured_kg, *words)
    done = subprocess.run([python, "-X", "importtime", *rest], capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "pyoxigraph" in imported and not imported & {"pandas", "catboost", "numpy", "pyarrow", "rdflib"}


@pytest.mark.parametrize(
    "words",
    [
        ["ingest"], ["ingest", "no-such-file"], ["ingest", "."], ["ingest", capture("sacct-default.txt"), "--timezone", "Mars"],
        ["fit", "--memory", "lots", "--time", "1"], ["fit", "--memory", "0", "--time", "1"], ["query", "SELEKT *"],
        ["export", "--format", "xml"], ["export", "--out", "no/such/folder"], ["predict", "--risk", "5"],
        ["backtest", "--from", "soon"], ["sites", "show", "mars"], ["models", "--roll-back", "9"],
    ],
    ids=lambda words: " ".join(map(str, words))[:30],
)  # fmt: skip
def test_a_wrong_call_is_exit_2_with_a_message(kg, words):
    done = run(kg, *words)
    assert (done.returncode, done.stdout) == (2, "") and done.stderr


def test_a_terminal_gets_a_progress_bar_and_a_pipe_does_not(kg):
    reader, writer = pty.openpty()
    words = command(kg, "ingest", capture("sacct-wide-P2.txt"))
    with subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=writer, env=os.environ | {"TERM": "xterm"}):
        assert b"Reading sacct-wide-P2.txt" in b"".join(os.read(reader, 4096) for _ in range(2))
    assert "Reading" not in run(kg, "ingest", capture("sacct-wide-p.txt")).stderr


def test_the_demo_says_that_it_is_simulated_and_leaves_the_users_store_alone(tmp_path):
    done = subprocess.run([sys.executable, "-m", "haps_kg", "demo"], capture_output=True, text=True, check=True)
    assert "SIMULATED" in done.stdout and "#SBATCH --time=" in done.stdout and "gpu_p2l" in done.stdout
    assert not (tmp_path / "default-store").exists()


def public_names():
    definitions = Definitions()
    names = {
        f"command {name} {spelling}"
        for name, one in reference_page.commands()
        for option in one.params
        for spelling in option.opts
        if spelling[0] == "-"
    }
    names |= {
        f"method {name} {argument}"
        for name, one in reference_page.methods().items()
        for argument in reference_page.inspect.signature(one).parameters
    }
    names |= {
        f"term {quad.subject.value.partition('#')[2]}"
        for quad in definitions.ontology
        if "haps-kg#" in quad.subject.value
    }
    names |= {f"question {path.stem}" for path in ROOT.glob("queries/research/*.rq")}
    return names | {
        f"column {name}"
        for name in [*definitions.indicators, *mapping.load("run-table", None)["ignored"], *predict.COLUMNS]
    }


def test_no_public_name_is_lost_and_none_is_added_unawares():
    """A name in the file is a promise. A new column must be `haps.X`, or it would change what old tables mean."""
    assert public_names() == set(RELEASED.read_text().splitlines())


def test_every_column_of_an_answer_is_reserved():
    assert {*predict.COLUMNS, *answer.COLUMNS, *PLAN_COLUMNS, *exploring.COLUMNS} <= {
        *Definitions().indicators,
        *mapping.load("run-table", None)["ignored"],
    }


def test_help_groups_commands_by_task_and_names_each_value(kg):
    listing = run(kg, "--help").stdout
    assert listing.index("Size a job:") < listing.index("\n  predict ") < listing.index("Bring in jobs:")
    options = run(kg, "fit", "--help").stdout
    assert all(words in options for words in ("--memory, --mem SIZE", "--nodes N", "--format table|json|csv"))


def test_a_store_that_is_not_there_is_named_and_an_address_is_not_taken_for_a_folder(kg):
    assert all(f"no store at {kg.path}" in run(kg, word).stderr for word in ("models", "predict", "validate"))
    assert "Write http://127.0.0.1:1 " in run(kg, "jobs", "--store", "127.0.0.1:1").stderr
