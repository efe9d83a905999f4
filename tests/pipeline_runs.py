"""Made-up traces and benchmarks."""

import json
import random

from helpers import EPOCH, GIB


def task(number, process="RNA:ALIGN", **changes):
    """In raw units. It asks for 8 CPUs, 32 GiB and 10 hours."""
    return {
        "task_id": number, "hash": f"ab/{number:06x}", "native_id": 5000 + number, "process": process,
        "name": f"{process} (s{number})", "status": "COMPLETED", "exit": 0, "attempt": 1, "cpus": 8, "memory": 32 * GIB,
        "time": 36_000_000, "submit": (EPOCH + number) * 1000, "realtime": 600_000, "%cpu": 190.0, "peak_rss": 2 * GIB + 1,
    } | changes  # fmt: skip


def tasks(count, process="RNA:ALIGN", first=0, peak=2 * GIB, spread=0.05, **changes):
    chance = random.Random(first)
    return [
        task(
            number,
            process,
            **{"peak_rss": int(peak * chance.lognormvariate(0, spread)), "realtime": chance.randrange(500_000, 700_000)}
            | changes,
        )
        for number in range(first, first + count)
    ]


def trace(rows, separator="\t", without=()):
    fields = [name for name in rows[0] if name not in without]
    return "".join(
        separator.join(map(str, cells)) + "\n" for cells in [fields, *([row[name] for name in fields] for row in rows)]
    )


def benchmark(rule=None, size=100, peak=500.0, seconds=600.0, as_json=False, fields=None, **resources):
    """Extended if it has a rule."""
    row = {"s": seconds, "h:m:s": "0:10:00", "max_rss": peak, "max_vms": 900.0, "max_uss": 0.9 * peak, "max_pss": 0.95 * peak, "io_in": 10.0, "io_out": "NA", "mean_load": 95.0, "cpu_time": 0.95 * seconds}  # fmt: skip
    if rule:
        row |= {
            "jobid": 3, "rule_name": rule, "wildcards": {"sample": "a\tb"}, "params": {"secret": "hunter2"}, "threads": 4, "cpu_usage": 1.0,
            "resources": {"_cores": 4, "tmpdir": "/tmp", "mem_mb": 16000, "runtime": 600} | resources,
            "input_size_mb": {"a.fq": size * 0.75, "b.fq": size * 0.25},
        }  # fmt: skip
    row |= fields or {}
    return json.dumps(row, sort_keys=True) + "\n" if as_json else trace([row])
