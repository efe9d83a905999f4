"""A tuned config does not break a pipeline that worked."""

import random
import re

import pytest
import yaml
from helpers import GIB, MIB, pick, run
from pipeline_runs import benchmark, task, tasks, trace

from haps_kg import HapsError, NoAnswer
from haps_kg.pipelines.code import MemoryUse, memory_use
from haps_kg.sources import nextflow_code, snakefile

SITE = """ClusterName = lab
AccountingStorageEnforce = associations,limits,qos
SelectTypeParameters = CR_CORE_MEMORY
PartitionName=short Default=YES MaxNodes=UNLIMITED MaxTime=10:00:00 MinNodes=0 Nodes=c1 State=UP TotalNodes=1
PartitionName=long Default=NO MaxNodes=UNLIMITED MaxTime=7-00:00:00 MinNodes=0 Nodes=c2 State=UP TotalNodes=1
PartitionName=gpu Default=NO MaxNodes=UNLIMITED MaxTime=2-00:00:00 MinNodes=0 Nodes=g1 State=UP TotalNodes=1 QoS=needgpu
NodeName=c1 CoresPerSocket=32 CPUTot=64 Gres=(null) RealMemory=64000 Sockets=2 ThreadsPerCore=1 Partitions=short
NodeName=c2 CoresPerSocket=32 CPUTot=64 Gres=(null) RealMemory=512000 Sockets=2 ThreadsPerCore=1 Partitions=long
NodeName=g1 CoresPerSocket=32 CPUTot=64 Gres=gpu:a100:4(S:0-1) RealMemory=256000 Sockets=2 ThreadsPerCore=1 Partitions=gpu
Name|Flags|MaxWall|MinTRES
normal|||
needgpu|DenyOnLimit||gres/gpu=2
"""
CPUS_AND_MEMORY = ("advised_cpus", "advised_memory_limit_bytes")


def settings(config, name):
    block = re.search(rf"(?s)withName: '{name}' {{\n(.*?)\n    }}", config)
    return dict(line.strip().split(" = ", 1) for line in block[1].splitlines()) if block else {}


def failed_and_retried(number, process, status):
    failure = task(number, process, status="FAILED", exit=status)
    return [failure, task(number + 1, process, name=failure["name"], attempt=2)]


def advice(kg, **options):
    return {row["application"]: row for row in kg.tune(**options)}


def ingest_rule(kg, file, rule="a", **options):
    kg.ingest(*(file(benchmark(rule, **{"seconds": 600 + number} | options)) for number in range(6)), site="lab")


@pytest.mark.parametrize("without", [(), ("error_action",)])
def test_a_process_whose_failure_was_ignored_is_left_alone(kg, ingest, without):
    ignored = task(50, status="FAILED", exit=1, error_action="IGNORE")
    ingest(trace([*tasks(10, error_action="-"), ignored], without=without))
    assert "withName" not in kg.tuned_config("nextflow")


def test_a_namesake_that_completed_is_not_taken_for_a_retry(kg, ingest):
    rows = tasks(10)
    ingest(trace([*rows, task(50, status="FAILED", exit=1, name=rows[0]["name"])]))
    assert "withName" not in kg.tuned_config("nextflow")


def test_a_code_that_was_retried_is_still_retried(kg, ingest):
    ingest(trace([*tasks(10), *failed_and_retried(50, "RNA:ALIGN", 250)]))
    assert "[104, 175, 250, " in settings(kg.tuned_config("nextflow"), "RNA:ALIGN")["errorStrategy"]


def test_where_one_retry_of_a_kill_is_known_it_gets_the_request(kg, ingest):
    ingest(trace([*tasks(30), *(row | {"peak_rss": GIB} for row in failed_and_retried(50, "RNA:ALIGN", 137))]))
    found = settings(kg.tuned_config("nextflow"), "RNA:ALIGN")
    assert list(found) == ["cpus", "memory", "time"]
    assert ", 32.GB, 32.GB, 64.GB]" in found["memory"]


