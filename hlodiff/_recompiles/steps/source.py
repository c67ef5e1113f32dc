"""Finds the records in whatever the user names: a PyTorch/XLA dump, or the modules that JAX dumped."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import NamedTuple

from hlodiff._errors import HloDiffError
from hlodiff._explain.compiles.retraces.eager import is_operation
from hlodiff._explain.compiles.retraces.graph import TracedGraph, graph_of_module
from hlodiff._inputs.build import Build
from hlodiff._inputs.files import File
from hlodiff._inputs.folders import Folder
from hlodiff._inputs.load import build_of, innermost, open_source
from hlodiff._inputs.torch_dump import index_dump, is_torch_dump
from hlodiff._inputs.torch_log import is_log
from hlodiff._inputs.torch_record import JAX_FUNCTION, JAX_OPERATION, Record, TorchDump
from hlodiff._ir.model import Module
from hlodiff._recompiles.steps.formats import graph_of_record
from hlodiff._wording import listed


class OpenedDump(NamedTuple):
    dump: TorchDump
    read: Callable[[Record], TracedGraph]

    @property
    def is_jax(self) -> bool:
        return self.dump.records[0].is_jax


def open_dump(path: str) -> OpenedDump:
    if not os.path.exists(path) and os.path.exists(f"{path}.0"):
        raise HloDiffError(f"{path}: no such file. PyTorch/XLA adds the device's number: try {path}.0.")
    opened = open_source(path)
    if file := _torch_file(opened):
        return OpenedDump(index_dump(file), graph_of_record)
    if isinstance(opened, File) and is_log(opened):
        raise HloDiffError(
            f"{opened.label}: this is the PT_XLA_DEBUG log, which holds no graph. "
            "Name the dump that XLA_SAVE_TENSORS_FILE wrote, and pass the log with --log."
        )
    try:
        build = build_of(opened, None)
    except HloDiffError as error:
        raise HloDiffError(f"{error} For PyTorch/XLA, name the file of XLA_SAVE_TENSORS_FILE.") from None
    if any(entry.frame or entry.torch_hash for entry in build.entries):
        raise HloDiffError(f"{path}: steps needs a whole PyTorch/XLA dump. Name its file, with no @ part.")
    return _jax_source(build)


def _torch_file(opened: object) -> File | None:
    if isinstance(opened, File):
        return opened if is_torch_dump(opened) else None
    if not isinstance(opened, Folder):
        return None
    dumps = [f for f in innermost(opened).files if not f.name.startswith("module_") and is_torch_dump(f)]
    if len(dumps) > 1:
        names = listed(file.name for file in dumps)
        raise HloDiffError(f"{opened.label}: holds several dumps ({names}). Name one of them.")
    return dumps[0] if dumps else None


def _jax_source(build: Build) -> OpenedDump:
    """Every module in a dump folder is one compile. Modules of one name are compiles of one function."""
    modules: list[Module] = []
    records: list[Record] = []
    notes = [*build.notes, *build.unread]
    for entry in (entry for entry in build.entries if not entry.process):  # another's compile is no recompile
        try:
            module = (entry.unoptimized or entry).module
        except HloDiffError as error:
            notes.append(str(error))
            continue
        record = Record(
            index=len(records),
            line=entry.line,
            key=str(len(records)),
            graph_hash=module.hash,
            new=True,
            instructions=module.size,
            kind=JAX_OPERATION if is_operation(module) else JAX_FUNCTION,
            name=module.name,
        )
        modules.append(module)
        records.append(record)
    if not records:
        empty = f"{build.source}: holds no module. Name a PyTorch/XLA or JAX dump."
        raise HloDiffError(notes[-1] if notes else empty)
    if len({record.name for record in records}) == len(records):
        notes.append(f"{build.source} is no PyTorch/XLA dump, and no two of its modules have one name.")
    dump = TorchDump(build.source, tuple(records), tuple(notes))
    return OpenedDump(dump, lambda record: graph_of_module(modules[record.index]))
