"""Whose change is it: the program's, a setting's or the compiler's?"""

from __future__ import annotations

from collections.abc import Iterator

from hlodiff._compare.result import Origin
from hlodiff._edits.compare import edits_between
from hlodiff._edits.model import Edits
from hlodiff._errors import HloDiffError
from hlodiff._inputs.build import Entry
from hlodiff._inputs.files import File
from hlodiff._inputs.setup import Setup, read_device, read_options


def changed_options(before: Entry, after: Entry, notes: list[str]) -> tuple[str, ...]:
    """The target and the options that differ, each as `name: before -> after`."""
    try:
        return tuple(_setup_changes(before.setup, after.setup))
    except HloDiffError as error:
        notes.append(f"the options are not compared: {error}")
        return ()


def _setup_changes(old: Setup, new: Setup) -> Iterator[str]:
    """What only one side records proves nothing, since older releases write less."""
    # For one and the same H100, older releases write sm_9.0 and newer ones sm_9.0a.
    chips = [t.rstrip("af") if t.startswith("sm_") else t for t in (old.target, new.target)]
    if all(chips) and chips[0] != chips[1]:
        yield f"target: {old.target} -> {new.target}"
    elif old.device and new.device:
        devices = read_device(old.device), read_device(new.device)
        if all(devices) and devices[0] != devices[1]:
            yield f"target: {devices[0]} -> {devices[1]}"
    yield from _option_changes(old.options, new.options)
    # The TPU compiler lists its defaults too, and between releases those are the compiler's own change.
    if old.tpu_release == new.tpu_release:
        yield from _option_changes(old.tpu_options, new.tpu_options)


def _option_changes(before: File | None, after: File | None) -> Iterator[str]:
    if before is None or after is None or before.read() == after.read():
        return
    old, new = read_options(before), read_options(after)
    for key in sorted(old.keys() | new.keys()):
        if old.get(key) != new.get(key):
            yield f"{key}: {old.get(key, 'default')} -> {new.get(key, 'default')}"


def origin_of(edits: Edits, options: tuple[str, ...]) -> Origin:
    """`program` also where only the front end changed the input; `edits.drift` tells the two apart."""
    if not edits.known:
        return "unknown"
    if not edits.same:
        return "program"
    return "flags" if options else "compiler"


def origin(before: Entry, after: Entry, options: tuple[str, ...], notes: list[str]) -> Origin:
    edits = edits_between(before, after)
    notes += edits.notes
    return origin_of(edits, options)