@pytest.mark.parametrize(
    ("config", "added"),
    [
        ("process.errorStrategy = 'retry'\nprocess.maxRetries = 4", []),
        ("process { errorStrategy = { task.exitStatus in [1, 255] ? 'ignore' : 'retry' } }", ["maxRetries"]),
        ("process { withName: '.*:ALIGN' { errorStrategy = 'ignore' } }", ["errorStrategy", "maxRetries"]),
        ("", ["errorStrategy", "maxRetries"]),
        ("process.errorStrategy = { decide(task) }", None),
        ("process.errorStrategy = 'retry'\nprofiles { lax { process.errorStrategy = 'ignore' } }", None),
        ("process { errorStrategy = 'retry'; maxErrors = 2 }", None),
    ],
)
def test_the_code_decides_what_is_set_besides_limits(kg, ingest, file, config, added):
    ingest(trace(tasks(10)))
    file(config, "code/nextflow.config")
    folder = file('process ALIGN {\n script:\n "align"\n}', "code/main.nf").parent
    found = settings(kg.tuned_config("nextflow", code=folder), "RNA:ALIGN")
    assert list(found) == ([] if added is None else ["cpus", "memory", "time", *added])


def test_the_wrong_folder_is_refused(kg, ingest, file):
    ingest(trace(tasks(10)))
    folder = file("process OTHER {\n}", "code/main.nf").parent
    assert "none of the Nextflow processes that ran" in run(kg, "tune", "--code", str(folder)).stderr
    with pytest.raises(HapsError, match="does not exist"):
        kg.tune(code=folder / "missing")


def test_a_retry_gets_what_one_had_in_another_queue(kg, ingest, file):
    run(kg, "sites", "import", str(file(SITE)), "--site", "lab", check=True)
    retry = task(50, queue="long", attempt=2, memory=100 * GIB, time=30 * 3_600_000)
    ingest(trace([*tasks(20, queue="short"), retry]))
    found = settings(kg.tuned_config("nextflow"), "RNA:ALIGN")
    assert ", 100.GB][" in found["memory"]
    assert ", 30.h][" in found["time"]


def test_a_process_that_ran_where_gpus_are_required_fits_there(kg, ingest, file):
    run(kg, "sites", "import", str(file(SITE)), "--site", "lab", check=True)
    ingest(trace(tasks(10, queue="gpu")))
    assert kg.tune()[0]["fits"] is not False
    assert list(settings(kg.tuned_config("nextflow"), "RNA:ALIGN"))[:4] == ["cpus", "memory", "time", "errorStrategy"]


def test_a_plain_name_is_left_out_if_a_possible_alias_has_no_known_request(kg, ingest):
    ingest(trace([*tasks(10, "SORT"), task(50, "MERGE")], without=("cpus", "memory", "time")))
    config = kg.tuned_config("nextflow")
    assert "withName" not in config
    assert "could also catch MERGE" in config


def test_known_modules_get_the_memory_that_their_scripts_need(kg, ingest):
    peaks = {"HISAT2_BUILD": 2 * GIB, "PICARD_SORTSAM_TUMOUR": 2.3 * GIB, "BBMAP_ALIGN": 50 * MIB, "OWN": 50 * MIB}
    rows = [row for at, name in enumerate(peaks) for row in tasks(20, f"W:{name}", 100 * at, peaks[name])]
    ingest(trace(rows))
    found = advice(kg)
    assert pick(found["W:HISAT2_BUILD"], *CPUS_AND_MEMORY) == (8, 32 * GIB)
    assert [found[f"W:{name}"]["advised_memory_limit_bytes"] / GIB for name in list(peaks)[1:]] == [3, 2, 1]


@pytest.mark.parametrize(
    ("script", "use"),
    [
        ('"sort $x > out"', MemoryUse.NONE),
        ('if (!task.memory) { m = 3 } else { m = task.memory.giga }\n"""\nx -m $m > out\n"""', MemoryUse.PASSES_ON),
        ("def flag = task.memory > 40.GB ? '--all' : ''", MemoryUse.BRANCHES),
        ("def a = task.memory.toGiga()\ndef b = a / 2\nif (limit <= b) { x = 1 }", MemoryUse.BRANCHES),
        ('"""\nx ${task.memory.giga < 8 ? \'--low\' : \'\'}\n"""', MemoryUse.BRANCHES),
        ('"""\nif [ ${task.memory.toGiga()} -lt 8 ]; then x; fi\n"""', MemoryUse.BRANCHES),
    ],
)
def test_what_a_script_does_with_its_memory(script, use):
    assert memory_use(script) is use


@pytest.mark.parametrize("asked", ["8000Mc", "64000M"])
def test_memory_that_the_site_fixes_keeps_the_cpus(kg, ingest, asked):
    rows = tasks(10)
    jobs = [f"{row['native_id']}|nf-RNA_ALIGN_(s{row['task_id']})|COMPLETED|00:10:00|8|{asked}\n" for row in rows]
    ingest("JobID|JobName|State|Elapsed|AllocCPUS|ReqMem\n" + "".join(jobs))
    ingest(trace(rows))
    assert list(settings(kg.tuned_config("nextflow"), "RNA:ALIGN")) == ["time", "errorStrategy", "maxRetries"]


