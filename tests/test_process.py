"""The command as a process: its streams, signals and memory."""

import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from hlodiff._cli.files import write_file
from hlodiff._cli.options import with_optional_files
from tests.hlo import text
from tests.paths import ROOT

pytestmark = pytest.mark.skipif(sys.platform != "linux" or not shutil.which("bash"), reason="needs Linux")


@pytest.mark.parametrize(
    ("command", "status", "message"),
    [
        ("h ls a.hlo 2>&1 | true; exit ${PIPESTATUS[0]}", 0, ""),
        ("h --help | true; exit ${PIPESTATUS[0]}", 0, ""),
        ("h ls absent.hlo 2>/dev/full", 2, ""),
        ("h --no-such-option 2>&-", 2, ""),
        ("h ls a.hlo >/dev/full", 2, "standard output cannot be written: No space left"),
        ("h --version >&-", 2, "standard output cannot be written: it is closed"),
        ("h ls - <&-", 2, "standard input is closed"),
    ],
)
def test_a_broken_stream_never_looks_like_a_difference(command, status, message, tmp_path):
    (tmp_path / "a.hlo").write_text(text("x = f32[4] parameter(0)"))
    script = f'h() {{ "$0" -m hlodiff "$@"; }}; {command}'
    options = {"cwd": tmp_path, "env": {**os.environ, "PYTHONPATH": str(ROOT)}, "text": True}
    done = subprocess.run(["bash", "-c", script, sys.executable], capture_output=True, **options)
    assert (done.returncode, message in done.stderr, done.stderr.count("\n")) == (status, True, bool(message))


def test_an_interrupt_while_starting_gives_no_traceback():
    script = (
        "import os, sys\n"
        "sys.addaudithook(lambda event, args: event == 'import' and args[0] == 'click' and os.kill(os.getpid(), 2))\n"
        "import signal; signal.signal(2, signal.default_int_handler)\n"
        "from hlodiff._cli.main import main; main()"
    )
    done = subprocess.run([sys.executable, "-c", script, "--help"], cwd=ROOT, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (130, "")


def alive_in_group(group):
    found = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        try:
            state, _, own = stat.read_text().rpartition(")")[2].split()[:3]
        except (OSError, ValueError):
            continue
        found += [stat] if int(own) == group and state != "Z" else []
    return found


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.parametrize("number", [signal.SIGTERM, getattr(signal, "SIGKILL", None)])
def test_no_worker_outlives_the_command(number, tmp_path):
    lines = "\n".join(["v0 = f32[] parameter(0)", *(f"v{n + 1} = f32[] sine(v{n})" for n in range(30_000))])
    for side, last in (("a", "sine"), ("b", "tanh")):
        (tmp_path / side).mkdir()
        for name in "fg":
            file = tmp_path / side / f"module_000{ord(name) % 2}.{name}.cpu_after_optimizations.txt"
            file.write_text(text(f"{lines}\n{name} = f32[] {last}(v30000)"))
    command = [sys.executable, "-m", "hlodiff", tmp_path / "a", tmp_path / "b", "--jobs", "2"]
    with subprocess.Popen(command, cwd=ROOT, start_new_session=True, stdout=subprocess.DEVNULL) as process:
        try:
            wait_until(lambda: len(alive_in_group(process.pid)) >= 4)  # with two workers and their tracker
            process.send_signal(number)
            assert process.wait() in (-number, 128 + number)
            wait_until(lambda: not alive_in_group(process.pid))
        finally:
            if alive_in_group(process.pid):
                os.killpg(process.pid, signal.SIGKILL)


def test_lack_of_memory_is_called_that(cli, monkeypatch, tmp_path):
    def exhausted(*_):
        raise MemoryError

    (tmp_path / "a.hlo").write_text(text("x = f32[4] parameter(0)"))
    monkeypatch.setattr("hlodiff._inputs.files.UnpackedBytes.count_bytes", exhausted)
    status, _, err = cli("ls", tmp_path / "a.hlo")
    assert (status, err.startswith("hlodiff: error: not enough memory")) == (2, True)


def test_a_file_that_is_written_again_keeps_its_mode(tmp_path):
    (tmp_path / "a").write_text("old")
    (tmp_path / "a").chmod(0o600)
    write_file(tmp_path / "a", "new", [])
    assert ((tmp_path / "a").read_text(), (tmp_path / "a").stat().st_mode & 0o777) == ("new", 0o600)


def test_the_words_of_the_users_own_command_are_left_alone():
    words = ["record", "d", "--", "python", "x.py", "--html", "x.html"]
    assert with_optional_files(words) == words
