"""What the page holds, and what it admits to leaving out."""

import re

import hlodiff
from hlodiff._report import limits
from tests.paths import EXAMPLE
from tests.test_report import FUSION, founding, timed


def test_every_link_has_one_target():
    html = timed(founding()).to_html()
    ids = re.findall(r' id="([^"]*)"', html)
    assert len(ids) == len(set(ids))
    assert set(re.findall(r'href="([^"]*)"', html)) <= {"data:,", *(f"#{name}" for name in ids)}


def test_the_same_diff_gives_the_same_page():
    assert founding().to_html() == founding().to_html()


def test_estimates_and_measurements_are_told_apart():
    estimated, measured = founding().to_html(), timed(founding()).to_html()
    assert "Width is estimated time" in estimated and "Measured time" not in estimated
    assert "Width is measured time" in measured and "Estimated time of each line" not in measured
    assert "Where time moved" in measured and "within noise: +10.0 us" in measured


def test_omissions_are_counted(monkeypatch):
    diff = founding()
    groups = diff.modules[0].groups
    monkeypatch.setattr(limits, "GROUP_ROWS", len(groups) - 1)
    monkeypatch.setattr(limits, "DETAIL_CHARACTERS", 0)
    html = diff.to_html()
    assert "1 unchanged group not shown (see <code>--json" in html
    assert f"{sum(g.status != 'same' for g in groups)} side-by-side views not shown" in html


def test_the_big_gpu_page_is_small(shared):
    html = hlodiff.diff(shared / "big" / "gpu_before.txt.xz", shared / "big" / "gpu_after.txt.xz").to_html()
    assert len(html.encode()) < 5_000_000
    assert "layer7" in html and "<svg" in html


def test_the_command_writes_page_and_drawings_and_nothing_else(cli, tmp_path):
    folder = tmp_path / "drawings"
    run = cli(
        EXAMPLE / "before", EXAMPLE / "after", "--html", tmp_path / "r.html", "--svg", folder, "--dot", folder
    )
    assert run.status == 1
    assert sorted(path.name for path in tmp_path.iterdir()) == ["drawings", "r.html"]
    assert {path.suffix for path in folder.iterdir()} == {".svg", ".dot"}
    assert all(line.startswith("hlodiff: note: wrote") for line in run.err.splitlines())


def test_a_page_never_replaces_an_input(cli, tmp_path):
    dump, text = tmp_path / "dump.html", FUSION.replace("OPCODE", "tanh")
    dump.write_text(text)
    assert cli(dump, dump, f"--html={dump}").status == 2
    assert dump.read_text() == text
