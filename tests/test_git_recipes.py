"""The manual's recipes for `git bisect` and `git difftool`."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from tests.hunting import BAD, GOOD, HARMLESS
from tests.paths import ROOT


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


def test_the_bisect_recipe_stops_without_a_baseline(git):
    run, commit = git
    for message in "1234":
        commit(message, BAD.read_text())
    run("bisect", "start", "HEAD", "HEAD~3")
    log = run("bisect", "log")
    run("bisect", "run", "sh", ROOT / "examples/bisect.sh", "absent", "true")
    assert run("bisect", "log") == log


def test_the_difftool_recipe(git):
    run, commit = git
    commit("1", GOOD.read_text())
    commit("2", BAD.read_text())
    tool = re.search(r"difftool\.hlodiff\.cmd '(.*)'", (ROOT / "docs/hunting.md").read_text())[1]
    run("config", "difftool.hlodiff.cmd", tool)
    assert "in-place-update-lost" in run("difftool", "-y", "-t", "hlodiff", "HEAD~1", "--", "*.hlo")
