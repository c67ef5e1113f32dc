"""Pages in headless Chromium, with no network."""

import shutil
from contextlib import contextmanager

import pytest

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
ROWS = "#table > tbody:visible"
PHONE = {"width": 420, "height": 800}


@pytest.fixture(scope="module")
def browser():
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if program is None:
        pytest.skip("no Chromium on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    def save(html):
        path = tmp_path_factory.mktemp("page") / "report.html"
        path.write_text(html, encoding="utf-8")
        return path

    return save


@contextmanager
def opened(browser, path, fragment="", **options):
    """Fails if the page logs anything, throws, opens a dialog or asks for another resource."""
    faults = []
    with browser.new_context(offline=True, **options) as context:
        page = context.new_page()
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda fault: faults.append(fault))
        page.on("request", lambda request: request.url.startswith(path.as_uri()) or faults.append(request))
        page.goto(path.as_uri() + fragment)
        yield page
    assert faults == []


def column(page, number):
    return page.locator(f"{ROWS} > tr:first-child > td:nth-child({number})").all_inner_texts()


def off_screen(page):
    """The text of whatever is cut off at the right, or has to be scrolled to."""
    return page.evaluate(
        """[...document.querySelectorAll("main *")]
            .filter((it) => !it.closest("svg *, .flame") && it.checkVisibility() && it.getBoundingClientRect().right > innerWidth + 1)
            .map((it) => it.outerHTML.slice(0, 80))"""
    )
