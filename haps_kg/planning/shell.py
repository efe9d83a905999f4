"""A run's labels and parameters as words of a shell."""

import re
import shlex

from haps_kg.sizing.answer import Answer

LAST_WORD = "awk '{print $NF}'"  # ccc_msub has no option to print only the id


def _params(run: Answer) -> dict[str, str]:
    given = {name.removeprefix("param."): value for name, value in run.params.items() if value is not None}
    return {name: str(value).lower() if isinstance(value, bool) else str(value) for name, value in given.items()}


def variables(run: Answer) -> list[str]:
    """The prefix keeps a parameter named PATH from being the path."""
    return [f"param_{re.sub('[^A-Za-z0-9]', '_', name)}={shlex.quote(text)}" for name, text in _params(run).items()]


def labels(run: Answer, campaign: str | None = None) -> str:
    """For `track` and `submit`."""
    named = {
        "site": run.site, "application": run.application, "version": run.version,
        "runtime-environment": run.runtime_environment, "campaign": campaign,
    }  # fmt: skip
    words = [f"--{name}={value}" for name, value in named.items() if value]
    params = [f"--param={name}={text}" for name, text in _params(run).items()] if run.application else []
    return shlex.join(words + params)


def is_msub(run: Answer) -> bool:
    return (run.sbatch or "").startswith("#MSUB")
