"""From the options of a script to its resources, with sbatch's grammar, defaults and refusals."""

import math
import re
from dataclasses import replace

from haps_kg.errors import HapsError
from haps_kg.quantities import MIB, parse_duration, parse_size
from haps_kg.slurm import sbatch
from haps_kg.slurm.resources import UNLIMITED, Resources
from haps_kg.slurm.sbatch import Option
from haps_kg.slurm.script import MEMORY_OPTIONS, Script

_FORMS = {name: form for form, name in MEMORY_OPTIONS.items()}
_NAMES = ("partition", "qos", "account", "constraint", "reservation", "array", "hint")
_COUNTS = {
    "ntasks": "tasks", "ntasks-per-node": "tasks_per_node", "ntasks-per-core": "tasks_per_core",
    "cpus-per-task": "cpus_per_task", "mincpus": "least_cpus", "threads-per-core": "threads_per_core",
    "cpus-per-gpu": "cpus_per_gpu",
}  # fmt: skip
_GPUS = {"gpus": "job", "gpus-per-node": "node", "gres": "node", "gpus-per-task": "task", "tres-per-task": "task"}
_UNCHECKED = (
    "bb", "bbf", "contiguous", "core-spec", "cores-per-socket", "deadline", "exclude", "extra-node-info",
    "gpus-per-socket", "gres-flags", "licenses", "nodefile", "nodelist", "ntasks-per-socket", "overcommit", "segment",
    "sockets-per-node", "thread-spec", "tmp",
)  # fmt: skip
# All that an answer depends on.
READ = (
    *_NAMES, *_COUNTS, *_GPUS, *_FORMS, *_UNCHECKED, "nodes", "ntasks-per-gpu", "exclusive", "time", "time-min",
    "signal", "use-min-nodes", "job-name", "comment", "clusters",
)  # fmt: skip
_SIGNAL = re.compile(
    r"(?i)(?:[BR]{1,2}:)?(?:\d{1,5}|(?:SIG)?(?:HUP|INT|QUIT|ABRT|KILL|ALRM|TERM|CHLD"
    r"|USR[12]|URG|CONT|STOP|TSTP|TTIN|TTOU|XCPU))(?:@(\d{1,9}))?"
)
_SIZE = re.compile(r"(?i)\d{1,15}(?:[KMGT]B?)?")


def _refused(option: Option, wanted: str) -> HapsError:
    return HapsError(f'{option.place} is "{option.value}", which sbatch would refuse; expected {wanted}.')


def _count(option: Option) -> int:
    if not (found := re.fullmatch(r"(?i)0*([1-9]\d{0,8})(k?)", option.value)):
        raise _refused(option, "a number above 0")
    return int(found[1]) * (1024 if found[2] else 1)


def _seconds(option: Option) -> int:
    if option.value.upper() in ("UNLIMITED", "INFINITE", "-1"):
        return UNLIMITED
    if not re.fullmatch(r"(\d{1,6}-)?\d{1,9}(:\d{1,9}){0,2}", option.value):
        raise _refused(option, "a time such as 90 (minutes), 8:00:00 or 2-12:00:00")
    return math.ceil(parse_duration(option.value) / 60) * 60 or UNLIMITED


def _size(option: Option) -> int:
    if not _SIZE.fullmatch(option.value):
        raise _refused(option, "a whole number with K, M, G or T, such as 1500M")
    return math.ceil(parse_size(option.value, option.place) / MIB) * MIB


def _nodes(option: Option) -> tuple[int, int | None]:
    """Of a count, a range, or a list of them."""
    counts = [_count(replace(option, value=part)) for part in re.split("[-,]", option.value.partition(":")[0])]
    if counts != sorted(counts):
        raise _refused(option, "the smaller count first")
    return counts[0], counts[-1] if counts[-1] > counts[0] else None


def _parts(option: Option) -> list[tuple[str, str | None, int]]:
    """The name, type and count of each part of a value such as gpu:a100:2,nvme:1 or cpu=4,gres/gpu=2."""
    found = []
    for part in option.value.split(",") if option.value.lower() != "none" else ():
        words = re.split("[:=]", re.sub("^gres[/:]", "", part))
        words = words if option.name in ("gres", "tres-per-task") else ["gpu", *words]
        count = words.pop() if len(words) > 1 and re.fullmatch(r"(?i)\d{1,9}[kmgt]?", words[-1]) else "1"
        if len(words) > 2 or not all(re.fullmatch(r"[\w./+-]+", word) for word in words):
            raise _refused(option, "a count, or a type and a count such as a100:2")
        found.append((words[0], (*words[1:], None)[0], int(count) if count.isdigit() else 1))
    return found


