"""Running the code blocks of the README and the docs."""

import os
import re
import subprocess
import sys
from pathlib import Path

from helpers import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
NEEDS_SLURM = "# on a login node"


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", page.read_text())


def run_blocks(page, folder, with_slurm):
    """In one shell, as a reader would. `make` only says what it would do, since CI runs it for real."""
    for name in ("examples", "benchmarks", "tests", "Makefile", "pyproject.toml", "constraints.txt"):
        (folder / name).symlink_to(ROOT / name)
    (folder / ".venv").mkdir()
    (folder / ".venv" / "bin").symlink_to(Path(sys.executable).parent)
    steps = [block for block in blocks(page, "sh") if block.startswith(NEEDS_SLURM) == with_slurm]
    steps += [] if with_slurm else [f"python - <<'END'\n{block}END" for block in blocks(page, "python")]
    script = "\n".join(
        ['make() { command make --dry-run "$@"; }', "trap 'kill $(jobs -p) 2>/dev/null || true' EXIT", *steps]
    )
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        ["bash", "-euc", script], cwd=folder, env=os.environ | {"PATH": path}, capture_output=True, text=True
    )
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr
    return done.stdout
