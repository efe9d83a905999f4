"""What is known of a job before it is submitted, from options and from a script's #SBATCH lines."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from haps_kg import hosts
from haps_kg.errors import HapsError
from haps_kg.quantities import parse_duration, parse_gpus, parse_size
from haps_kg.results import Row
from haps_kg.slurm import sbatch
from haps_kg.sources.parameter_file import Settings, Value
from haps_kg.sources.source import open_source

ASKED = [
    "site", "partition", "qos", "user", "name", "application", "version", "runtime_environment", "nodes", "cpus",
    "gpus", "gpu_type", "time_limit_s", "memory_limit_bytes",
]  # fmt: skip
MOST_SCRIPT_CHARACTERS = 4_000_000  # SLURM's own default limit


@dataclass(frozen=True)
class Request:
    """Fields are named as columns are. None is not said."""

    site: str | None = None
    partition: str | None = None
    qos: str | None = None
    user: str | None = None
    name: str | None = None
    application: str | None = None
    array: str | None = None
    nodes: int | None = None
    cpus: int | None = None
    gpus: int | None = None
    gpu_type: str | None = None
    time_limit_s: int | None = None
    memory_limit_bytes: int | None = None
    # A script that asks per CPU or per GPU must be answered so, since sbatch refuses a mix: the option, and how
    # many of those a node has.
    memory_option: tuple[str, int] = ("--mem", 1)
    tasks_per_node: int = 1
    counts_cores: bool = False  # its CPUs are whole cores, even where SLURM counts threads
    version: str | None = None
    runtime_environment: str | None = None
    params: Mapping[str, Value] = field(default_factory=dict)
    params_from: Settings | None = None
    comment: str | None = None
    features: Mapping[str, Value] = field(default_factory=dict)  # those of the work, such as its input size
    private: bool = False  # no job but the user's own may show in the answer

    def row(self) -> Row:
        return {name: getattr(self, name) for name in ASKED} | {"job_comment": self.comment, **self.features}

    def check(self) -> None:
        """Refuses amounts that no job has."""
        amounts = {"time": self.time_limit_s, "memory": self.memory_limit_bytes, "nodes": self.nodes, "cpus": self.cpus}
        for option, value in amounts.items():
            if value is not None and not 0 < value < 2**62:
                raise HapsError(
                    f"--{option} is {value}; expected an amount above 0. Leave it out to be advised without it."
                )

    @property
    def array_tasks(self) -> int | None:
        try:
            return len(hosts.tasks(self.array)) if self.array else None
        except ValueError as error:
            raise HapsError(f'--array is "{self.array}"; {error}.') from None


def from_script(path: str, given: Request) -> Request:
    """The script's request, under whatever `given` says."""
    with open_source(path) as source:
        script = sbatch.directives(source.whole(MOST_SCRIPT_CHARACTERS), source.name)
    return from_options(sbatch.in_force(script, {}, None), None if given.application else source.name, given)


def from_options(options: Mapping[str, sbatch.Option], name: str | None, given: Request) -> Request:
    """With sbatch's defaults. `name` is the job's if no option gives one."""
    found = {key.replace("-", "_"): (option.value, option.place) for key, option in options.items() if option.value}

    def text(key: str) -> str | None:
        return found[key][0] if key in found else None

    def count(key: str) -> int | None:
        if key in found and not re.fullmatch(r"[1-9][0-9]{0,8}(-[0-9]+)?", found[key][0]):
            raise HapsError(f'{found[key][1]} is "{found[key][0]}"; expected a number above 0.')
        return int(found[key][0].partition("-")[0]) if key in found else None

    per_node = count("ntasks_per_node")
    tasks = count("ntasks") or (given.nodes or count("nodes") or 1) * (per_node or 1)
    nodes = given.nodes or count("nodes") or (math.ceil(tasks / per_node) if per_node else 1 if tasks == 1 else None)
    gres = re.search(r"(?:^|,)(?:gres[/:])?gpu(?::([^,]*))?(?:,|$)", text("gres") or "")
    asks = [
        (text("gpus"), 1),
        (text("gpus_per_node"), nodes or 1),
        (text("gpus_per_task"), tasks),
        (gres and (gres[1] or "1"), nodes or 1),
    ]
    spelt, times = next(((spelt, times) for spelt, times in asks if spelt), ("0", 1))
    each, gpu_type = parse_gpus(spelt if re.search(r"(^|:)\d+$", spelt) else f"{spelt}:1")
    gpus, gpu_type = (each * times, gpu_type) if given.gpus is None else (given.gpus, given.gpu_type)
    cpus = given.cpus or gpus * (count("cpus_per_gpu") or 0) or tasks * (count("cpus_per_task") or 1)
    shares = {
        "mem_per_cpu": math.ceil(cpus / (nodes or 1)),
        "mem_per_gpu": math.ceil(gpus / (nodes or 1)) or 1,
        "mem": 1,
    }
    key = next((key for key in shares if key in found), "mem")
    scripted = Request(
        partition=text("partition"),
        qos=text("qos"),
        name=text("job_name") or name,
        comment=text("comment"),
        array=text("array"),
        nodes=nodes,
        cpus=cpus,
        gpus=gpus,
        gpu_type=gpu_type,
        time_limit_s=(parse_duration(*found["time"]) or None)
        if text("time") not in (None, "UNLIMITED", "infinite")
        else None,
        memory_limit_bytes=(parse_size(*found[key]) * shares[key] or None) if key in found else None,
    )
    overrides = {name: value for name, value in vars(given).items() if value is not None}
    return replace(
        replace(scripted, **overrides),
        memory_option=("--" + key.replace("_", "-"), shares[key]),
        counts_cores=not given.cpus and (text("threads_per_core") == "1" or text("hint") == "nomultithread"),
        tasks_per_node=math.ceil(tasks / (nodes or 1)),
    )
