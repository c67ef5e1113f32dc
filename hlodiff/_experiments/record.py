"""`record`: runs the user's command so that it leaves a complete dump."""

from __future__ import annotations

import json
import os
import re
import shutil
import signal
import subprocess
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hlodiff._errors import HloDiffError
from hlodiff._experiments import environments, flags, manifest
from hlodiff._experiments.processes import Listener
from hlodiff._experiments.releases import is_release

_STARTUP = Path(__file__).parent / "scripts" / "startup.py"
_PYTHON = re.compile(r"python[\d.]*t?(?:\.exe)?")
_CACHES = ("JAX_COMPILATION_CACHE_DIR", "XLA_PERSISTENT_CACHE_PATH")  # a hit would write no dump
_OTHER = "process_other"  # for all that do not run the hook
_PASSED_ON = ("SIGINT", "SIGQUIT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")
_FROM_KEYBOARD = ("SIGINT", "SIGQUIT")

Runner = Callable[[list[str], dict[str, str]], int]  # takes a command and its environment


@dataclass(frozen=True)
class Recording:
    status: int  # the command's; negative for a signal
    dumps: tuple[Path, ...]  # one for each process that compiled something
    modules: int
    jax: tuple[str, ...]  # the releases that those processes used


def record(
    folder: Path, command: Sequence[str], jax: str | None, listener: Listener, run: Runner
) -> Recording:
    words, environment = list(command), {k: v for k, v in os.environ.items() if k not in _CACHES}
    jax = jax and environments.checked(jax)
    with manifest.claimed(folder):
        folder = folder.absolute()
        # In the dump folder, which the other hosts of a job can reach too.
        hook = folder / ".hlodiff"
        path = [str(hook), environment.get("PYTHONPATH", "")]
        if jax and not is_release(jax):
            environment["PATH"] = os.pathsep.join([os.path.dirname(jax), environment.get("PATH", os.defpath)])
            words[0] = jax if _PYTHON.fullmatch(os.path.basename(words[0])) else words[0]
        if not shutil.which(words[0], path=environment.get("PATH")):
            raise HloDiffError(
                f"{words[0]}: no such command, or not executable. For a script: -- python FILE."
            )
        if jax and is_release(jax):
            path.insert(1, str(environments.overlay_for(jax, _python_of(words), listener)))
        if any(os.pathsep in entry for entry in path[:-1]):
            raise HloDiffError(
                f"{folder}: a path with {os.pathsep!r} cannot go on PYTHONPATH. Name another place."
            )
        users = _users_flags(listener)
        # These reach a process that does not run the hook, and every release knows them.
        dump = ["--xla_dump_hlo_as_text", "--xla_dump_large_constants", f"--xla_dump_to={folder / _OTHER}"]
        environment |= {
            "XLA_FLAGS": f"{users} {flags.variable(dump)}".strip(),
            "PYTHONPATH": os.pathsep.join(filter(None, path)),
            "JAX_ENABLE_COMPILATION_CACHE": "false",
        }
        hook.mkdir()
        (folder / _OTHER).mkdir()
        try:
            shutil.copy(_STARTUP, hook / "sitecustomize.py")
            recording = _arranged(folder, hook, run(words, environment), users)
        finally:
            shutil.rmtree(hook, ignore_errors=True)
            with suppress(OSError):
                (folder / _OTHER).rmdir()
    if jax and is_release(jax) and recording.dumps and recording.jax != (jax,):
        used = f"jax {', '.join(recording.jax)}" if recording.jax else "a jax that could not be seen"
        raise HloDiffError(
            f"{folder}: the command ran with {used}, not {jax}. It must leave PYTHONPATH alone, "
            "and not use python -I."
        )
    return recording


def _users_flags(listener: Listener) -> str:
    text = os.environ.get("XLA_FLAGS", "")
    if not text.lstrip().startswith("--") and os.path.isfile(text):  # XLA also takes the name of a file
        text = Path(text).read_text("utf-8", "replace")
    if "--xla_dump_to" in text:
        listener.note("the --xla_dump_to in your XLA_FLAGS is overridden.")
    return text


def _python_of(command: list[str]) -> str:
    """The Python that a command runs: one that it names, its script's, or the first on PATH."""
    words = command
    with suppress(OSError), open(shutil.which(command[0]) or command[0], "rb") as program:
        if (line := program.readline(1024)).startswith(b"#!"):
            words = [*command, *os.fsdecode(line[2:]).split()]
    named = [word for word in words if _PYTHON.fullmatch(os.path.basename(word))]
    found = next(filter(None, map(shutil.which, [*named, "python", "python3"])), None)
    if found is None:
        raise HloDiffError("--jax needs to know the command's Python. Activate its environment.")
    return found


def _arranged(folder: Path, hook: Path, status: int, users: str) -> Recording:
    """One process's dump goes into the folder itself. Several get names that pair between two runs."""
    found: list[tuple[int, Path, dict[str, Any]]] = []
    modules = 0
    for dump in sorted(path for path in folder.glob("process_*") if path.is_dir() and any(path.iterdir())):
        facts: dict[str, Any] = {"rank": 0, "flags": users}
        with suppress(OSError, ValueError):  # a process that was killed may have left half a note
            facts = json.loads((hook / f"{dump.name}.json").read_bytes())
        written, facts["flags"] = facts["flags"], facts["flags"].split()
        with suppress(HloDiffError):  # XLA puts up with a stray quote
            facts["flags"] = flags.split(written)
        facts["flags"] = [flag for flag in facts["flags"] if not flag.startswith("--xla_dump_")]
        found.append((facts.pop("rank"), dump, facts | {"exit_status": exit_status(status)}))
        modules += len(list(dump.glob("*.before_optimizations.txt*")))
    dumps = []
    for number, (_, dump, facts) in enumerate(sorted(found, key=lambda process: process[:2])):
        manifest.write(dump, "record", facts)
        if len(found) > 1:
            dumps.append(dump.rename(folder / f"process_{number}"))
            continue
        for path in list(dump.iterdir()):
            path.rename(folder / path.name)
        dump.rmdir()
        dumps.append(folder)
    releases = sorted({facts["jax"] for *_, facts in found if "jax" in facts})
    return Recording(status, tuple(dumps), modules, tuple(releases))


def exit_status(status: int) -> int:
    """As a shell gives it."""
    return 128 - status if status < 0 else status


def in_foreground(command: list[str], environment: dict[str, str]) -> int:
    """Runs the command on our terminal, and passes on the signals that we get."""
    try:
        process = subprocess.Popen(command, env=environment)
    except OSError as error:
        raise HloDiffError(f"{command[0]}: cannot be run: {error.strerror}.") from None

    def pass_on(number: int, _: object) -> None:
        if not (signal.Signals(number).name in _FROM_KEYBOARD and _shares_keyboard()):
            process.send_signal(number)

    numbers = [getattr(signal, name) for name in _PASSED_ON if hasattr(signal, name)]
    previous = {number: signal.signal(number, pass_on) for number in numbers}
    try:
        return process.wait()
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def _shares_keyboard() -> bool:
    """Whether the terminal sends Ctrl-C to the command too. A second one would break off its clean-up."""
    if os.name != "posix":
        return True
    with suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False
