"""Gives the spans of whole runs to programs. The host knows a run only by the name of its function."""

from __future__ import annotations

import re
from collections.abc import Sequence

from hlodiff._timing.events import Profile, Span
from hlodiff._timing.joining.assign import TracedProgram


def spans_by_program(
    profile: Profile, candidates: Sequence[TracedProgram]
) -> tuple[dict[TracedProgram, Sequence[Span]], list[str]]:
    """Also returns what the user should know."""
    by_function: dict[str, list[TracedProgram]] = {}
    for traced in candidates:
        by_function.setdefault(function_key(traced.program.module.name), []).append(traced)
    spans: dict[str, list[Span]] = {}
    for function, runs in profile.spans.items():
        spans.setdefault(function_key(function), []).extend(runs)
    found: dict[TracedProgram, Sequence[Span]] = {}
    notes = []
    for key, runs in spans.items():
        fitting = by_function.get(key, [])
        if profile.totals:  # the per-op events tell which of them ran
            fitting = [traced for traced in fitting if traced.origins]
        if len(fitting) == 1:
            found[fitting[0]] = runs
        elif fitting and not profile.totals:
            notes.append(
                f"{profile.source} does not tell which of {len(fitting)} modules called "
                f"{fitting[0].program.module.name} ran, so they are not measured."
            )
    return found, notes


def function_key(name: str) -> str:
    """Equal for a module and its function: `jit__lambda_` and `<lambda>`, or `jit_step` and `jit(step)`."""
    return re.sub(r"[\W_]", "", re.sub(r"^(p?jit[_(])+", "", name))
