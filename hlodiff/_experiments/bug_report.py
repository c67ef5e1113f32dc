"""A reduced module as a bug report that needs nothing but itself."""

from __future__ import annotations

import re
import shlex

from hlodiff._experiments.reduce import Reduction, ReductionSide
from hlodiff._version import __version__
from hlodiff._wording import duration, one_line, size

_END = "END_OF_FILE"
_MODULE = "reduced.hlo"


def bug_report(reduction: Reduction) -> str:
    """Markdown, whose one shell block makes its own files."""
    good, bad, finding = reduction.good, reduction.bad, reduction.finding
    change = f"jax {good.jax} -> {bad.jax}" if good.jax != bad.jax else f"jax {bad.jax}, by a flag"
    costs = []
    if finding.estimated_ns:
        costs.append(f"time {duration(finding.estimated_ns, signed=True)} a run (estimated, not measured)")
    if finding.memory_bytes:
        costs.append(f"peak memory {size(finding.memory_bytes, signed=True)}")
    script = [_file(_MODULE, reduction.text)]
    for name, side in (("good", good), ("bad", bad)):
        if not side.target.name:
            script.append(_file(f"{name}.pbtxt", side.target.description))
    script += [_compile("good", good), _compile("bad", bad), "hlodiff good bad --fail-on warning"]
    absent = "" if bad.target.backend == "cpu" else f" No {bad.target.backend.upper()} is needed."
    if bad.target.backend == "gpu":
        absent += " The module was compiled with autotuning off, and not run."
    parts = [
        f"# {finding.rule} on {bad.target.backend.upper()}: {change}",
        "One module compiles to a worse program on the bad side:",
        _fenced(
            "text", "\n".join([finding.message, *finding.effects, *(f"Cost: {cost}." for cost in costs)])
        ),
        _fenced("text", "\n".join([_versions("good", good), _versions("bad", bad)])),
        "## To reproduce",
        f"Run this in an empty folder, with hlodiff {__version__} and its `experiments` extra installed."
        f"{absent} The last command reports `{finding.rule}` as a new warning and exits with 1. The folders "
        f"`good` and `bad` then hold XLA's own dumps. `{_MODULE}` is plain HLO of "
        f"{reduction.instructions_after} instructions, which XLA's tools read too.",
        _fenced("sh", "\n".join(script)),
    ]
    return "\n\n".join(parts) + "\n"


def kept_from_the_user(text: str) -> list[str]:
    """What in a reduced module may still tell about its owner, beyond shapes and operations."""
    kinds = {
        "frontend attributes": r"frontend_attributes=\{(?!xla\.sdy)",
        "custom calls, whose settings can hold names and paths": r"custom-call\(.*backend_config=",
    }
    return [kind for kind, pattern in kinds.items() if re.search(pattern, text)]


def _versions(name: str, side: ReductionSide) -> str:
    flags = " ".join(side.flags) or "no flags"
    return one_line(f"{name + ':':5} jax {side.jax}, jaxlib {side.jaxlib}, {side.target.title}, {flags}")


def _compile(name: str, side: ReductionSide) -> str:
    words = [
        "hlodiff",
        "compile",
        _MODULE,
        "--jax",
        side.jax,
        "--device",
        side.target.name or f"{name}.pbtxt",
    ]
    return shlex.join([*words, *(f"--flag={flag}" for flag in side.flags), "-o", name])


def _file(name: str, content: str) -> str:
    end = _END
    while end in content:
        end += "_"
    return f"cat > {name} <<'{end}'\n{content.rstrip()}\n{end}"


def _fenced(language: str, text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"
