"""Passes, history, suites, the gate, and the recipes for git."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest

import hlodiff
from benchmarks.accuracy import only
from tests.paths import EXAMPLE, FIXTURES, ROOT
from tests.rewrite import scrambled

BEFORE, AFTER = EXAMPLE / "before", EXAMPLE / "after"
GOOD, BAD, HARMLESS = (
    FIXTURES / "rules/in-place-update-lost" / f"{v}.hlo" for v in ("base", "fires", "near")
)


def pipeline(folder, *steps):
    folder.mkdir()
    for number, (name, file) in enumerate(steps):
        content = file if isinstance(file, str) else file.read_text()
        (folder / f"module_0001.jit_step.{number:04}.main.after_{name}.before_next.txt").write_text(content)
    return folder


def test_passes_line_up_by_name_and_blame_the_pass_of_each_warning(tmp_path, cli):
    old = pipeline(tmp_path / "a", ("start", GOOD), ("cse", GOOD), ("dce", GOOD), ("end", GOOD))
    new = pipeline(
        tmp_path / "b",
        ("start", GOOD),
        ("algsimp", HARMLESS),
        ("cse", HARMLESS),
        ("fusion", BAD),
        ("end", BAD),
    )
    (module,) = cli("passes", old, new, "--json").json["modules"]
    assert (module["first_divergence"]["pass"], module["first_divergence"]["changed"]) == ("algsimp", "after")
    assert [(w["rule"], w["pass"]) for w in module["warnings"]] == [("in-place-update-lost", "fusion")]
    assert "first differ after algsimp" in cli("passes", old, new).out
    assert cli("passes", old, old, "--json").json["modules"][0]["first_divergence"] is None


def test_passes_reads_no_file_that_it_does_not_need(tmp_path, cli):
    old = pipeline(tmp_path / "a", ("cse", GOOD), ("dce", "garbage"), ("end", GOOD))
    new = pipeline(tmp_path / "b", ("cse", HARMLESS), ("dce", "rubbish"), ("end", HARMLESS))
    assert cli("passes", old, new)[::2] == (0, "")
    assert "xla_dump_hlo_pass_re" in cli("passes", BEFORE, AFTER).err


def test_history_shows_when_a_warning_came_and_went(tmp_path, cli):
    page = tmp_path / "history.html"
    report = cli("history", GOOD, GOOD, BAD, BAD, HARMLESS, BAD, "--json", "--html", page).json
    assert [build["same_as"] for build in report["builds"]] == [None, 0, None, 2, None, 2]
    assert [(f["appeared"], f["resolved"]) for f in report["findings"] if f["severity"] == "warning"] == [
        (2, 4),
        (5, None),
    ]
    assert page.read_text().count(">appears<") == 2
    assert "appears in build 1, gone in build 2" in cli("history", BEFORE, AFTER, BEFORE).out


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


def test_a_suite_compares_model_by_model_worst_first(tmp_path, cli):
    for model, sides in {
        "calm": (GOOD, GOOD),
        "sore": (GOOD, BAD),
        "also": (GOOD, BAD),
        "fresh": (None, GOOD),
    }.items():
        for side, file in zip("ab", sides):
            if file:
                (tmp_path / side / model).mkdir(parents=True)
                shutil.copy(
                    file, tmp_path / side / model / "module_0000.jit_step.gpu_after_optimizations.txt"
                )
    report = cli(tmp_path / "a", tmp_path / "b", "--json").json
    assert [(m["model"], m["status"]) for m in report["modules"]] == [
        ("also", "changed"),
        ("sore", "changed"),
        ("fresh", "added"),
        ("calm", "same"),
    ]
    assert "2 models" in cli(tmp_path / "a", tmp_path / "b").out


def test_exit_status_and_rule_selection(cli):
    gate = (GOOD, BAD, "--fail-on", "warning")
    assert [cli(GOOD, HARMLESS, "--fail-on", when).status for when in ("change", "warning", "never")] == [
        1,
        0,
        0,
    ]
    assert cli(*gate).status == 1
    assert cli(*gate, "--ignore", "in-place-update-lost").status == 0
    assert cli(*gate, "--select", "alias-lost,copy-inserted").status == 0
    assert "there is no rule called typo" in cli(*gate, "--ignore", "typo").err


def test_an_accepted_finding_stays_accepted_after_every_name_changes(tmp_path, cli):
    file = tmp_path / "accepted.json"
    gate = ("--fail-on", "warning", "--accepted", file)
    assert cli(BEFORE, AFTER, *gate).status == 2  # a missing file is not an empty one
    assert cli(BEFORE, AFTER, *gate, "--accept").status == 0
    renamed = [tmp_path / "a.hlo", tmp_path / "b.hlo"]
    for path, side in zip(renamed, (BEFORE, AFTER)):
        path.write_text(scrambled(only(side), seed=3)[0])
    assert cli(*renamed, "--fail-on", "warning").status == 1
    assert cli(*renamed, *gate).status == 0
    assert cli(GOOD, BAD, *gate).status == 1
    file.write_text(file.read_text().replace('"reason": ""', '"reason": "known"'))
    cli(GOOD, BAD, *gate, "--accept")
    assert [entry["reason"] for entry in json.loads(file.read_text())["accepted"]] == ["known", ""]


@pytest.mark.parametrize("content", ["{", "[]", '{"version": 2}', '{"version": 1, "accepted": [3]}'])
def test_a_bad_accepted_file_is_refused_and_left_alone(content, tmp_path, cli):
    file = tmp_path / "accepted.json"
    file.write_text(content)
    assert cli(GOOD, BAD, "--accepted", file, "--accept").status == 2
    assert file.read_text() == content


def test_the_assertion_prints_the_findings():
    hlodiff.assert_no_new_warnings(GOOD, HARMLESS)
    with pytest.raises(AssertionError, match=r"(?s)in-place-update-lost.*rewrites all of"):
        hlodiff.assert_no_new_warnings(GOOD, BAD)
    with pytest.raises(AssertionError, match="proves nothing"):
        hlodiff.assert_no_new_warnings(GOOD, hlodiff.parse(GOOD.read_text()[:-60]))


@pytest.fixture
def git(tmp_path):
    if not shutil.which("git"):
        pytest.skip("needs git")
    repository = tmp_path / "repository"
    repository.mkdir()
    path = f"{os.path.dirname(sys.executable)}{os.pathsep}{os.environ['PATH']}"
    environment = {**os.environ, "PATH": path, "GIT_CONFIG_GLOBAL": os.devnull}

    def run(*arguments):
        command = ["git", "-c", "user.name=t", "-c", "user.email=t@example.com", *map(str, arguments)]
        return subprocess.run(command, cwd=repository, env=environment, capture_output=True, text=True).stdout

    def commit(message, content):
        (repository / "model.hlo").write_text(content)
        run("add", ".")
        run("commit", "--allow-empty", "-m", message)

    run("init")
    return run, commit


def test_the_bisect_recipe_skips_broken_commits_and_finds_the_guilty_one(git):
    run, commit = git
    good, bad = GOOD.read_text(), BAD.read_text()
    for message, content in [
        ("1", good),
        ("2", good),
        ("3", "crash"),
        ("4", "not HLO"),
        ("5", "crash"),
        ("6", HARMLESS.read_text()),
        ("guilty", bad),
        ("8", bad),
    ]:
        commit(message, content)
    # Stands in for the user's program: it writes a dump where XLA_FLAGS says, or fails.
    program = '! grep -q crash model.hlo && cp model.hlo "${XLA_FLAGS##*=}/module_0000.f.gpu_after_optimizations.txt"'
    run("bisect", "start", "HEAD", "HEAD~7")
    run("bisect", "run", "sh", ROOT / "examples/bisect.sh", GOOD, "sh", "-c", program)
    assert run("log", "-1", "--format=%s", "refs/bisect/bad").strip() == "guilty"
    assert "git bisect skip" in run("bisect", "log")


def test_the_difftool_recipe(git):
    run, commit = git
    commit("1", GOOD.read_text())
    commit("2", BAD.read_text())
    tool = re.search(r"difftool\.hlodiff\.cmd '(.*)'", (ROOT / "docs/hunting.md").read_text())[1]
    run("config", "difftool.hlodiff.cmd", tool)
    assert "in-place-update-lost" in run("difftool", "-y", "-t", "hlodiff", "HEAD~1", "--", "*.hlo")


def test_extract_keeps_the_kernel_and_warns(cli, tmp_path):
    alone = cli("extract", AFTER, "--kernel", "fusion.13")
    assert "may not show the slowdown" in alone.err

    def kernels(text):
        return [i.name for i in hlodiff.parse(text).entry.instructions if i.opcode == "fusion"]

    assert kernels(alone.out) == ["fusion.13"]
    assert kernels(cli("extract", AFTER, "--kernel", "fusion.13", "--producers", "--consumers").out) == [
        "fusion.16",
        "fusion.13",
        "fusion.1",
        "fusion",
    ]
    (tmp_path / "k.hlo").write_text(alone.out)
    assert "bitcast.864" in cli("check", tmp_path / "k.hlo").out
    assert "It lies in fusion.13" in cli("extract", AFTER, "--kernel", "scatter.3").err
