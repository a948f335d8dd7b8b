"""These fixtures open the page of a run in a real browser."""

import json

import pytest

from tools.browser import MISSING, chromium, find_chromium


@pytest.fixture(scope="module")
def browser():
    with chromium(find_chromium() or pytest.skip(MISSING)) as browser:
        yield browser


@pytest.fixture
def visit(browser, cli, tmp_path):
    """It opens the page of a run. It must load nothing else, and report no error."""
    page, faults, path = browser.new_page(offline=True), [], tmp_path / "page.html"
    page.set_viewport_size({"width": 1400, "height": 1100})
    page.set_default_timeout(10_000)
    for event in ("pageerror", "dialog"):
        page.on(event, lambda fault: faults.append(fault))
    page.on("console", lambda message: message.type != "error" or faults.append(message))
    page.on("request", lambda request: request.url == path.as_uri() or faults.append(request))

    def visit(model, *flags):
        status, out, page.printed = cli(model, *flags, "--html", path, "--json", "-")
        assert status in (0, 1)
        page.report = json.loads(out)
        page.goto(path.as_uri())
        page.wait_for_function("() => document.getElementById('map').width > 300")
        return page

    yield visit
    page.close()
    assert faults == []
