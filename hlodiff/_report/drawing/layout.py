"""Lays out DOT with Graphviz, in a child process: only that can be stopped, silenced or allowed to crash."""

from __future__ import annotations

import json
import shutil
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass

from hlodiff._limits import LAYOUT_SECONDS
from hlodiff._report.drawing import layout_child

# The child gets this process's import path, less the working folder, which may hold anything.
_START = (
    "import sys; sys.path[:] = sys.argv[2:]; import runpy; runpy.run_path(sys.argv[1], run_name='__main__')"
)
_LONGEST_WAIT = 1e6  # seconds; much more overflows the system's wait, which counts milliseconds


@dataclass(frozen=True, slots=True)
class DrawingFailure:
    reason: str


_FAILED = DrawingFailure("Graphviz could not lay it out. --dot writes its input.")
_MISSING = DrawingFailure("Graphviz is missing. Install pygraphviz 2, or put `dot` on PATH.")


def lay_out(sources: Sequence[str]) -> list[str | DrawingFailure]:
    """SVG for each source, in order, until the time limit that they share runs out."""
    deadline = time.monotonic() + LAYOUT_SECONDS.value
    done: list[str | DrawingFailure] = []
    has_pygraphviz = (
        True  # pygraphviz has no wheel for some platforms; there, the `dot` program does the work
    )
    while len(done) < len(sources) and (left := deadline - time.monotonic()) > 0:
        if not has_pygraphviz:
            done += _with_program(sources[len(done)], left)
            continue
        command = [sys.executable, "-c", _START, layout_child.__file__, *filter(None, sys.path)]
        status, output = _run(command, json.dumps(sources[len(done) :]), left)
        done += [json.loads(line) or _FAILED for line in output.split(b"\n")[:-1]]
        if status == layout_child.NO_GRAPHVIZ:
            has_pygraphviz = False
        elif status is not None and len(done) < len(sources):
            done.append(_FAILED)  # this one crashed it; a new child takes the others
    late = DrawingFailure(
        f"Layout gave up after {LAYOUT_SECONDS.value} s. To wait longer, raise {LAYOUT_SECONDS.variable}."
    )
    return done + [late] * (len(sources) - len(done))


def _with_program(source: str, seconds: float) -> list[str | DrawingFailure]:
    program = shutil.which("dot")
    if program is None:
        return [_MISSING]
    status, output = _run([program, "-Tsvg"], source, seconds)
    if status is None:
        return []
    return [output.decode("utf-8", "replace") if status == 0 else _FAILED]


def _run(command: list[str], text: str, seconds: float) -> tuple[int | None, bytes]:
    """The exit status, or None if time ran out, and what was written until then."""
    try:
        ended = subprocess.run(
            command, input=text.encode(), capture_output=True, timeout=min(seconds, _LONGEST_WAIT)
        )
    except subprocess.TimeoutExpired as late:
        return None, late.stdout or b""
    except OSError:
        return layout_child.NO_GRAPHVIZ, b""
    return ended.returncode, ended.stdout
