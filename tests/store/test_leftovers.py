"""What a process that was killed, or a copy of a store, leaves behind: claims and hidden files."""

import os
import signal
import socket
import subprocess
import sys
import time

import pytest

from haps_kg.store import disk, locks

WRITER = """
import pathlib, sys, time
from haps_kg.store import disk
with disk.writing(pathlib.Path(sys.argv[1])):
    print(flush=True)
    time.sleep(60)
"""


def is_free(lock):
    try:
        with locks.locked(lock, on_busy=locks.refuse):
            return True
    except locks.Busy:
        return False


def test_a_claim_dated_in_the_future_lapses_counting_from_now(tmp_path):
    (tmp_path / "lock.claims").mkdir()
    claim = tmp_path / "lock.claims" / "write+login2-0ldb00t0-4026531836+77+5+ab"
    claim.touch()
    os.utime(claim, (0, time.time() + 3600))
    assert not is_free(tmp_path / "lock")
    assert claim.stat().st_mtime < time.time() + 1
    assert locks.holders(tmp_path / "lock") == f"process 77 of {claim.owner()} on login2"


@pytest.mark.parametrize("option", ["-a", "-al"])
def test_a_copied_claim_holds_nothing(tmp_path, option):
    (tmp_path / "store").mkdir()
    with locks.locked(tmp_path / "store" / "lock"):
        subprocess.run(["cp", option, tmp_path / "store", tmp_path / "copy"], check=True)
        assert not is_free(tmp_path / "store" / "lock")
        assert is_free(tmp_path / "copy" / "lock")


def test_a_claim_that_its_living_process_has_given_up_lapses(tmp_path):
    with locks.locked(tmp_path / "lock"):
        [claim] = tmp_path.glob("lock.claims/*")
        os.utime(claim, (0, 0))
        assert not is_free(tmp_path / "lock")
        assert f"process {os.getpid()} of {claim.owner()} on {socket.gethostname()}" == locks.holders(tmp_path / "lock")
    claim.touch()
    os.utime(claim, (0, 0))
    assert is_free(tmp_path / "lock")


@pytest.mark.parametrize(("ending", "left"), [(signal.SIGTERM, 0), (signal.SIGKILL, 1)])
def test_a_killed_writers_hidden_file_goes_and_a_living_ones_stays(tmp_path, ending, left):
    with subprocess.Popen([sys.executable, "-c", WRITER, tmp_path / "monday.zip"], stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        disk.clear_abandoned(tmp_path)
        assert len(list(tmp_path.iterdir())) == 1
        writer.send_signal(ending)
    assert writer.returncode == -ending
    assert len(list(tmp_path.iterdir())) == left
    with disk.writing(tmp_path / "tuesday.zip"):
        pass
    assert [path.name for path in tmp_path.iterdir()] == ["tuesday.zip"]
