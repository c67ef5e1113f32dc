"""Turns whatever the user names into a build."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from hlodiff._errors import HloDiffError
from hlodiff._inputs import jaxlib_adapter
from hlodiff._inputs.build import Build, BuildEntry, Gap, Stage
from hlodiff._inputs.dump_folder import from_dump
from hlodiff._inputs.dump_names import compilations
from hlodiff._inputs.files import File, is_archive
from hlodiff._inputs.folder_trees import holds_stablehlo, innermost, is_hlo, processes_in, suite_in
from hlodiff._inputs.folders import Folder
from hlodiff._inputs.jaxlib_memory import memory_file_of
from hlodiff._inputs.module_files import from_file, from_text, parse_text, read_file
from hlodiff._inputs.processes import job_of
from hlodiff._inputs.setup import Setup, device_file
from hlodiff._ir.model import Module
from hlodiff._wording import listed

__all__ = [
    "build_of",
    "from_folder",
    "innermost",
    "load_build",
    "open_source",
    "parse_text",
    "read_file",
    "suite_in",
]

_HOW_TO_DUMP = (
    "Run with XLA_FLAGS=--xla_dump_to=DIR, set before JAX starts and with its compilation cache off."
)


def load_build(source: object, stage: Stage | None = None) -> Build:
    """From a path, `PATH@MODULE`, a Module, a Build, or a JAX `Lowered` or `Compiled`."""
    return build_of(open_source(source), stage)


def open_source(source: object) -> object:
    """Opens a path, which for a pipe can be done only once. Anything else comes back as it is."""
    if not isinstance(source, (str, os.PathLike)):
        return source
    path = os.fspath(source)
    if "\n" in path:
        raise HloDiffError("this string is text, not a path. Wrap HLO text in hlodiff.parse(text).")
    base, at, wanted = path.rpartition("@")
    if at and wanted and not os.path.exists(path) and os.path.exists(base):
        return _Selection(open_source(base), wanted, path)
    if os.path.isdir(path):
        return Folder.on_disk(path)
    file = File.at(path)
    return Folder.in_archive(file) if is_archive(file) else file


class _Selection(NamedTuple):
    whole: object
    module: str
    label: str


def build_of(source: object, stage: Stage | None) -> Build:
    if stage not in (None, "optimized", "unoptimized"):
        raise HloDiffError(f'stage is {stage!r}; use "optimized" or "unoptimized".')
    if isinstance(source, Folder):
        return from_folder(source, stage)
    if isinstance(source, File):
        return from_file(source)
    if isinstance(source, _Selection):
        whole = build_of(source.whole, stage)
        return Build(source.label, (whole.one(source.module),), whole.notes)
    if isinstance(source, Build):
        return source
    if isinstance(source, Module):
        return Build(source.name, (BuildEntry(source.name, partial(_itself, source), source.name),))
    if jaxlib_adapter.is_jax_object(source):
        return _from_jax(source)
    raise HloDiffError(
        f"cannot read HLO from a {type(source).__name__}. Pass a path, a Module, a Build, "
        "jax.jit(f).lower(*args), or the result of its .compile()."
    )


def _from_jax(source: object) -> Build:
    text = jaxlib_adapter.text_of(source)
    if jaxlib_adapter.is_lowered(source):
        build = from_text(text, "<Lowered>")
        return replace(build, entries=tuple(replace(e, stage="unoptimized") for e in build.entries))
    build, memory = from_text(text, "<Compiled>"), memory_file_of(source)
    backend, chip = jaxlib_adapter.device_of(source)
    setup = Setup(device=device_file(chip)) if backend in ("gpu", "tpu") else Setup()
    entries = (
        replace(e, stage="optimized", backend=backend, memory_file=memory, setup=setup) for e in build.entries
    )
    return replace(build, entries=tuple(entries))


def _itself(module: Module) -> Module:
    return module


def from_folder(folder: Folder, stage: Stage | None) -> Build:
    label, folder = folder.label, innermost(folder)
    if processes := processes_in(folder):
        return _from_processes(label, processes, stage)
    if modules := compilations(folder.files):
        return from_dump(label, folder, modules, stage)
    entries: list[BuildEntry] = []
    notes: list[str] = []
    unread: list[str] = []
    skipped = []
    # StableHLO beside HLO is the same program once more.
    chosen = {file.label for file in [*filter(is_hlo, folder.files)] or filter(holds_stablehlo, folder.files)}
    for file in folder.files:
        if file.label not in chosen:
            skipped.append(file.name)
            continue
        try:
            build = from_file(file)
        except HloDiffError as error:
            unread.append(str(error))
            continue
        entries += build.entries
        notes += build.notes
        unread += build.unread
    if not entries:
        raise HloDiffError(unread[0] if unread else _nothing_in(label, folder))
    if skipped:
        notes.append(f"{label}: not HLO, so not read: {listed(skipped)}.")
    if folder.folders:
        notes.append(f"{label}: sub-folders are not read: {listed(folder.folders)}.")
    return Build(label, tuple(entries), tuple(notes), tuple(unread))


def _from_processes(label: str, folders: Mapping[str, Callable[[], Folder]], stage: Stage | None) -> Build:
    builds: list[tuple[str, Build]] = []
    gaps = []
    for name, open_folder in folders.items():
        try:
            build = from_folder(open_folder(), stage)
        except HloDiffError as error:
            gaps.append(Gap(name, str(error)))
            continue
        builds += [(f"{name}/{inner}", part) for inner, part in build.processes] or [(name, build)]
    if not builds:
        raise HloDiffError(gaps[0].reason)
    return job_of(label, builds, gaps)


def _nothing_in(label: str, folder: Folder) -> str:
    if inner := suite_in(folder).models:
        return f"{label}: holds dump folders ({listed(inner)}), but no dump of its own. Name one of them."
    if folder.files or folder.folders:
        names = listed([*(file.name for file in folder.files), *folder.folders])
        return f"{label}: holds no HLO, only {names}. {_HOW_TO_DUMP}"
    return f"{label}: the folder is empty. {_HOW_TO_DUMP}"
