import os
import shutil
import subprocess
import sys

import pytest

import hlodiff
from benchmarks import workloads
from tests.paths import EXAMPLE, FIXTURES

BEFORE, AFTER = EXAMPLE / "before", EXAMPLE / "after"
COMMAND = [sys.executable, "-m", "hlodiff"]


def test_ls_show_and_check(cli):
    (listed,) = cli("ls", AFTER, "--json").json["modules"]
    assert (listed["name"], listed["instructions"], listed["kernels"]) == ("jit_lbm_step", 337, 8)
    assert hlodiff.parse(cli("show", AFTER, "--module", listed["hash"][:6]).out).hash == listed["hash"]
    assert "ROOT %scatter.3" in cli("show", AFTER, "--kernel", "%fusion.13").out
    assert "<svg" in cli("show", "--svg", AFTER, "--kernel", "fusion.13").out
    assert "It has jit_lbm_step" in cli("show", AFTER, "--module", "other").err
    assert cli("check", AFTER).status == 1
    assert cli("check", FIXTURES / "rules/fusion-split/base.hlo").status == 0


def test_html_never_takes_a_dump_for_its_file(tmp_path, cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for side in (BEFORE, AFTER):
        shutil.copy(next(side.glob("*after_optimizations.txt")), f"{side.name}.hlo")
    original = (tmp_path / "before.hlo").read_text()
    assert cli("--html", "before.hlo", "after.hlo").status == 1
    assert "bitcast.864" in (tmp_path / "hlodiff.html").read_text()
    assert cli("before.hlo", "after.hlo", "--html=before.hlo").status == 2
    assert (tmp_path / "before.hlo").read_text() == original


def test_a_failed_write_leaves_the_old_file_and_no_litter(tmp_path, cli, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    page = tmp_path / "page.html"
    page.write_text("old")
    monkeypatch.setattr(os, "replace", full)
    assert "No space left" in cli(BEFORE, BEFORE, "--html", page).err
    assert [(p.name, p.read_text()) for p in tmp_path.iterdir()] == [("page.html", "old")]


def test_usage_errors_exit_with_2(cli):
    assert [cli(*words).status for words in ([], [BEFORE], [BEFORE, AFTER, "--nope"], ["--help"])] == [
        2,
        2,
        2,
        0,
    ]


def test_an_internal_fault_is_not_mistaken_for_a_difference(cli, monkeypatch):
    monkeypatch.delenv("HLODIFF_DEBUG")
    monkeypatch.setattr("hlodiff._compare.modules.explain", None)
    status, _, err = cli(BEFORE, AFTER)
    assert (status, "internal fault" in err) == (2, True)


def test_a_closed_pipe_is_no_error():
    with subprocess.Popen(
        [*COMMAND, BEFORE, AFTER], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 1)


@pytest.mark.parametrize(("no_color", "coloured"), [("", True), ("1", False)])
def test_colour_and_progress_only_on_a_terminal(no_color, coloured, cli):
    pty = pytest.importorskip("pty")
    reader, writer = pty.openpty()
    environment = {**os.environ, "NO_COLOR": no_color, "TERM": "xterm"}
    subprocess.run([*COMMAND, BEFORE, AFTER], stdout=writer, stderr=writer, env=environment)
    shown = os.read(reader, 1 << 16)
    os.close(reader), os.close(writer)
    assert b"reading " in shown
    assert (b"\x1b[1;31m" in shown) == coloured
    assert "\x1b" not in "".join(cli(BEFORE, AFTER)[1:])


@pytest.mark.parametrize(
    ("arguments", "unwanted"),
    [(["--help"], "lark hlodiff._ir"), ([str(BEFORE), str(AFTER)], "multiprocessing rich.text")],
    ids=["help", "diff"],
)
def test_start_up_imports_only_what_it_uses(arguments, unwanted):
    script = f"import sys; from hlodiff._cli.main import run; run({arguments}); print(*sys.modules)"
    loaded = (
        subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
        .stdout.splitlines()[-1]
        .split()
    )
    assert "click" in loaded
    assert not set(loaded) & {
        *unwanted.split(),
        "jax",
        "jaxlib",
        "networkx",
        "jinja2",
        "pygraphviz",
        "google.protobuf",
    }


def test_the_output_depends_on_neither_jobs_nor_the_hash_seed(tmp_path):
    padding = f"\n// {'x' * 600_000}\n"  # large enough for a worker process
    for side in "ab":
        (tmp_path / side).mkdir()
        for number, make in enumerate((workloads.identical_kernels, workloads.many_users)):
            file = tmp_path / side / f"module_000{number}.f{number}.cpu_after_optimizations.txt"
            file.write_text(make(side == "b", 20).replace("awkward", f"f{number}") + padding)
        for file in (EXAMPLE / ("before" if side == "a" else "after")).iterdir():
            shutil.copy(file, tmp_path / side)

    def report(jobs):
        command = [
            *COMMAND,
            tmp_path / "a",
            tmp_path / "b",
            "--json",
            "--jobs",
            jobs,
            "--dot",
            tmp_path / jobs,
        ]
        out = subprocess.run(command, capture_output=True, env={**os.environ, "PYTHONHASHSEED": jobs}).stdout
        return out, {file.name: file.read_text() for file in (tmp_path / jobs).iterdir()}

    serial = report("1")
    assert serial[0].count(b'"status": "changed"') == 5
    assert report("2") == serial


def test_a_misspelled_command_is_not_taken_for_a_file(cli):
    result = cli("chek", EXAMPLE / "after")
    assert (result.status, "Did you mean check?" in result.err) == (2, True)


def test_unrelated_modules_get_a_note(cli):
    other = FIXTURES / "rules/alias-lost/base.hlo"
    assert "have little in common" in cli(EXAMPLE / "after", other).err
    assert cli(EXAMPLE / "before", EXAMPLE / "after").err == ""


def test_the_page_and_json_cannot_share_standard_output(cli):
    result = cli(EXAMPLE / "before", EXAMPLE / "after", "--json", "--html=-")
    assert (result.status, result.out) == (2, "")
