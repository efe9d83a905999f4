"""A tuning as a Nextflow config."""

import math
import re
from collections.abc import Callable

import pandas as pd

from haps_kg.pipelines import configs
from haps_kg.pipelines.attempts import ATTEMPTS
from haps_kg.pipelines.tuning import Tuned, Tuning
from haps_kg.quantities import MIB
from haps_kg.rdf.vocabulary import NEXTFLOW

_KILLS = {137, 140, 143}  # SIGKILL, the warning before the time limit, and SIGTERM


def _string(text: str) -> str:
    """In single quotes, where Groovy expands nothing."""
    escaped = text.replace("\\", "\\\\").replace("'", "\\'").replace("\n", "\\n").replace("\r", "\\r")
    return f"'{escaped}'"


def selector(name: str, is_exact: bool) -> str:
    """A Java regular expression for that name alone. A job's name has "_" wherever its process has ":"."""

    def plain(found: re.Match[str]) -> str:
        if found[0] == "_":
            return "_" if is_exact else "[_:]"
        return f"\\{found[0]}" if found[0] in "!\"#$%&'()*+,-./;<=>?@[]^`{|}~" else f"\\x{{{ord(found[0]):x}}}"

    return re.sub(r"[^A-Za-z0-9: ]", plain, name)


def _memory(size: int) -> str:
    mebibytes = math.ceil(size / MIB)
    return f"{mebibytes // 1024}.GB" if mebibytes % 1024 == 0 else f"{mebibytes}.MB"


def _time(seconds: int) -> str:
    minutes = math.ceil(seconds / 60)
    return f"{minutes // 60}.h" if minutes % 60 == 0 else f"{minutes}.min"


_WRITERS: dict[str, Callable[[int], str]] = {"cpus": str, "memory": _memory, "time": _time}


def _strategy(tasks: pd.DataFrame) -> str:
    """It replaces the pipeline's own, so it keeps what the trace shows of that. No exit code is the largest integer."""
    action = tasks["haps.error_action"]
    codes = tasks.exit_status[action.eq("RETRY")].str.extract(r"^(\d{1,3}):0$", expand=False).dropna()
    retried = ", ".join(map(str, sorted(_KILLS | set(map(int, codes)))))
    otherwise = "ignore" if action.eq("IGNORE").any() else "finish"
    return f"task.exitStatus in [{retried}, Integer.MAX_VALUE] ? 'retry' : '{otherwise}'"


def _shadowed(one: Tuned, every: list[Tuned]) -> list[str]:
    """A selector is also tried on each process's last name. There it sets whatever that process's own does not."""
    namesakes = (other for other in every if other.process.name.endswith(f":{one.process.name}"))
    keys = {line.partition(" ")[0] for line in _settings(one)}
    return [
        other.process.name
        for other in namesakes
        if ":" not in one.process.name and keys - {line.partition(" ")[0] for line in _settings(other)}
    ]


def _settings(one: Tuned) -> list[str]:
    lines, amounts = [], configs.by_attempt(one)
    if "memory" in amounts:  # Nextflow has no memory for each CPU
        amounts["memory"] = [job.node_memory() or 0 for job in one.attempts.jobs]
    for name, each in amounts.items():
        words = list(map(_WRITERS[name], each))
        by_attempt = f"{{ [{', '.join(words)}][Math.min(task.attempt, {ATTEMPTS}) - 1] }}"
        lines.append(f"{name} = {words[0] if len(set(words)) == 1 else by_attempt}")
    if one.attempts.partition:
        lines.append(f"queue = {_string(one.attempts.partition)}")
    if one.memory or one.time:
        lines.append(f"errorStrategy = {{ {_strategy(one.process.tasks)} }}")
        lines.append(f"maxRetries = {ATTEMPTS - 1}")
    return lines


def config(tuning: Tuning) -> str:
    own = configs.processes_of(tuning, NEXTFLOW)
    lines = [
        *configs.comment("//", configs.heading(tuning, own)),
        "// Use it as: nextflow run ... -c THIS_FILE",
        "process {",
    ]
    for one in own:
        lines += (line for remark in configs.remarks(one) for line in configs.comment("    //", remark))
        if caught := _shadowed(one, own):
            lines += configs.comment(
                "    //", f"{one.process.name} is not set, since that would also catch {caught[0]}"
            )
        elif settings := _settings(one):
            lines.append(f"    withName: {_string(selector(one.process.name, bool(one.process.pipeline)))} {{")
            lines += [*(f"        {line}" for line in settings), "    }"]
    return "\n".join([*lines, "}", ""])
