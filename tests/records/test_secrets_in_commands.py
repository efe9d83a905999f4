"""No secret of a command is kept, by this version or from an earlier one."""

import json
import zipfile
from unittest import mock

import pytest
from helpers import by_id, holding

DUMP = """JobID|User|Elapsed|Comment|SubmitLine|State
1|ann|00:01:00|password=hunter2|sbatch --export=ALL,API_KEY=hunter2 run.sh --token hunter2 --max-tokens 512|COMPLETED
2|ann|soon||sbatch run.sh --password=hunter2|COMPLETED
"""
LINE = "sbatch --export=ALL,API_KEY=(hidden) run.sh --token (hidden) --max-tokens 512"
LINES = "SELECT ?line { [] haps:submitLine ?line }"


def test_a_dump_is_stored_and_set_aside_without_its_secrets(kg, ingest):
    ingest(DUMP)
    [set_aside] = kg.path.glob("rejected/*.txt")
    assert by_id(kg.jobs())["1"]["submit_line"] == LINE
    assert "run.sh --password=(hidden)|COMPLETED" in set_aside.read_text()
    assert holding(kg, "hunter2") == []


def test_a_run_table_is_too(kg, ingest):
    ingest("application,runtime_s,command,submit_line\nx,5,x --api-key hunter2 -n 3,sbatch x.sh --secret hunter2\n")
    assert kg.jobs()[0]["param.command"] == "x --api-key (hidden) -n 3"
    assert holding(kg, "hunter2") == []


def test_a_reason_does_not_quote_a_secret(ingest):
    notes = ingest("JobID|Elapsed\n1|00:01:00\n2|run --token=hunter2\n").notes
    assert "--token=(hidden)" in notes[0]


@pytest.fixture
def earlier(kg, ingest):
    """A store with secrets, whose ontology has changed since, as an upgrade changes it."""
    with (
        mock.patch("haps_kg.records.privacy.masking.masked", str),
        mock.patch("haps_kg.records.rejected.masked", str),
    ):
        ingest(DUMP)
    assert "hunter2" in kg.query(LINES)[0]["line"]
    (kg.path / "extensions" / "ontology").mkdir(parents=True)
    (kg.path / "extensions" / "ontology" / "more.ttl").write_text("# nothing new\n")
    return kg


def test_an_upgrade_takes_them_from_the_graph_and_the_files(earlier):
    assert earlier.query(LINES).rows == [{"line": LINE}]
    assert holding(earlier, "hunter2") == []


def test_jobs_is_the_first_command_after_an_upgrade(earlier):
    assert "hunter2" not in json.dumps(earlier.jobs().rows, default=str)


@pytest.mark.parametrize("format", ["turtle", "jopins-lines"])
def test_export_is(earlier, tmp_path, format):
    earlier.export(format=format, out=tmp_path / "out")
    assert "--token (hidden)" in (tmp_path / "out").read_text()
    assert "hunter2" not in (tmp_path / "out").read_text()


def test_backup_is(earlier, new_kg, tmp_path):
    earlier.backup(tmp_path / "backup.zip")
    unpacked = new_kg()
    zipfile.ZipFile(tmp_path / "backup.zip").extractall(unpacked.path)
    assert holding(unpacked, "--max-tokens")
    assert holding(unpacked, "hunter2") == []


def test_an_earlier_backup_is_restored_without_them(kg, ingest, new_kg, tmp_path):
    with mock.patch("haps_kg.records.privacy.masking.masked", str), mock.patch("haps_kg.records.rejected.masked", str):
        ingest(DUMP)
    kg.backup(tmp_path / "backup.zip")
    restored = new_kg()
    restored.restore(tmp_path / "backup.zip")
    assert restored.query(LINES).rows == [{"line": LINE}]
    assert holding(restored, "hunter2") == []
