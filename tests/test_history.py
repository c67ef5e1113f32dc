"""`hlodiff history`: in which build each finding came or went."""

import re
import shutil

from tests.hlo import text
from tests.hunting import AFTER, BAD, BEFORE, GOOD, HARMLESS
from tests.paths import FIXTURES


def test_history_shows_when_a_warning_came_and_went(tmp_path, cli):
    page = tmp_path / "history.html"
    report = cli("history", GOOD, GOOD, BAD, BAD, HARMLESS, BAD, "--json", "--html", page).json
    assert [build["same_as"] for build in report["builds"]] == [None, 0, None, 2, None, 2]
    assert [(f["appeared"], f["resolved"]) for f in report["findings"] if f["severity"] == "warning"] == [
        (2, 4),
        (5, None),
    ]
    assert page.read_text().count('class="appears"') == 2
    assert "appears in build 1, gone in build 2" in " ".join(
        cli("history", BEFORE, AFTER, BEFORE).out.split()
    )


def test_history_follows_findings_across_a_partial_build_and_between_equal_hashes(tmp_path, cli):
    cut = tmp_path / "cut.hlo"
    cut.write_text(BAD.read_text()[:-200])

    def episodes(*builds):
        result = cli("history", *builds, "--json")
        return result.status, [
            (f["appeared"], f["resolved"]) for f in result.json["findings"] if f["severity"] == "warning"
        ]

    assert episodes(GOOD, cut, BAD, cut, BAD) == (2, [(2, None)])
    low, high = (FIXTURES / "rules/peak-memory-grew" / variant for variant in ("base", "fires"))
    assert episodes(low, high, low) == (0, [(1, 2)])


def test_history_shows_a_warning_that_only_its_cure_reveals(cli):
    good, bad = (FIXTURES / "rules/fusion-split" / f"{variant}.hlo" for variant in ("base", "fires"))
    out = cli("history", bad, bad, good).out
    assert re.search("fusion-split  jit_step.*: already in build 0, gone in build 2", out)
    assert "In the build before" not in out


def test_a_long_history_with_a_failed_build_keeps_its_turning_points_in_view(tmp_path, cli):
    status, out, err = cli("history", *[GOOD] * 40, tmp_path, *[BAD] * 40, GOOD)
    assert (status, err.count("the folder is empty")) == (2, 1)
    assert [line.split()[0] for line in out.splitlines()[1:5]] == ["0-39", "40", "41-80", "81"]
    assert "appears in one of builds 40 to 41, gone in build 81" in out
    assert cli("history", tmp_path, tmp_path)[:2] == (2, "")


def test_history_keeps_a_finding_while_its_module_is_absent(tmp_path, cli):
    helper = text("x = f32[4] parameter(0)\ny = f32[4] sine(x)")
    builds = [tmp_path / str(number) for number in range(4)]
    for build, file in zip(builds, (GOOD, BAD, None, BAD)):
        build.mkdir()
        (build / "helper.hlo").write_text(helper)
        if file:
            shutil.copy(file, build / "step.hlo")
    result = cli("history", *builds, "--json")
    warnings = [f for f in result.json["findings"] if f["severity"] == "warning"]
    assert [(f["appeared"], f["resolved"]) for f in warnings] == [(1, None)]
    assert "lacks jit_step" in result.err


def warnings_through(cli, tmp_path, *builds):
    """(module, appeared, resolved) for builds that are each a list of HLO texts."""
    folders = [tmp_path / str(number) for number in range(len(builds))]
    for folder, modules in zip(folders, builds):
        folder.mkdir()
        for number, module in enumerate(modules):
            (folder / f"{number}.hlo").write_text(module)
    findings = cli("history", *folders, "--json").json["findings"]
    return [(f["module"], f["appeared"], f["resolved"]) for f in findings if f["severity"] == "warning"]


def test_history_follows_a_finding_when_its_module_is_renamed(tmp_path, cli):
    good, bad = GOOD.read_text(), BAD.read_text()
    renamed = [[module.replace("jit_step", "jit_train")] for module in (bad, bad, good)]
    assert warnings_through(cli, tmp_path, [good], [bad], *renamed) == [("jit_step", 1, 4)]


def test_history_keeps_modules_of_one_name_apart(tmp_path, cli):
    def build(first, second):
        other = second.read_text().replace("f32[", "s32[")
        return [first.read_text(), other]

    builds = build(GOOD, GOOD), build(BAD, GOOD), build(BAD, BAD), build(GOOD, BAD)
    assert warnings_through(cli, tmp_path, *builds) == [("jit_step", 1, 3), ("jit_step", 2, None)]


def test_history_sees_a_cure_that_came_while_the_module_was_absent(tmp_path, cli):
    helper = text("x = f32[4] parameter(0)\ny = f32[4] sine(x)")
    good, bad = [helper, GOOD.read_text()], [helper, BAD.read_text()]
    assert warnings_through(cli, tmp_path, good, bad, [helper], [helper], good)[0] == ("jit_step", 1, 4)


def test_history_sees_a_regression_in_a_module_that_the_first_build_repeats(tmp_path, cli, shared):
    """The good module has a small copy on the line where the bad one gets a large copy."""
    good, bad = ((shared / f"causes/02-copy-in-loop/{side}.hlo").read_text() for side in ("before", "after"))
    found = warnings_through(cli, tmp_path, [good, good], [bad, bad])
    assert [appeared for _, appeared, _ in found] == [1, 0]
