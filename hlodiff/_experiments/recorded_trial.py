"""Records the user's program as one trial of an experiment."""

from __future__ import annotations

import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from hlodiff._experiments.compiler import CompileError, Lab
from hlodiff._experiments.processes import child, ending
from hlodiff._experiments.record import record
from hlodiff._inputs.build import Build, BuildEntry
from hlodiff._wording import clipped


def recorded(lab: Lab, jax: str, program: Sequence[str]) -> Path:
    """The dump of the program's first process."""
    place = Path(tempfile.mkdtemp(dir=lab.scratch))

    def unattended(command: list[str], environment: dict[str, str]) -> int:
        lab.progress(f"running the command with jax {jax}")
        with (
            (place / "log").open("w") as log,
            child(command, env=environment, stdout=log, stderr=log) as process,
        ):
            try:
                return process.wait(lab.time_limit)
            except subprocess.TimeoutExpired:
                raise CompileError(f"the command took more than {lab.time_limit} s (--timeout)") from None

    recording = record(place / "dump", program, jax, lab.listener, unattended)
    if recording.status:
        last_line = ["no output", *(place / "log").read_text("utf-8", "replace").strip().splitlines()][-1]
        raise CompileError(f"the command {ending(recording.status)} ({clipped(last_line, 200)})")
    if not recording.dumps:
        raise CompileError("the command compiled nothing")
    return recording.dumps[0]


def counterpart(build: Build, wanted: BuildEntry) -> BuildEntry:
    """The module of that name; of several, the one whose arguments are most alike."""
    found = [e for e in build.entries if e.name == wanted.module.name and e.stage == "optimized"]
    if not found:
        raise CompileError(f"the command did not compile {wanted.module.name}")
    shapes = [p.shape.logical for p in wanted.module.entry.parameters]
    return max(
        found, key=lambda e: sum(p.shape.logical == s for p, s in zip(e.module.entry.parameters, shapes))
    )
