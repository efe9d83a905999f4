"""Executions in InfluxDB's line protocol."""

import json
import re
import zlib

from haps_kg.results import Row

_TAGS = ("application", "benchmark_name", "partition", "simulated", "site", "state", "version")
_TEXTS = ("job_id", "passport_commit")
_SECOND_NS = 10**9


def _key(text: object) -> str:
    """The protocol has no way to write a line break, or a backslash in every place."""
    return re.sub(r"([,= ])", r"\\\1", re.sub(r"\s", " ", str(text)).replace("\\", "/"))


def line(job: Row, at: float) -> str:
    """Points with the same tags and time would overwrite each other, so each has its own part of its second."""
    tags = {
        name: job[name]
        for name in sorted(job)
        if (name in _TAGS or name.startswith("param.")) and job[name] not in (None, "")
    }
    numbers = {name: value for name, value in job.items() if type(value) in (int, float) and name not in tags}
    fields = [f"{_key(name)}={float(value)!r}" for name, value in numbers.items()]
    fields += [
        f"{name}={json.dumps(re.sub(r'[^ -~]', '?', job[name]))}" for name in (*_TEXTS, "execution") if job[name]
    ]
    series = ",".join(["execution", *(f"{_key(name)}={_key(value)}" for name, value in tags.items())])
    return f"{series} {','.join(fields)} {int(at) * _SECOND_NS + zlib.crc32(job['execution'].encode()) % _SECOND_NS}\n"
