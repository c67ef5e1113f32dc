"""The page's views of the ledger, and the links between them."""

import re

import pytest

import hlodiff
from tests.browser import PHONE, expect, off_screen, opened
from tests.browser import browser as browser
from tests.browser import saved as saved
from tests.paths import FIXTURES
from tests.test_report import founding, timed
from tests.test_report_ledger import mix

UNITS = {"ns": 1, "us": 1e3, "ms": 1e6, "B": 1, "KiB": 2**10, "MiB": 2**20}
COMMENT = '</code><img src=x onerror="alert(1)"> [bold]*b*[/bold] `c`'


@pytest.fixture(scope="module")
def report(saved):
    return saved(mix().to_html())


def amount(text):
    number, unit = text.split()
    return float(number) * UNITS[unit]


def test_the_verdict_leads_to_the_line_and_the_line_to_its_hlo(browser, report):
    with opened(browser, report) as page:
        assert "slower" in page.inner_text("h1")
        page.locator("#finding-1 .source a").click()
        line = page.locator(".marked.here")
        expect(line).to_be_in_viewport()
        assert "(keys @ x.T) @ x" in line.inner_text()
        before, after, change = map(amount, line.locator(".margin > *").all_inner_texts())
        assert after > 10 * before and change == pytest.approx(after - before, rel=0.01)
        line.locator(".about .chip").first.click()
        expect(page.locator("#table .open .pictures")).to_be_in_viewport()


def test_a_removed_line_is_marked_apart_from_what_stands_there_now(browser, report):
    with opened(browser, report) as page:
        assert re.search(r"old 17.*sine", page.inner_text(".marked.old"), re.S)
        assert "jnp.mean" not in page.inner_text(".marked.old")


def test_the_waterfalls_add_up(browser, report, saved):
    for path in (report, saved(founding().to_html())):
        with opened(browser, path) as page:
            charts = page.locator(".balances .waterfall").all()
            assert len(charts) >= 2
            for chart in charts:
                *parts, total = map(amount, chart.locator(".number").all_inner_texts())
                assert len(parts) > 1 and sum(parts) == pytest.approx(total, rel=0.01)
                first, step = (bar.bounding_box() for bar in chart.locator("td span").all()[:2])
                assert step["x"] == pytest.approx(first["x"] + first["width"], abs=2)


def test_the_flame_graph_shows_cost_as_width_and_zooms(browser, report):
    with opened(browser, report) as page:
        whole = page.locator(".frame").first.bounding_box()["width"]
        dear, cheap = (page.locator(f".frame[title^='{scope}:']").first for scope in ("mix", "embed"))
        assert dear.bounding_box()["width"] > 10 * cheap.bounding_box()["width"]
        assert re.search(r"\+[\d.]+ ms", dear.inner_text())
        cheap.press("Enter")
        assert cheap.bounding_box()["width"] == pytest.approx(whole, abs=2) and not dear.is_visible()
        assert page.inner_text("#pointed").startswith("embed:")
        cheap.click()
        page.locator("a.frame[title^='model.py:9:']").first.click()
        expect(page.locator(".marked.here", has_text="keys @ x.T")).to_be_in_viewport()


def test_memory_is_drawn_on_one_scale_and_leads_to_the_line(browser, report):
    with opened(browser, report) as page:
        before, after = (curve.locator("path").first.bounding_box() for curve in page.locator(".curve").all())
        assert before["y"] < after["y"] and after["height"] > 5 * before["height"]
        first = page.locator(".buffers tbody tr").first
        assert "f32[2048,2048]" in first.inner_text()
        first.get_by_role("link", name="model.py:9").click()
        expect(page.locator(".marked.here", has_text="keys @ x.T")).to_be_in_viewport()


def test_source_stays_text_and_fits_a_phone_without_javascript(browser, report):
    with opened(browser, report, viewport=PHONE) as page:
        assert page.locator("img").count() == 0
        assert COMMENT in page.inner_text("#finding-1") and COMMENT in page.inner_text(".listing")
        assert COMMENT in page.locator("a.frame[title^='model.py:9:']").first.get_attribute("title")
        assert off_screen(page) == []
    with opened(browser, report, java_script_enabled=False) as page:
        for view in (".waterfall", ".frame", ".marked", ".curve"):
            assert page.locator(view).first.is_visible()


def test_a_run_is_split_into_compute_communication_and_idle(browser, saved):
    with opened(browser, saved(timed(founding()).to_html())) as page:
        before, after = (bar.bounding_box()["width"] for bar in page.locator(".splits .communication").all())
        assert after == pytest.approx(10 * before, rel=0.05)
        assert "exposed communication 200 us → 2.00 ms" in page.inner_text(".parts")


def test_emitted_code_stands_side_by_side_with_the_new_loop_in_view(browser, saved):
    diff = hlodiff.diff(
        *(FIXTURES / "code" / f"history_cpu-{release}.tar.xz" for release in ("0.7.0", "0.7.1"))
    )
    with opened(browser, saved(diff.to_html()), viewport={"width": 1280, "height": 1200}) as page:
        before, after = page.locator("#finding-1 .panes pre").all()
        assert before.bounding_box()["y"] == after.bounding_box()["y"]
        assert before.locator(".loops").count() == 0
        expect(after.locator(".loops").first).to_be_in_viewport()