def _with_gpus(job: Resources, options: dict[str, Option]) -> Resources:
    counts, types, unchecked = dict[str, int](), set[str | None](), list[str]()
    for option in (options[name] for name in _GPUS if name in options):
        parts = _parts(option)
        unchecked += [f"--{option.name}={name}" for name, _, _ in parts if name not in ("gpu", "cpu")]
        job = replace(job, cpus_per_task=next((n for name, _, n in parts if name == "cpu"), job.cpus_per_task))
        if gpus := sum(count for name, _, count in parts if name == "gpu"):
            counts[_GPUS[option.name]] = gpus
            types |= {kind for name, kind, _ in parts if name == "gpu"}
    if "job" in counts and "task" in counts:
        job = replace(job, tasks=job.tasks or max(counts["job"] // counts["task"], 1))
    if "job" in counts and "node" in counts:
        job = replace(job, nodes=job.nodes or math.ceil(counts["job"] / counts["node"]))
    if counts.get("job", math.inf) < (job.nodes or 1):
        raise _refused(options["gpus"], f"at least one for each of its {job.nodes} nodes")
    per = next((per for per in ("node", "task", "job") if per in counts), "job")
    job = replace(job, gpus=counts.get(per, 0), gpus_per=per, gpu_type=min(filter(None, types), default=None))
    totals = {replace(job, gpus=count, gpus_per=per).gpu_count for per, count in counts.items()}
    unchecked += ["the mix of its GPU options"] * (len(totals) > 1)
    if "ntasks-per-gpu" in options:
        each = _count(options["ntasks-per-gpu"])
        job = replace(job, tasks=job.tasks or job.gpu_count * each or None)
        job = job if job.gpus else replace(job, gpus=math.ceil(job.task_count / each))
    return replace(job, unchecked=(*job.unchecked, *unchecked, *["GPUs of several types"] * (len(types - {None}) > 1)))


def _refuse_together(options: dict[str, Option], *names: str) -> None:
    if len(given := [options[name] for name in names if name in options]) > 1:
        raise HapsError(f"{given[1].place} cannot go with --{given[0].name}, so sbatch would refuse the job. Keep one.")


def _unknown(script: Script) -> list[str]:
    """A plugin may add options, so only one that could be several of sbatch's own is surely refused."""
    unknown = [one for name, one in script.options.items() if name not in sbatch.OPTIONS]
    for option in unknown:
        if meant := sbatch.meanings(option.name):
            raise HapsError(
                f"{option.place} could be --{' or --'.join(meant)}, so sbatch would refuse it. Spell it out."
            )
    return [f"--{option.name} (not one of sbatch's own options)" for option in unknown]


def resources(script: Script) -> Resources:
    amounts = (*_FORMS, *_COUNTS, "time", "nodes")
    options = {name: one for name, one in script.options.items() if one.value or (one.words and name in amounts)}
    _refuse_together(options, *_FORMS)
    _refuse_together(options, "cpus-per-task", "cpus-per-gpu")
    _refuse_together(options, "gpus-per-task", "ntasks-per-gpu")
    if "signal" in options and not (
        (found := _SIGNAL.fullmatch(options["signal"].value)) and int(found[1] or 0) < 2**16
    ):
        raise _refused(options["signal"], "a signal and at most 65535 seconds, such as B:USR1@600")
    nodes, most = _nodes(options["nodes"]) if "nodes" in options else (None, None)
    form = next((name for name in _FORMS if name in options), None)
    steps = ((_FORMS[one.name], _size(one) if _SIZE.fullmatch(one.value) else math.inf) for one in script.steps)
    job = Resources(
        **{name: script.text(name) for name in _NAMES},  # type: ignore[arg-type]
        **{field: _count(options[name]) for name, field in _COUNTS.items() if name in options},  # type: ignore[arg-type]
        nodes=nodes,
        most_nodes=None if "use-min-nodes" in script.options else most,
        exclusive="exclusive" in script.options and script.text("exclusive") not in ("user", "mcs", "topo"),
        memory=_size(options[form]) if form else None,
        memory_per=_FORMS[form or "mem"],
        time_s=_seconds(options["time"]) if "time" in options else None,
        least_time_s=_seconds(options["time-min"]) % UNLIMITED if "time-min" in options else 0,
        signal_lead_s=script.signal_lead_s,
        step_memory=tuple(steps),
        unchecked=(*(f"--{name}" for name in _UNCHECKED if name in script.options), *_unknown(script)),
    )
    if job.least_time_s > (job.time_s or UNLIMITED):
        raise _refused(options["time-min"], "no more than --time")
    job = _with_gpus(job, options)
    if job.tasks and job.tasks < (job.nodes or 1):  # sbatch drops the nodes that would have no task
        job = replace(job, nodes=job.tasks, most_nodes=None)
    if job.tasks and job.nodes and job.tasks > (job.most_nodes or job.nodes) * (job.tasks_per_node or job.tasks):
        raise _refused(options.get("ntasks") or options["ntasks-per-node"], "what --nodes and --ntasks-per-node allow")
    return job
