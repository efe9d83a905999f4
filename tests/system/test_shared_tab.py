"""One tab of a real browser, used by one person after another."""

import pytest
from browsing import sign_in
from playwright.sync_api import Error, expect
from serving import served

SCRIPT = "#!/bin/bash\n#SBATCH --time=1:00:00 --mem=1G\necho s3cret\n"


def shows_secret(page):
    page.wait_for_load_state()
    fields = "[...document.querySelectorAll('textarea, input')].map(field => field.value)"
    return "s3cret" in page.content() + str(page.evaluate(fields)) + page.evaluate("JSON.stringify(sessionStorage)")


@pytest.mark.parametrize("sent_before_revoking", [False, True])
def test_a_pasted_script_and_a_query_do_not_reach_the_next_token(visit, kg, sent_before_revoking):
    first, second = (kg.create_token("query", user=user)[0] for user in ("ann", "bob"))
    with served(kg) as client:
        page = visit(client.url, "/query")
        sign_in(page, first["token"])
        page.locator("#query").fill("# s3cret")
        page.get_by_role("link", name="Size a job").click()
        page.get_by_label("Job script").fill(SCRIPT)
        page.get_by_label("Job name").fill("s3cret")
        if sent_before_revoking:
            page.get_by_role("button", name="Size it").click()
            expect(page.locator("#read")).to_be_visible()
        kg.revoke_token(first["id"])
        page.get_by_role("button", name="Size it").click()
        sign_in(page, second["token"])
        expect(page.get_by_role("button", name="Sign out bob")).to_be_visible()
        assert not shows_secret(page)
        while "/query" not in page.url:
            try:
                page.go_back()
            except Error:  # the browser offers to post the form again
                page.wait_for_timeout(300)
                page.reload()
            page.wait_for_timeout(300)
            assert not shows_secret(page), page.url
