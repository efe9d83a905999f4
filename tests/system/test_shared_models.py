"""Every text of one user's runs is marked, and another user's predict token asks every route and page."""

import re
import shutil
import zipfile

import pytest
from helpers import EPOCH, HEADER, run_table, sacct_job, solver_runs
from serving import served

from haps_kg import KnowledgeGraph

MARK = "zq7"
TEXTS = ("user", "name", "account", "partition", "qos", "version", "runtime_environment", "campaign")
SIZED = {"application": "solver", "params": {"size": 300}}
HIS = {"application": "solver", "params": {"size": 300, "sample": f"/home/{MARK}/b"}, "site": "lab"}
WORKFLOW = 'name = "w"\n[steps.a]\napplication = "solver"\nparams = { size = 200 }\nfan_out = 12\nrun = "true"\n'
SCRIPT = "#!/bin/bash\n#SBATCH --time=1:00:00 --mem=1G\n"
PLACES = [{}, {"partition": "unheard"}]
NUMBERS = ("predicted_runtime_s", "advised_time_limit_s", "advised_memory_limit_bytes")


def his_runs():
    marked = {name: f"{MARK}-{name}" for name in TEXTS}
    for site, gpus in (("lab", {}), ("fritz", {}), ("lab", {"gpus": 1, "gpu_type": f"{MARK}gpu"})):
        for sample, slower in (("a", 1), ("b", 3)):
            own = {"site": site, "sample": f"/home/{MARK}/{sample}"} | marked | gpus
            yield from solver_runs((100, 400), (1, 2), slower, **own)


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shared")
    kg = KnowledgeGraph(folder / "store")
    hers = solver_runs((200,), (1,), user="ann", version="1.0", sample="anns-own", partition="anns-nodes")
    unmodelled = [{"application": "rare", "user": f"{MARK}-user", f"{MARK}_knob": 1, "runtime_s": 5}]
    (folder / "runs.csv").write_text(run_table([*hers, *his_runs(), *unmodelled]))
    jobs = (
        sacct_job(number, EPOCH + 900 * number, 600, user=f"{MARK}-user", name=f"{MARK}-job").replace("main", MARK)
        if number % 2
        else sacct_job(number, EPOCH + 900 * number, 300)
        for number in range(1, 81)
    )
    (folder / "jobs.txt").write_text(f"{HEADER}\n{''.join(jobs)}")
    kg.ingest(folder / "runs.csv")
    kg.ingest(folder / "jobs.txt", site="lab", timezone="UTC")
    kg.train()
    kg.train(application="solver", campaign=f"{MARK}-campaign")
    kg.train(application="solver")
    return kg


@pytest.fixture(scope="module")
def staff(shared):
    shared.create_token("query")
    with served(shared) as client:
        yield client.holding(shared, "query")


def requests_by_route(kg):
    at_sites = [{"site": site} | place for site in ("lab", "fritz") for place in PLACES]
    unusual = [
        {},
        {"version": "9"},
        {"version": "1.0"},
        {"params": {"sample": "new"}},
        {"params": {"sampel": 1}},
        {"gpus": "1"},
    ]
    explored = {"application": "solver", "budget": 500, "runs": 3}
    return {
        "/api/v1/predict": [
            *({"json": SIZED | where | more | {"explain": True}} for where in at_sites for more in unusual),
            *({"json": where | {"name": "align", "cpus": 4, "explain": True}} for where in at_sites),
            {"json": SIZED | {"site": "lab", "script": SCRIPT}},
            {"json": SIZED | {"site": "adastra"}},
            {"json": {"application": "solve", "params": {"size": 1}}},
        ],
        "/api/v1/predict/batch": [
            {"data": "application,site,size,sample\nsolver,lab,300,\nsolver,fritz,1,x\n,lab,,\n"}
        ],
        "/api/v1/recommend": [
            {"json": SIZED | more}
            for more in (*PLACES, *unusual[1:], {"tune": {"sample": []}}, {"gpus": "unheard:1"}, {"runs": 3})
        ],
        "/api/v1/explore": [
            {"json": explored | more}
            for more in (*PLACES, {"gpus": "1"}, {"workflow": WORKFLOW}, {"application": "rare", "params": {"a": 1}})
        ],
        "/api/v1/plan": [{"json": {"workflow": WORKFLOW, "fast": True, "since": "2020-01-01"}}],
        "/api/v1/models": [{}, {"params": {"all": True}}],
        "/api/v1/fit": [{"params": {"memory": "1G", "time": "1h"} | where} for where in at_sites],
        "/api/v1/jobs": [{}, {"params": {"partition": "unheard"}}, {"params": {"campaign": "unheard"}}],
        "/api/v1/report": [{}, {"params": {"by": "partition"}}, {"params": {"account": "unheard"}}],
        "/api/v1/dialect": [{"params": where} for where in at_sites],
        "/": [
            {},
            *({"params": {"application": "solver"} | more} for more in ({}, {"cpus": 32}, {"site": "fritz"})),
            {"data": {"script": SCRIPT, "name": "align"}},
        ],
        "/models": [{"params": {"model": row["model"]}} for row in kg.models()],
    }


