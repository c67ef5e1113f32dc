"""What the page holds, and what it admits to leaving out."""

import re

import hlodiff
from hlodiff._report import page
from tests.test_report import founding, timed


def test_every_link_has_one_target():
    html = timed(founding()).to_html()
    ids = re.findall(r' id="([^"]*)"', html)
    assert len(ids) == len(set(ids))
    assert set(re.findall(r'href="([^"]*)"', html)) <= {"data:,", *(f"#{name}" for name in ids)}


def test_the_same_diff_gives_the_same_page():
    assert founding().to_html() == founding().to_html()


def test_estimates_and_measurements_are_told_apart():
    estimated, measured = founding().to_html(), timed(founding()).to_html()
    assert "Where estimated traffic moved" in estimated and "Where time moved" not in estimated
    assert "Where time moved" in measured and "noise +10.0 us" in measured


def test_omissions_are_counted(monkeypatch):
    diff = founding()
    groups = diff.modules[0].groups
    monkeypatch.setattr(page, "MOST_ROWS", len(groups) - 1)
    monkeypatch.setattr(page, "DETAIL_CHARACTERS", 0)
    html = diff.to_html()
    assert "1 row of the table, 1 of them unchanged: see --json" in html
    assert f"The drawing and HLO of {sum(g.status != 'same' for g in groups)} differing groups" in html


def test_the_big_gpu_page_is_small(shared):
    html = hlodiff.diff(shared / "big" / "gpu_before.txt.xz", shared / "big" / "gpu_after.txt.xz").to_html()
    assert len(html.encode()) < 5_000_000
    assert "layer7" in html and "<svg" in html
