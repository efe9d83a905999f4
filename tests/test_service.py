"""The real server, on a loopback port."""

import json
import re
import socket
import subprocess
import urllib.error
import urllib.parse
import urllib.request

import pytest
from helpers import command, run

from haps_kg import HapsError, KnowledgeGraph
from haps_kg.graph import worker

COUNT = "SELECT (COUNT(*) AS ?n) { ?job a haps:Execution }"


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    kg = KnowledgeGraph(tmp_path_factory.mktemp("served"))
    with subprocess.Popen(command(kg, "serve", "--open", "--port", "0"), stderr=subprocess.PIPE, text=True) as server:
        try:
            yield kg, re.search(r"http://127\.0\.0\.1:\d+", server.stderr.readline())[0]
        finally:
            server.terminate()


def fetch(url, body=None, **headers):
    request = urllib.request.Request(url, body and body.encode(), {k.replace("_", "-"): v for k, v in headers.items()})
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
            return reply.status, reply.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()


def form(**fields):
    return urllib.parse.urlencode(fields)


def test_health_and_a_select_in_every_form_of_the_protocol_while_jobs_arrive(served, file):
    kg, url = served
    assert json.loads(fetch(f"{url}/health")[1])["status"] == "ok"
    kg.ingest(file("JobID\n1\n2\n"))
    replies = [
        fetch(f"{url}/sparql?{form(query=COUNT)}"),
        fetch(f"{url}/sparql", form(query=COUNT)),
        fetch(f"{url}/sparql", COUNT, Content_Type="application/sparql-query"),
    ]
    assert [json.loads(body)["results"]["bindings"][0]["n"]["value"] for _, body in replies] == ["2"] * 3
    assert fetch(f"{url}/sparql", form(query=COUNT), Accept="application/json;q=0.1, text/csv") == (200, "n\r\n2\r\n")


@pytest.mark.parametrize(
    ("body", "headers", "status"),
    [
        (form(update="DROP ALL"), {}, 403),
        (form(query="DROP ALL"), {}, 400),
        (form(query="SELEKT"), {}, 400),
        (form(other="x"), {}, 400),
        (form(query=COUNT), {"Accept": "image/png"}, 406),
        (form(query=COUNT), {"Host": "elsewhere.invalid"}, 421),
    ],
)
def test_refusals(served, body, headers, status):
    assert fetch(f"{served[1]}/sparql", body, **headers)[0] == status


@pytest.mark.parametrize(
    "spelling",
    [
        "SERVICE <{}> {{ ?s ?p ?o }}",
        "?s ?p 1.sErViCe<{}>{{}}",
        "SERVICE SILENT <{}> {{}}",
        "SERVIC\\u0045 <{}> {{ ?s ?p ?o }}",
    ],
)
def test_service_is_refused_however_it_is_spelt_and_nothing_is_called(kg, spelling):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        query = f"SELECT * {{ {spelling.format(f'http://127.0.0.1:{listener.getsockname()[1]}/')} }}"
        assert worker.ask(kg.path, query, ["*/*"], 30).status == 400
        with pytest.raises(BlockingIOError):
            listener.accept()
        with pytest.raises(HapsError, match="SERVICE is refused"):
            kg.query(query)


def test_the_word_service_is_fine_elsewhere(kg):
    assert kg.query('SELECT ?service { ?service a haps:ServicePartition FILTER (STR(?service) != "SERVICE <x>") }').rows


def test_a_query_past_its_time_is_stopped(kg):
    reply = worker.ask(kg.path, "SELECT (COUNT(*) AS ?n) { ?a ?b ?c . ?d ?e ?f . ?g ?h ?i . ?j ?k ?l }", ["*/*"], 0.5)
    assert reply.status == 503 and b"stopped after" in reply.body


def test_serving_must_be_asked_for_and_stays_on_loopback(kg, served):
    taken = served[1].rpartition(":")[2]
    for words, message in (
        ([], "add --open"),
        (["--open", "--host", "elsewhere.invalid"], "Use 127.0.0.1"),
        (["--open", "--port", taken], "Choose another"),
    ):
        done = run(kg, "serve", *words, timeout=60)
        assert done.returncode == 2 and message in done.stderr
