"""The file of accepted findings. Its keys hold no names, so they survive renumbering."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from hlodiff._compare.builds import assemble
from hlodiff._compare.result import Diff
from hlodiff._errors import HloDiffError
from hlodiff._inputs.files import File
from hlodiff._rules.finding import Finding
from hlodiff._rules.ranking import ranked

VERSION = 1
_REMEDY = "Correct it, or delete it and write it again with --accept."


def read_accepted(path: str | os.PathLike[str]) -> dict[str, Any]:
    try:
        content = json.loads(File.at(path).text())
    except json.JSONDecodeError as error:
        raise HloDiffError(
            f"{path}:{error.lineno}:{error.colno}: not JSON ({error.msg}). {_REMEDY}"
        ) from None
    except RecursionError:
        content = None
    version = content.get("version") if isinstance(content, dict) else None
    if isinstance(version, int) and version > VERSION:
        raise HloDiffError(
            f"{path}: has format version {version}, and this hlodiff reads {VERSION}. Upgrade hlodiff."
        )
    if version != VERSION or not isinstance(content.get("accepted"), list):
        raise HloDiffError(f'{path}: expected "version": {VERSION} and an "accepted" list. {_REMEDY}')
    for number, entry in enumerate(content["accepted"], 1):
        if not (
            isinstance(entry, dict)
            and isinstance(entry.get("key"), str)
            and isinstance(entry.get("count", 1), int)
        ):
            raise HloDiffError(f'{path}: entry {number} needs a "key" string and a whole "count". {_REMEDY}')
    return dict(content)


def _counts(diff: Diff) -> dict[str, int]:
    counts: dict[str, int] = {}
    for finding in diff.findings:
        if _can_fail(finding):
            counts[finding.key] = counts.get(finding.key, 0) + finding.count
    return counts


def _can_fail(finding: Finding) -> bool:
    return finding.state == "new" and finding.severity == "warning"


def with_accepted(diff: Diff, content: Mapping[str, Any]) -> Diff:
    """Marks the accepted findings. One that now occurs more often than was accepted is not."""
    allowed = {entry["key"]: entry.get("count", 1) for entry in content["accepted"]}
    keys = {key for key, count in _counts(diff).items() if count <= allowed.get(key, 0)}
    modules = [
        replace(
            m, findings=tuple(ranked(replace(f, accepted=f.key in keys and _can_fail(f)) for f in m.findings))
        )
        for m in diff.modules
    ]
    return assemble(
        diff.before, diff.after, diff.identical, modules, diff.notes, diff.errors, diff.attributed
    )


def accepting(diff: Diff, content: Mapping[str, Any] | None) -> dict[str, Any]:
    """The file's content with this diff's new warnings added. Whatever people wrote in it stays."""
    entries = {entry["key"]: dict(entry) for entry in (content or {}).get("accepted", ())}
    counts = _counts(diff)
    for finding in filter(_can_fail, diff.findings):
        described = {
            "key": finding.key,
            "count": 0,
            "module": finding.module,
            "message": finding.message,
            "reason": "",
        }
        entry = entries.setdefault(finding.key, described)
        entry["count"] = max(entry.get("count", 1), counts[finding.key])
    return {**(content or {}), "version": VERSION, "accepted": list(entries.values())}
