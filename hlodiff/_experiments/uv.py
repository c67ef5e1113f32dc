"""All calls of uv, which honours the user's own index and cache. They are the only use of the network."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec

from hlodiff._errors import HloDiffError
from hlodiff._experiments.processes import child
from hlodiff._wording import clipped

_INDEX_VARIABLES = {"PIP_INDEX_URL": "UV_INDEX_URL", "PIP_EXTRA_INDEX_URL": "UV_EXTRA_INDEX_URL"}
# With these, uv would make a system Python the target, or fetch a Python from outside the index.
_OVERRIDDEN = {"UV_SYSTEM_PYTHON": "false", "UV_PYTHON_DOWNLOADS": "never", "NO_COLOR": "1"}


class Unavailable(HloDiffError):
    """A release cannot be installed or started here."""


class Unsatisfiable(Unavailable):
    """The index answered, and has nothing that fits."""


def _program() -> str:
    found = import_module("uv").find_uv_bin() if find_spec("uv") else shutil.which("uv")
    if not found:
        raise HloDiffError(
            "installing a jax release needs uv. Install hlodiff's experiments extra (`pip install uv` is "
            "enough), or give the path of a Python that has jax in place of the release."
        )
    return str(found)


def uv(*arguments: str, on_line: Callable[[str], None] = lambda _: None) -> str:
    """What uv printed. `on_line` gets each line as it comes."""
    environment = {ours: os.environ[pips] for pips, ours in _INDEX_VARIABLES.items() if pips in os.environ}
    environment |= {**os.environ, **_OVERRIDDEN}
    lines = []
    command = [_program(), *arguments]
    with child(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, env=environment) as process:
        for line in process.stdout or ():
            lines.append(line)
            on_line(line.strip())
        failed = process.wait()
    output = "".join(lines)
    if not failed:
        return output
    start = re.search(r"^\s*(?:error:|\u00d7)", output, re.M)
    words = re.sub(
        r"[\u00d7\u2500-\u25ff]|error:|cause:", " ", output[start.start() if start else 0 :]
    ).split()
    cause = clipped(" ".join(words).partition(" hint:")[0], 300)
    raise (Unsatisfiable if "No solution found" in output else Unavailable)(cause)


def planned(python: str, requirements: list[str], *options: str) -> list[str]:
    """What that Python lacks for the requirements, each as `name==version`. Nothing is installed."""
    only_plan = ("--dry-run", "--break-system-packages", "--only-binary=:all:")
    plan = uv("pip", "install", *only_plan, "--python", python, *options, "--", *requirements)
    return re.findall(r"^ \+ (\S+==\S+)", plan, re.M)
