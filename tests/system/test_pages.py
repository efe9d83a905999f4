"""The pages, in a real Chromium."""

import shutil

import pytest
from helpers import EPOCH, HEADER, ROOT, run_table, sacct_job, solver_runs
from playwright.sync_api import expect, sync_playwright
from serving import served

from haps_kg import KnowledgeGraph

pytestmark = pytest.mark.browser
HOSTILE = "<img src=x onerror=alert(1)>'\"</script>"
PAGES = ["Size a job", "Jobs and waste", "Models", "Roofline", "Trends", "SPARQL", "Ontology"]
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as driver:
        quiet = ["--disable-quic", "--disable-background-networking", "--no-proxy-server"]
        yield driver.chromium.launch(executable_path=shutil.which("chromium"), args=quiet)


@pytest.fixture(scope="module")
def full(trained_kg, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages")
    kg = KnowledgeGraph(shutil.copytree(trained_kg.path, folder / "store"))
    (folder / "odd.txt").write_text(f"{HEADER}\n{sacct_job(1, EPOCH + 3000 * 901, 60, user='eve', name=HOSTILE)}")
    kg.ingest(folder / "odd.txt", ROOT / "examples" / "ddf" / "simulated-runs.csv", site="lab", timezone="UTC")
    kg.train(application="ddf-pipeline")
    rates = {"application": "stencil", "flops_per_s": 2e11, "memory_bandwidth_bytes_per_s": 3e11}
    (folder / "rates.csv").write_text(run_table(solver_runs(site="fritz", partition="multinode", **rates)))
    kg.ingest(folder / "rates.csv")
    slowed = ({"runtime_s": 100 + day % 3 + 30 * (day > 12), "ended": f"2026-01-{day:02}"} for day in range(1, 25))
    (folder / "daily.csv").write_text(run_table(slowed, application="nightly"))
    kg.ingest(folder / "daily.csv", timezone="UTC")
    with served(kg, "--open") as client:
        yield client.url


@pytest.fixture
def visit(browser):
    """Every test also checks that nothing was asked of another server, and that no script failed or was blocked."""
    context, origins, asked, faults = browser.new_context(permissions=["clipboard-read", "clipboard-write"]), [], [], []
    page = context.new_page()
    page.set_default_timeout(60_000)
    page.on("request", lambda request: asked.append(request.url))
    page.on("pageerror", faults.append)
    page.on("dialog", faults.append)
    page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))

    def opened(origin, path="/"):
        origins.append(origin + "/")
        page.goto(origin + path)
        return page

    yield opened
    context.close()
    assert asked and [url for url in asked if not url.startswith((*origins, "data:"))] == [] and not faults


def test_a_job_is_sized_with_the_keyboard_alone(visit, full):
    page = visit(full)
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")  # the link that skips the navigation
    for text in ("lab", "", "ann", "align1", "", "", "", "4", "10h", "16G"):
        page.keyboard.press("Tab")
        page.keyboard.type(text)
    page.keyboard.press("Enter")
    expect(page.locator("#limits")).to_contain_text("#SBATCH --time=")
    expect(page.get_by_role("region", name="The best partition of each site")).to_contain_text("jean-zay")
    expect(page.locator(".plot .point").first).to_be_visible()
    page.get_by_role("button", name="Copy").press("Enter")
    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    assert page.evaluate("navigator.clipboard.readText()").strip() == page.locator("#limits").inner_text()


def test_an_application_gets_its_trade_offs_and_is_marked_simulated(visit, full):
    page = visit(full)
    page.get_by_label("Or an application").select_option("ddf-pipeline")
    page.get_by_label("Its parameters").fill("imsize=15000\nsubbands=24")
    page.get_by_role("button", name="Size it").click()
    expect(page.locator("#answer")).to_contain_text("simulated")
    expect(page.get_by_role("img", name="Run time against energy").locator(".point").first).to_be_visible()
    page.get_by_label("Its parameters").fill("imsise=1")
    page.get_by_role("button", name="Size it").click()
    expect(page.get_by_role("status")).to_contain_text('Did you mean "imsize"')


def test_names_stay_text(visit, full):
    page = visit(full, "/jobs?user=eve")
    expect(page.get_by_role("region", name="Jobs")).to_contain_text(HOSTILE[:20])
    expect(page.locator(".plot .point").first).to_be_attached()
    page.get_by_label("Job name").fill(HOSTILE + "?")
    page.keyboard.press("Enter")
    expect(page.get_by_text("No job matches")).to_be_visible()
    assert page.get_by_label("Job name").input_value() == HOSTILE + "?" and not page.locator("main img").count()


def test_each_model_is_plotted(visit, full):
    page = visit(full, "/models")
    for link in ("Plot 2", "Plot 5"):
        page.get_by_role("link", name=link).click()
        expect(page.get_by_role("heading", name=f"Model {link[-1]}:")).to_be_visible()
        expect(page.locator(".plot .point").nth(20)).to_be_attached()


def test_the_roofline_shows_jobs_and_regimes(visit, full):
    page = visit(full, "/roofline")
    expect(page.locator(".plot .point")).to_have_count(12)
    expect(page.get_by_role("region", name="Regimes")).to_contain_text("dominant")


def test_trends_show_a_change_among_its_runs(visit, full):
    page = visit(full, "/trends")
    expect(page.get_by_role("img", name="Each run").locator(".point")).to_have_count(24)
    expect(page.get_by_role("region", name="Changes")).to_contain_text("2026-01-13")


def test_a_research_question_is_run_edited_and_downloaded(visit, full):
    page = visit(full, "/query")
    page.get_by_role("link", name="How do jobs end?").click()
    expect(page.get_by_role("region", name="Results")).to_contain_text("COMPLETED")
    page.get_by_label("Query.").fill('SELECT * { VALUES ?x { "=1+1" -2 haps:runtime } }')
    with page.expect_download() as download:
        page.get_by_role("button", name="Download").click()
    assert download.value.path().read_text().split() == ["x", "'=1+1", "-2", "https://w3id.org/haps-kg#runtime"]
    page.get_by_label("Query.").press("Control+Enter")
    page.get_by_role("link", name="haps:runtime").click()
    expect(page.locator(":target")).to_contain_text("Wall time")
    page = visit(full, "/query?query=SELECT * { ?s ?p ?o } LIMIT 1500")
    expect(page.get_by_role("heading", name="1,500 rows, of which the first 1,000 are shown")).to_be_visible()


def test_signing_in_to_an_empty_store_leads_to_pages_that_say_what_to_do(visit, kg):
    token = kg.create_token("query,ingest")[0]["token"]
    with served(kg) as client:
        page = visit(client.url)
        page.get_by_label("Token").fill(token)
        page.keyboard.press("Enter")
        for title, words in zip(
            PAGES,
            (
                "no model yet",
                "no jobs yet",
                "no model yet",
                "no job to place",
                "too few similar runs",
                "Research questions",
                "haps:Execution",
            ),
            strict=True,
        ):
            page.get_by_role("link", name=title, exact=True).click()
            expect(page.get_by_role("main")).to_contain_text(words)
        assert token not in str(page.context.cookies())
        assert page.evaluate("fetch('api/v1/ingest', {method: 'POST', body: 'x'}).then(reply => reply.status)") == 403
        page.get_by_role("link", name="Size a job").click()
        page.get_by_role("link", name="Try 400 GiB").click()
        expect(page.get_by_role("main")).to_contain_text("gpu_p2l")
        page.get_by_role("button", name="Sign out").click()
        expect(page.get_by_label("Token")).to_be_visible()
