"""The file of accepted findings. Its keys hold no names, so they survive renumbering."""

from __future__ import annotations

import json
import math
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

from hlodiff._compare.accepted_v1 import accepted_before
from hlodiff._compare.builds import reordered
from hlodiff._compare.result import Diff
from hlodiff._compare.verdict import hidden_by_accepted
from hlodiff._errors import HloDiffError
from hlodiff._explain.finding import Finding
from hlodiff._explain.policy import ranked
from hlodiff._inputs.files import File
from hlodiff._wording import counted, duration, quantity, size

VERSION = 2  # 1 is the same without sizes
MARGIN = 0.25  # share by which an accepted finding may grow, since estimates shift between releases
_REMEDY = "Correct it and save it as UTF-8, or delete it and write it again with --accept."
# For each of the policy's metrics: its field in the file, and how it reads.
_SIZES: dict[str, tuple[str, Callable[[float], str]]] = {
    "ns": ("estimated_ns", duration),
    "busy_ns": ("estimated_ns_without_launches", duration),
    "measured": ("measured_ns", duration),
    "host": ("host_calls", quantity),
    "memory": ("memory_bytes", size),
    "compiles": ("instructions_compiled", quantity),
    "stated": ("estimated_bytes", size),
}
AcceptedEntry = dict[str, Any]


def read_accepted(path: str | os.PathLike[str]) -> dict[str, Any]:
    try:
        content = json.loads(File.at(path).text())
    except json.JSONDecodeError as error:
        place = f"{path}:{error.lineno}:{error.colno}"
        raise HloDiffError(f"{place}: not JSON ({error.msg}). {_REMEDY}") from None
    except (RecursionError, ValueError):  # absurd nesting, or a number too long for Python
        content = None
    version = content.get("version") if isinstance(content, dict) else None
    if isinstance(version, int) and version > VERSION:
        raise HloDiffError(
            f"{path}: has format version {version}, and this hlodiff reads {VERSION}. Upgrade hlodiff."
        )
    if version not in (1, VERSION) or not isinstance(content.get("accepted"), list):
        raise HloDiffError(f'{path}: expected "version": {VERSION} and an "accepted" list. {_REMEDY}')
    for number, entry in enumerate(content["accepted"], 1):
        if not _is_entry(entry):
            raise HloDiffError(f'{path}: entry {number} needs a "key" string and a whole "count". {_REMEDY}')
        if version == VERSION and not _is_size(entry.get("accepted_size", {})):
            raise HloDiffError(
                f'{path}: the "accepted_size" of entry {number} must map names to numbers. {_REMEDY}'
            )
    return dict(content)


def _is_entry(entry: object) -> bool:
    if not isinstance(entry, dict) or not isinstance(entry.get("key"), str):
        return False
    count = entry.get("count", 1)
    return type(count) is int and count >= 0


def _is_size(value: object) -> bool:
    return isinstance(value, dict) and all(
        type(n) is int or (type(n) is float and math.isfinite(n)) for n in value.values()
    )


def _warnings(diff: Diff) -> dict[str, list[Finding]]:
    by_key = defaultdict(list)
    for finding in diff.findings:
        if (finding.state, finding.severity) == ("new", "warning"):
            by_key[finding.key].append(finding)
    return by_key


def _size(findings: Sequence[Finding]) -> Counter[str]:
    """By metric. A user's own rule has no cost but the traffic of its kernels."""
    total: Counter[str] = Counter()
    for finding in findings:
        impact, figures = finding.impact, finding.impact.figures
        amounts = {"ns": figures.ns, "busy_ns": figures.busy_ns, "host": figures.host_calls}
        amounts |= {"memory": figures.memory_bytes, "compiles": figures.compile_size}
        amounts |= {} if impact.measured_ns is None else {"measured": impact.measured_ns}
        if impact.stated:
            amounts = {"stated": finding.estimated_bytes or 0}
        for metric, amount in amounts.items():
            total[metric] += max(math.ceil(amount), 0)
    return total


