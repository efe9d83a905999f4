"""The guide's steps, with a real Snakemake and its SLURM plugin, as an ordinary user."""

import re

import pytest
from cluster import Alice
from helpers import MIB, ROOT

pytestmark = pytest.mark.slurm


def test_a_tuned_run_asks_for_less_and_finishes():
    alice = Alice()
    alice.run("cp", ROOT / "examples" / "pipeline" / "Snakefile", ".")
    [steps] = re.findall(r"(?ms)^```bash\n(.*?)^```", (ROOT / "docs" / "pipelines.md").read_text())
    # The plugin would otherwise wait 40 s before it first looks at a job.
    quick = 'snakemake() { command snakemake "$@" --slurm-init-seconds-before-status-checks 3 --latency-wait 5; }\n'
    alice.run(
        "bash",
        "-euc",
        quick + steps,
        env={"PATH": f"{ROOT}/build/snakemake/bin:{alice.environment['PATH']}"},
        timeout=900,
    )
    alice.haps("ingest", "--from-sacct", "--since", "1h")
    jobs = sorted(
        (job for job in alice.rows("jobs", "--application", "count") if job["job_id"]),
        key=lambda job: int(job["job_id"]),
    )
    pilot, tuned = jobs[:6], jobs[6:]
    assert [job["state"] for job in jobs] == ["COMPLETED"] * 12
    assert {(job["cpus"], job["memory_limit_bytes"], job["time_limit_s"]) for job in pilot} == {(4, 8000 * MIB, 7200)}
    assert all(
        job["cpus"] == 1 and job["memory_limit_bytes"] < 900 * MIB and job["time_limit_s"] <= 900 for job in tuned
    )
    assert len({job["memory_limit_bytes"] for job in tuned}) == 6  # each by its own input
    assert [row["runs"] for row in alice.rows("tune")] == [6]
