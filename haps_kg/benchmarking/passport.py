"""What it would take to reproduce a run, as seen from the node that it runs on. What cannot be seen is absent."""

import os
import platform
import re
import shlex
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path
from string import Template
from typing import Any

from haps_kg.slurm.secrets import masked

_SLURM = (
    "JOB_PARTITION",
    "JOB_QOS",
    "JOB_NUM_NODES",
    "NTASKS",
    "CPUS_PER_TASK",
    "MEM_PER_NODE",
    "GPUS",
    "CPU_FREQ_REQ",
)


def _output(*command: str) -> str | None:
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace", timeout=60
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    return None if done.returncode else (done.stdout or done.stderr).strip()


def _commit() -> str | None:
    commit = _output("git", "rev-parse", "HEAD")
    return commit and commit + " with changes" * bool(_output("git", "status", "--porcelain", "--untracked-files=no"))


def _libraries(executable: str | None) -> str | None:
    """By the file that each link leads to, whose name has its version."""
    listed = _output("ldd", shutil.which(executable) or executable) if executable else None
    return listed and (
        "\n".join(sorted(Path(path).resolve().name for path in re.findall(r"=> (/\S+)", listed))) or "none"
    )


def _node() -> str:
    try:
        found = re.search(r"(?m)^model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    except OSError:
        found = None
    return f"processor={found[1] if found else platform.machine()}\ncpus={os.cpu_count()}\nkernel={platform.release()}"


def capture(wanted: Mapping[str, Any], environment: Mapping[str, str]) -> dict[str, str]:
    """Only the variables that are named are looked at. Lists have an item on each line."""
    compiler = _output(*shlex.split(wanted["compiler"]), "--version") if wanted.get("compiler") else None
    variables = [
        f"{name}={' '.join(environment.get(name, '(unset)').split())}"
        for name in map(str, wanted.get("environment", ()))
    ]
    slurm = [f"{name.lower()}={environment[f'SLURM_{name}']}" for name in _SLURM if f"SLURM_{name}" in environment]
    found = {
        "commit": _commit(),
        "compiler": compiler and compiler.splitlines()[0],
        "flags": Template(wanted["flags"]).safe_substitute(environment) or "none" if "flags" in wanted else None,
        "modules": environment.get("LOADEDMODULES", "").replace(":", "\n") or "none",
        "libraries": _libraries(wanted.get("executable")),
        "environment": ("\n".join(variables) or "none") if "environment" in wanted else None,
        "node": _node(),
        "slurm": "\n".join(slurm) or "none",
    }
    return {f"passport_{name}": masked(text)[:20_000] for name, text in found.items() if text}
