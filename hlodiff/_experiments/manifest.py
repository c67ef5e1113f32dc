"""The small file in which `record` and `compile` say what made a dump."""

from __future__ import annotations

import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from hlodiff._errors import HloDiffError
from hlodiff._inputs.build import BuildEntry
from hlodiff._inputs.setup import RECORD_NAME, read_record

_FORMAT = 1
_TYPES = {"jax": str, "backend": str, "device": str, "flags": list}  # of the fields that experiments read


def write(folder: Path, made_by: str, facts: dict[str, Any]) -> None:
    content = json.dumps({"format": _FORMAT, "made_by": made_by, **facts}, indent=1)
    (folder / RECORD_NAME).write_text(content + "\n", encoding="utf-8")


def of(entry: BuildEntry) -> dict[str, Any]:
    """Empty for a dump that has none."""
    facts = read_record(entry.setup.record) if entry.setup.record else {}
    return {key: facts[key] for key, kind in _TYPES.items() if isinstance(facts.get(key), kind)}


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """An empty folder for a dump: one that mixes two runs would compare as neither.

    If it is made here and stays empty, it is removed again.
    """
    made = not folder.exists()
    try:
        if not made and (not folder.is_dir() or any(folder.iterdir())):
            raise HloDiffError(
                f"{folder}: is not an empty folder, and nothing is overwritten. Name a new one."
            )
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise HloDiffError(f"{folder}: cannot be written: {error.strerror}. Name another place.") from None
    try:
        yield
    finally:
        if made:
            with suppress(OSError):
                folder.rmdir()
