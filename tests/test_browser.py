"""The page in a browser."""

import pytest

from tests.browser import ROWS, column, expect, opened
from tests.browser import browser as browser
from tests.browser import saved as saved
from tests.test_report import HOSTILE, founding, hostile, timed


@pytest.fixture(scope="module")
def report(saved):
    return saved(timed(founding()).to_html())


def test_verdict_and_cause_come_first(browser, report):
    with opened(browser, report) as page:
        assert page.inner_text("h1") == "Verdict: different HLO, measured 88% slower, with 1 new warning"
        assert "bitcast.864" in page.inner_text("#finding-1")
        before, after = (svg.bounding_box() for svg in page.locator("#finding-1 svg").all())
        assert before["x"] + before["width"] <= after["x"] and before["y"] == after["y"] < 720


def test_filters(browser, report):
    with opened(browser, report) as page:
        assert "= same" not in column(page, 1)
        page.select_option("#status", "same")
        assert set(column(page, 1)) == {"= same"}
        page.select_option("#status", "")
        everything = page.locator(ROWS).count()
        page.select_option("#scope", "bounce_back")
        assert column(page, 3) == ["fusion.13"]
        page.select_option("#scope", "")
        page.fill("#search", "BITCAST.864")
        assert column(page, 3) == ["fusion.13"]
        assert page.inner_text("#count") == f"1 of {everything} groups"


def test_sorting(browser, report):
    with opened(browser, report) as page:
        page.select_option("#status", "")
        header = page.get_by_role("button", name="Est. time")
        for descending in (True, False):
            header.click()
            keys = page.locator(f"{ROWS} td:nth-child(6)").evaluate_all(
                "cells => cells.map(c => +c.dataset.key)"
            )
            assert keys == sorted(keys, reverse=descending) and len(set(keys)) > 3


def test_a_group_opens_to_its_drawing_and_hlo(browser, report):
    with opened(browser, report) as page:
        group = page.locator("#table > tbody", has_text="bitcast.864 =")
        assert not group.locator(".hlo").is_visible()
        group.locator(".opener").click()
        assert group.locator("svg:visible").count() == 2
        assert group.locator(".line.moved", has_text="bitcast.864 =").is_visible()
        group.locator(".opener").click()
        assert not group.locator(".hlo").is_visible()


def test_links_lead_through_a_filter_and_back(browser, report):
    with opened(browser, report) as page:
        page.fill("#search", "nothing has this text")
        page.locator("#finding-1 .chip").first.click()
        expect(page.locator("#table > tbody.open .opener")).to_be_in_viewport()
        address = page.url[page.url.index("#") :]
        page.locator("#table > tbody.open .chip").first.click()
        expect(page.locator("#finding-1 h3")).to_be_in_viewport()
    with opened(browser, report, address) as page:
        assert page.locator(f"{address} .hlo").is_visible()


def test_keyboard(browser, report):
    with opened(browser, report) as page:
        for key in ("j", "j", "Enter"):
            page.keyboard.press(key)
        assert page.locator(".hlo:visible").count() == 1
        page.keyboard.type("/jk")
        assert page.input_value("#search") == "jk"


def test_readable_without_javascript(browser, report):
    with opened(browser, report, java_script_enabled=False) as page:
        assert not page.locator("#filters").is_visible()
        assert "= same" in column(page, 1)
        page.locator(".opener").first.click()
        assert page.locator(".hlo:visible").count() == 1


@pytest.mark.parametrize(("scheme", "ink"), [("light", "rgb(28, 33, 40)"), ("dark", "rgb(227, 232, 238)")])
def test_drawings_follow_the_theme(browser, report, scheme, ink):
    with opened(browser, report, color_scheme=scheme) as page:
        assert (
            page.locator("svg .moved:not(.folded) text").first.evaluate("t => getComputedStyle(t).fill")
            == ink
        )


def test_hostile_text_stays_text(browser, tmp_path):
    (tmp_path / "report.html").write_text(hostile().to_html(), encoding="utf-8")
    with opened(browser, tmp_path / "report.html") as page:
        assert page.locator("img").count() == 0 and page.locator("script").count() == 1
        assert HOSTILE.partition("\x1b")[0] + "\\x1b[31m\\u202e" in page.inner_text("#finding-1")
        page.locator(".opener").click()
        assert "</script><img" in page.inner_text(".hlo")