def _excesses(entry: AcceptedEntry, findings: Sequence[Finding]) -> Iterator[str]:
    """How these findings, which have the entry's key, go beyond what it accepts."""
    allowed, count = entry.get("count", 1), sum(finding.count for finding in findings)
    if count > allowed:
        yield f"is accepted {counted(allowed, 'time')}, but now occurs {counted(count, 'time')}."
    sizes = _size(findings)
    warned_about = (("stated",) if f.impact.stated else f.significance.failed for f in findings)
    for metric in dict.fromkeys(chain.from_iterable(warned_about)):
        name, show = _SIZES[metric]
        accepted = entry.get("accepted_size", {}).get(name)
        if accepted is not None and sizes[metric] > (1 + MARGIN) * accepted:
            yield (
                f"is accepted up to {show(accepted)} and {MARGIN:.0%} more ({name}), but is now "
                f"{show(sizes[metric])}."
            )


def with_accepted(diff: Diff, content: Mapping[str, Any]) -> Diff:
    """Marks the accepted findings. A hint that only they made look small becomes a warning."""
    marked = _marked(diff, content)
    # Not for a file of version 1: its author never saw these hints as warnings, so it would start to fail.
    while content.get("version") != 1 and (hidden := hidden_by_accepted(marked.modules)):
        modules = [
            replace(m, findings=tuple(hidden.get(id(f), f) for f in m.findings)) for m in marked.modules
        ]
        marked = _marked(reordered(replace(diff, modules=tuple(modules))), content)
    return marked


def _marked(diff: Diff, content: Mapping[str, Any]) -> Diff:
    """A finding that now occurs more often, or is larger, than was accepted is not."""
    entries: Sequence[AcceptedEntry] = content.get("accepted", ())
    if content.get("version") == 1:  # in such a file, a field of this name is the user's own
        entries = [{name: value for name, value in e.items() if name != "accepted_size"} for e in entries]
    warnings, accepted, notes = _warnings(diff), set(), []
    unsized = [
        e for e in entries if "accepted_size" not in e and e["key"] not in warnings and e.get("count", 1)
    ]
    owners = {id(finding): module for module in diff.modules for finding in module.findings}
    for key, findings in warnings.items():
        # A merge can leave a key in the file twice. The more generous entry holds.
        excesses = [list(_excesses(entry, findings)) for entry in entries if entry["key"] == key]
        if not excesses and all(
            any(accepted_before(entry, f, owners[id(f)]) for entry in unsized) for f in findings
        ):
            excesses = [[]]
        if [] in excesses:
            accepted.add(key)
        elif excesses:
            notes.append(f"{key} {excesses[0][0]}")
    sized = {entry["key"] for entry in entries if "accepted_size" in entry}
    if without := len(accepted - sized):
        notes.append(
            f"{counted(without, 'finding')} accepted at any size, by entries of version 1. --accept records "
            "the sizes."
        )

    def marked(finding: Finding) -> Finding:
        warns = (finding.state, finding.severity) == ("new", "warning")
        return replace(finding, accepted=warns and finding.key in accepted)

    modules = [replace(m, findings=tuple(ranked(map(marked, m.findings)))) for m in diff.modules]
    return reordered(replace(diff, modules=tuple(modules), notes=(*diff.notes, *notes)))


def accepting(diff: Diff, content: Mapping[str, Any] | None) -> dict[str, Any]:
    """The file's content with the new warnings added, at their present size. What people wrote stays."""
    content = _extended(content or {}, diff)
    while (more := _extended(content, with_accepted(diff, content))) != content:
        content = more
    return content


def _extended(content: Mapping[str, Any], diff: Diff) -> dict[str, Any]:
    entries = [dict(entry) for entry in content.get("accepted", ())]
    by_key = {entry["key"]: entry for entry in entries}
    for key, findings in _warnings(diff).items():
        if key not in by_key:
            described = {"module": findings[0].module, "message": findings[0].message, "reason": ""}
            by_key[key] = {"key": key, "count": 0, **described}
            entries.append(by_key[key])
        entry = by_key[key]
        entry["count"] = max(entry.get("count", 1), sum(finding.count for finding in findings))
        sizes = dict(entry["accepted_size"]) if _is_size(entry.get("accepted_size")) else {}
        for metric, amount in _size(findings).items():
            sizes[_SIZES[metric][0]] = max(sizes.get(_SIZES[metric][0], 0), amount)
        entry["accepted_size"] = sizes
    return {**content, "version": VERSION, "accepted": entries}
