"""A run's labels and parameters as words of a shell."""

import re
import shlex

from haps_kg.results import Row

LAST_WORD = "awk '{print $NF}'"  # ccc_msub has no option to print only the id


def _params(row: Row) -> dict[str, str]:
    given = {name[6:]: value for name, value in row.items() if name.startswith("param.") and value is not None}
    return {name: str(value).lower() if isinstance(value, bool) else str(value) for name, value in given.items()}


def variables(row: Row) -> list[str]:
    """The prefix keeps a parameter named PATH from being the path."""
    return [f"param_{re.sub('[^A-Za-z0-9]', '_', name)}={shlex.quote(text)}" for name, text in _params(row).items()]


def labels(row: Row) -> str:
    """For `track` and `submit`."""
    names = ("site", "application", "version", "runtime_environment", "campaign")
    words = [f"--{name.replace('_', '-')}={row[name]}" for name in names if row.get(name)]
    params = [f"--param={name}={text}" for name, text in _params(row).items()] if row.get("application") else []
    return shlex.join(words + params)


def is_msub(row: Row) -> bool:
    return str(row["sbatch"]).startswith("#MSUB")
