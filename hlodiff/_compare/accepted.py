"""The file of accepted findings. Its keys hold no names, so they survive renumbering."""

from __future__ import annotations

import json
import os
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from hlodiff._compare.builds import assemble
from hlodiff._compare.result import Diff
from hlodiff._errors import HloDiffError
from hlodiff._explain.finding import Finding
from hlodiff._explain.ranking import ranked
from hlodiff._inputs.files import File
from hlodiff._wording import counted

VERSION = 1
_REMEDY = "Correct it, or delete it and write it again with --accept."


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
    if version != VERSION or not isinstance(content.get("accepted"), list):
        raise HloDiffError(f'{path}: expected "version": {VERSION} and an "accepted" list. {_REMEDY}')
    for number, entry in enumerate(content["accepted"], 1):
        if not _is_entry(entry):
            raise HloDiffError(f'{path}: entry {number} needs a "key" string and a whole "count". {_REMEDY}')
    return dict(content)


def _is_entry(entry: object) -> bool:
    if not isinstance(entry, dict) or not isinstance(entry.get("key"), str):
        return False
    count = entry.get("count", 1)
    return type(count) is int and count >= 0


def _allowed(content: Mapping[str, Any]) -> Counter[str]:
    """A merge can leave a key in the file twice. Its largest count holds."""
    allowed: Counter[str] = Counter()
    for entry in content.get("accepted", ()):
        allowed[entry["key"]] = max(allowed[entry["key"]], entry.get("count", 1))
    return allowed


def _counts(diff: Diff) -> Counter[str]:
    counts: Counter[str] = Counter()
    for finding in filter(_can_fail, diff.findings):
        counts[finding.key] += finding.count
    return counts


def _can_fail(finding: Finding) -> bool:
    return finding.state == "new" and finding.severity == "warning"


def with_accepted(diff: Diff, content: Mapping[str, Any]) -> Diff:
    """Marks the accepted findings. One that now occurs more often than was accepted is not."""
    allowed, counts = _allowed(content), _counts(diff)

    def marked(finding: Finding) -> Finding:
        return replace(finding, accepted=_can_fail(finding) and counts[finding.key] <= allowed[finding.key])

    modules = [replace(m, findings=tuple(ranked(map(marked, m.findings)))) for m in diff.modules]
    outgrown = [
        f"{key} is accepted {counted(allowed[key], 'time')}, but now occurs {counted(count, 'time')}."
        for key, count in counts.items()
        if 0 < allowed[key] < count
    ]
    notes = [*diff.notes, *outgrown]
    return assemble(diff.before, diff.after, diff.identical, modules, notes, diff.errors, diff.attributed)


def accepting(diff: Diff, content: Mapping[str, Any] | None) -> dict[str, Any]:
    """The file's content with this diff's new warnings added. Whatever people wrote in it stays."""
    content = content or {}
    entries = [dict(entry) for entry in content.get("accepted", ())]
    by_key = {entry["key"]: entry for entry in entries}
    counts = _counts(diff)
    for finding in filter(_can_fail, diff.findings):
        key = finding.key
        if key not in by_key:
            described = {"module": finding.module, "message": finding.message, "reason": ""}
            by_key[key] = {"key": key, "count": 0, **described}
            entries.append(by_key[key])
        by_key[key]["count"] = max(by_key[key].get("count", 1), counts[key])
    return {**content, "version": VERSION, "accepted": entries}