@pytest.mark.parametrize(
    ("resources", "cpus"),
    [
        ({"gpu": 2, "cpus_per_gpu": 8}, 16),
        ({"gres": "gpu:a100:3", "cpus_per_gpu": 2}, 6),
        ({"cpus_per_task": -1}, None),
    ],
)
def test_cpus_that_a_rule_does_not_ask_for_by_number_are_kept(kg, file, resources, cpus):
    ingest_rule(kg, file, **resources)
    profile = yaml.safe_load(kg.tuned_config("snakemake"))
    assert pick(kg.tune()[0], "requested_cpus", "advised_cpus") == (cpus, cpus)
    assert list(profile["set-resources"]["a"]) == ["mem_mb", "runtime"]
    assert "set-threads" not in profile


def test_threads_never_rise_and_the_load_covers_every_command(kg, file):
    ingest_rule(kg, file, cpus_per_task=16, fields={"mean_load": 680, "cpu_time": 20})
    assert kg.tune()[0]["advised_cpus"] == 7
    assert "set-threads" not in yaml.safe_load(kg.tuned_config("snakemake"))


def test_repeats_are_one_job_and_joined_files_are_not(kg, file):
    for sample in range(3):
        file(benchmark("repeated", seconds=600 + sample, as_json=True) * 5, f"benchmarks/{sample}.jsonl")
    joined = [benchmark("joined", as_json=True, fields={"wildcards": {"s": sample}}) for sample in range(4)]
    kg.ingest(file("".join(joined), "benchmarks/all.jsonl").parent, site="lab")
    assert pick(advice(kg)["repeated"], "runs", "runtime_s") == (3, 3010)
    assert pick(advice(kg)["joined"], "runs", "runtime_s") == (4, 600)


def test_memory_that_forks_share_counts_once(kg, file):
    ingest_rule(kg, file, peak=64000, fields={"max_pss": 8000})
    assert kg.tune()[0]["memory_bytes"] == 8000 * MIB


@pytest.mark.parametrize("seconds", [44, 46])
def test_memory_may_grow_after_the_last_sample(kg, file, seconds):
    ingest_rule(kg, file, peak=2000, seconds=seconds)
    assert kg.tune()[0]["advised_memory_limit_bytes"] > 2000 * MIB * seconds / 15.5


def test_a_guessed_rule_needs_the_snakefile(kg, file):
    for sample in range(6):
        for step in ("map", "call"):
            last = file(benchmark(seconds=600 + sample), f"benchmarks/s{sample}/{step}.tsv")
    kg.ingest(last.parent.parent, site="lab")
    with pytest.raises(NoAnswer, match="Give the Snakefile"):
        kg.tuned_config("snakemake")

    file('rule call_variants:\n    retries: 1\n    benchmark: OUT + "/{s}/call.tsv"\n', "code/workflow/more.smk")
    text = 'include: "more.smk"\nrule bwa:\n    benchmark:\n        repeat("out/benchmarks/{s}/map.tsv", 2)\n'
    folder = file(text, "code/workflow/Snakefile").parent.parent
    resources = yaml.safe_load(kg.tuned_config("snakemake", code=folder))["set-resources"]
    assert list(resources) == ["bwa", "call_variants"]
    assert list(resources["bwa"]) == ["mem_mb", "runtime"]
    first, second = (eval(resources["call_variants"]["mem_mb"], {"attempt": attempt}) for attempt in (1, 2))
    assert second == 8 * first


def test_any_text_can_be_read_as_code(file):
    pieces = [
        *"{}()[]'\"\n\n:=;\\", "process A {", "process {", "withName: 'A' {", "errorStrategy = ", "/*", "*/", "//", '"""',
        "\nrule a:", "\n    benchmark: ", "\n    retries: ", "\ninclude: 'Snakefile'", "includeConfig 'nextflow.config'\n",
    ]  # fmt: skip
    chance = random.Random(0)
    for _ in range(200):
        text = "\nprocess B {\n}\nrule b:\n    shell: 'x'\n#" + "".join(chance.choices(pieces, k=25))
        for name in ("main.nf", "nextflow.config", "Snakefile"):
            folder = file(text, f"code/{name}").parent
        assert len(nextflow_code.Pipeline(folder).definitions("W:B")) == 1
        assert "b" in snakefile.read(folder)
