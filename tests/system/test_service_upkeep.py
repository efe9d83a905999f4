"""A running service whose store is edited, or damaged."""

import shutil

import pytest
from helpers import run_table, solver_runs
from serving import served

from haps_kg import HapsError

LAB = """@prefix haps: <https://w3id.org/haps-kg#> .
@base <https://w3id.org/haps-kg/site/> .
<lab> a haps:Site ; haps:name "lab" .
<lab/node-type/thin> a haps:NodeType ; haps:name "thin" ; haps:ofSite <lab> ; haps:nodeCount 40 ;
  haps:coresPerNode 64 ; haps:threadsPerCore 1 ; haps:usableMemory 257698037760 .
<lab/partition/main> a haps:Partition ; haps:name "main" ; haps:ofSite <lab> ; haps:isDefault true ;
  haps:hasNodeType <lab/node-type/thin> ; haps:maxTime 172800 ; haps:maxNodes 16 .
"""
NEED = {"site": "lab", "memory": "1G", "time": "30h"}
MAX_TIME = 'SELECT ?time { [] haps:ofSite/haps:name "lab" ; haps:maxTime ?time }'
SOLVER = {"application": "solver", "params": {"size": 300}}
REQUESTS = {
    "/sparql": {"data": {"query": "SELECT (COUNT(*) AS ?all) { ?thing ?property ?value }"}},
    "/query": {"params": {"query": "SELECT (COUNT(*) AS ?all) { ?thing ?property ?value }"}},
    "/api/v1/predict": {"json": SOLVER},
    "/api/v1/recommend": {"json": SOLVER},
    "/api/v1/explore": {"json": {"application": "solver", "budget": 100}},
    "/api/v1/predict/batch": {"data": "application,size\nsolver,300\n"},
    "/api/v1/fit": {"params": NEED},
    "/?application=solver": {},
    **{path: {} for path in ("/api/v1/jobs", "/api/v1/report", "/api/v1/models", "/api/v1/sites", "/health")},
    **{path: {} for path in ("/jobs", "/models", "/roofline", "/trends", "/haps-kg", "/.well-known/void")},
    "/haps-kg/site/lab": {},
    "/api/v1/ingest?site=lab": {"data": "JobID|User|Elapsed\n1|ann|00:01:00\n"},
}


def test_an_extension_that_is_added_changed_broken_or_removed_is_taken_up_at_once(kg, file):
    kg.ingest(file("JobID|User|Elapsed\n1|ann|00:01:00\n"), site="lab")
    site = kg.path / "extensions" / "ontology" / "sites" / "lab.ttl"
    site.parent.mkdir(parents=True)
    with served(kg, "--open") as client:

        def verdict():
            rows = client.rows("fit", params=NEED)
            assert rows == kg.fit(**NEED).rows
            return rows[0]["verdict"]

        def max_time():
            return client("/sparql", data={"query": MAX_TIME}, headers={"Accept": "text/csv"}).text.split()[1:]

        undescribed = verdict()
        site.write_text(LAB)
        assert verdict() == "fits"
        site.write_text(LAB.replace("172800", "100000"))
        assert max_time() == ["100000"]
        assert verdict() == "no"
        for broken in (LAB + "<lab> oops", LAB.replace("172800", '"long"')):
            site.write_text(broken)
            for path in ("/api/v1/fit", "/sparql", "/jobs"):
                reply = client(path, **REQUESTS[path])
                assert reply.status_code == 503
                assert "extensions" in reply.text
                assert str(kg.path) not in reply.text
            with pytest.raises(HapsError):
                kg.fit(**NEED)
        site.unlink()
        assert verdict() == undescribed
        assert max_time() == []


def test_a_damaged_store_is_the_services_fault_and_its_path_is_not_shown(kg, file, tmp_path):
    kg.ingest(file(run_table(solver_runs(ended="2026-01-01"))), timezone="UTC")
    kg.train()
    token = kg.create_token("query,ingest")[0]["token"]
    sound = shutil.copytree(kg.path, tmp_path / "sound")
    # Each with a route that cannot do without those files.
    damages = {
        "snapshots/*/graph/*": "/sparql",
        "snapshots/*/manifest.json": "/health",
        "current": "/jobs",
        "records/*": "/api/v1/jobs",
        "models/*/*": "/api/v1/predict",
        "tokens.json": "/models",
    }
    for pattern, needing in damages.items():
        with served(kg) as client:
            client.token = token
            for path in kg.path.glob(pattern):
                path.write_bytes(b"damaged")
            shutil.rmtree(kg.path / "cache", ignore_errors=True)
            for path, options in REQUESTS.items():
                for accept in ("*/*", "text/html, */*;q=0.1")[: 1 if "api" in path else 2]:
                    reply = client(path, headers={"Accept": accept}, **options)
                    assert reply.status_code in ((503,) if path == needing else (200, 503)), (pattern, path, reply.text)
                    assert str(tmp_path) not in reply.text, (pattern, path)
        shutil.rmtree(kg.path)
        shutil.copytree(sound, kg.path)