@pytest.mark.parametrize("user", ["ann", "newcomer"])
def test_no_route_or_page_shows_a_predict_token_another_users_text(shared, staff, user):
    caller = staff.holding(shared, "predict", user)
    asked = requests_by_route(shared)
    pages = ("/jobs", "/roofline", "/trends", "/query", "/haps-kg", "/sparql", "/.well-known/void", "/sign-in")
    things = ("site/lab", "site/fritz", "application/solver", "model/1", "ingest/1", "execution/lab/1", "partition")
    paths = [*staff("/openapi.json").json()["paths"], *pages, *(f"/haps-kg/{thing}" for thing in things), *asked]
    shown_to_staff = set()
    for path in dict.fromkeys(path.replace("{name}", "lab") for path in paths):
        statuses = []
        for options in asked.get(path, [{}]):
            accept = {"Accept": "application/json" if "api" in path else "text/html"}
            if path not in shown_to_staff and MARK in staff(path, headers=accept, **options).text:
                shown_to_staff.add(path)
            reply = caller(path, headers=accept, **options)
            statuses.append(reply.status_code)
            assert reply.status_code < 500, (path, options, reply.text)
            assert not re.findall(rf".{{0,80}}(?:{MARK}|hidden [0-9a-f]{{12}}).{{0,40}}", reply.text), (path, options)
            for row in reply.json().get("rows", []) if "api" in path else []:
                assert "hidden" not in f"{row.get('sbatch')} {row.get('all_sbatch')} {row.get('submit_command')}"
        assert path not in asked or 200 in statuses, (path, reply.text)
    assert shown_to_staff >= {"/", "/models", *(f"/api/v1/{name}" for name in ("predict", "recommend", "explore"))}


def test_the_numbers_are_shared_and_a_users_own_text_is_shown(shared, staff):
    ann, owner = (staff.holding(shared, "predict", user) for user in ("ann", f"{MARK}-user"))
    named = HIS | {"partition": f"{MARK}-partition", "version": f"{MARK}-version", "gpus": "0", "nodes": 2}
    for question in (HIS, named, SIZED | {"site": "lab"}):
        hers, whole = (client.rows("predict", json=question)[0] for client in (ann, staff))
        assert [hers[name] for name in NUMBERS] == [whole[name] for name in NUMBERS]
    tuned = SIZED | {"tune": {"sample": []}, "sites": ["lab"], "version": "1.0"}
    assert {row["param.sample"] for row in ann.rows("recommend", json=tuned)} == {"anns-own"}
    assert owner.rows("predict", json=HIS)[0]["partition"] == f"{MARK}-partition"
    assert f"{MARK}-version" in {row["version"] for row in owner.rows("models")}


def test_exported_models_hold_no_other_users_text_and_answer_the_same(shared, new_kg, tmp_path):
    source = KnowledgeGraph(shutil.copytree(shared.path, tmp_path / "source"))
    source.export_models(tmp_path / "models.zip")
    with zipfile.ZipFile(tmp_path / "models.zip") as archive:
        assert not [name for name in archive.namelist() if MARK.encode() in archive.read(name)]
    other = new_kg()
    other.import_models(tmp_path / "models.zip")
    question = HIS | {"version": f"{MARK}-version", "partition": f"{MARK}-partition"}
    here, there = (kg.predict(**question)[0] for kg in (source, other))
    assert [here[name] for name in NUMBERS] == [there[name] for name in NUMBERS]
    assert "hidden" not in other.recommend(**SIZED)[0]["sbatch"]
