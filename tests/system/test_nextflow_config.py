"""A tuned config, evaluated by Groovy."""

import json
import subprocess
from pathlib import Path

import pytest
from helpers import GIB
from pipeline_runs import task, tasks, trace

pytestmark = pytest.mark.groovy
NAMES = [
    "RNA:ALIGN", "RNA:ALIGN_2", "A.B", "AxB", "!NOT", "a|b", "[x]+.*", "it's", 'q"${System.exit(7)}', "back\\slash\\", "\\u000aSystem.exit(7)",
    "x' { }; System.exit(7); '", "*/ //", "naïve \U0001f9ec\u2028",
]  # fmt: skip


def test_each_selector_sets_its_own_process_and_retries_only_kills(kg, ingest, file):
    rows = [
        row
        for index, name in enumerate(NAMES)
        for row in tasks(10, f"{name}z", 100 * index, peak=(index + 1) * GIB / 4, error_action="-")
    ]
    failed = task(9000, "A.Bz", status="FAILED", exit=1, error_action="IGNORE")
    unfit = [
        task(9100 + index, f"{name}!", memory=9000 * GIB, error_action="-") for index, name in enumerate(NAMES)
    ]  # these get comments
    ingest(trace([row | {"queue": "GENOA"} for row in (*rows, failed, *unfit)]), site="adastra", strict=True)
    names = [*(f"{name}z" for name in NAMES), "RNA:ALIGN", "other"]
    command = [
        "groovy",
        Path(__file__).with_name("nextflow_config.groovy"),
        file(kg.tuned_config("nextflow")),
        file(json.dumps(names)),
    ]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    found, advice = (
        dict(zip(names, json.loads(done.stdout), strict=True)),
        {row["application"]: row for row in kg.tune()},
    )
    assert found.pop("other") == found.pop("RNA:ALIGN") == []
    for name, [settings] in found.items():
        memory, time = advice[name]["advised_memory_limit_bytes"], advice[name]["advised_time_limit_s"]
        assert settings["memory"] == [memory, 2 * memory, 32 * GIB, 64 * GIB, 64 * GIB] and settings["cpus"] == [2] * 5
        assert settings["time"] == [time, 2 * time, 36000, 72000, 72000] and settings["maxRetries"] == [3] * 5
        assert settings["errorStrategy"] == ["ignore" if name == "A.Bz" else "finish", "retry", "retry"]
