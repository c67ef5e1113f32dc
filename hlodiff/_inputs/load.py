"""Turns whatever the user names into a build."""

from __future__ import annotations

import os
import re
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from hlodiff._errors import HloDiffError
from hlodiff._inputs import jaxlib_adapter
from hlodiff._inputs.build import Build, Entry, Stage
from hlodiff._inputs.carve import PieceReader, looks_like_hlo, module_texts
from hlodiff._inputs.dump_names import ModuleFiles, compilation_of, compilations, is_dump_file
from hlodiff._inputs.files import File, is_archive
from hlodiff._inputs.folders import Folder
from hlodiff._inputs.torch_dump import is_torch_dump, torch_build
from hlodiff._ir.model import Module
from hlodiff._wording import counted, listed

_PROTO = re.compile(r"\.(?:pb|binpb)(?:\.gz)?$")
_MEANT_AS_HLO = re.compile(r"\.hlo(?:txt)?(?:\.\w+){0,2}$|_optimizations\.txt")
_BELONGS_TO_DUMP = re.compile(r"(?:\d+\.)?module_\d|profile$|plugins$")
_DEEPEST = 8  # sub-folders searched for a dump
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
        return _from_file(source)
    if isinstance(source, _Selection):
        whole = build_of(source.whole, stage)
        return replace(whole, source=source.label, entries=(whole.one(source.module),), unread=())
    if isinstance(source, Build):
        return source
    if isinstance(source, Module):
        return Build(source.name, (Entry(source.name, partial(_itself, source), source.name),))
    if jaxlib_adapter.is_jax_object(source):
        lowered = jaxlib_adapter.is_lowered(source)
        build = _from_text(jaxlib_adapter.text_of(source), "<Lowered>" if lowered else "<Compiled>")
        known: Stage = "unoptimized" if lowered else "optimized"
        return replace(build, entries=tuple(replace(e, stage=known) for e in build.entries))
    raise HloDiffError(
        f"cannot read HLO from a {type(source).__name__}. Pass a path, a Module, a Build, "
        "jax.jit(f).lower(*args), or the result of its .compile()."
    )


def _itself(module: Module) -> Module:
    return module


def innermost(folder: Folder, stop_above_dump: bool = False) -> Folder:
    """Steps into a lone sub-folder, such as the one that an archive wraps around its content."""
    for _ in range(_DEEPEST):
        if len(folder.folders) != 1 or _holds_hlo(folder):
            break
        (open_folder,) = folder.folders.values()
        inner = open_folder()
        if stop_above_dump and _holds_hlo(inner):
            break
        folder = inner
    return folder


class Suite(NamedTuple):
    models: dict[str, Folder]
    skipped: list[str]  # files and folders that hold no dump


def suite_in(folder: Folder, depth: int = _DEEPEST) -> Suite:
    """The dump folders and archives below a folder. None count if it holds a dump of its own."""
    suite = Suite({}, [])
    if _holds_hlo(folder):
        return suite
    children = {name: open_folder() for name, open_folder in folder.folders.items()}
    for file in folder.files:
        if is_archive(file):
            children[file.name] = Folder.in_archive(file)
        else:
            suite.skipped.append(file.name)
    for name, child in children.items():
        inner = innermost(child)
        # An empty folder stays in, so that a model whose dump failed is reported.
        if _holds_hlo(inner) or not (inner.files or inner.folders):
            suite.models[name] = inner
            continue
        nested = suite_in(child, depth - 1) if depth else Suite({}, [])
        suite.models.update({f"{name}/{model}": dump for model, dump in nested.models.items()})
        suite.skipped.extend([f"{name}/{other}" for other in nested.skipped] if nested.models else [name])
    return suite


def _holds_hlo(folder: Folder) -> bool:
    return any(map(is_dump_file, folder.files)) or any(map(_is_hlo, folder.files))


def _is_hlo(file: File) -> bool:
    if _MEANT_AS_HLO.search(file.name):
        return True
    try:
        start = file.text_head()
    except HloDiffError:
        return True  # reported when it is read
    return "\x00" not in start and (looks_like_hlo(start) or is_torch_dump(file))


def from_folder(folder: Folder, stage: Stage | None) -> Build:
    label, folder = folder.label, innermost(folder)
    modules = compilations(folder.files)
    if modules:
        return _from_dump(label, folder, modules, stage)
    entries: list[Entry] = []
    notes: list[str] = []
    unread: list[str] = []
    skipped = []
    for file in folder.files:
        if not _is_hlo(file):
            skipped.append(file.name)
            continue
        try:
            build = _from_file(file)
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


def _nothing_in(label: str, folder: Folder) -> str:
    if inner := suite_in(folder).models:
        return f"{label}: holds dump folders ({listed(inner)}), but no dump of its own. Name one of them."
    if folder.files or folder.folders:
        names = listed([*(file.name for file in folder.files), *folder.folders])
        return f"{label}: holds no HLO, only {names}. {_HOW_TO_DUMP}"
    return f"{label}: the folder is empty. {_HOW_TO_DUMP}"


def _from_dump(label: str, folder: Folder, modules: list[ModuleFiles], stage: Stage | None) -> Build:
    entries, stand_ins, lacking = [], [], []
    topology = _tpu_topology(folder)
    side_files: dict[str, list[File]] = {}
    for file in folder.files:
        side_files.setdefault(compilation_of(file), []).append(file)
    for module in modules:
        if module.backend == "tpu":
            module.setup = replace(module.setup, device=topology)
        start = _entry(module.unoptimized, module, "unoptimized") if module.unoptimized else None
        if module.optimized and stage != "unoptimized":
            for file in module.optimized:
                entry = _entry(file, module, "optimized")
                own = tuple(side_files[compilation_of(file)])
                entries.append(replace(entry, unoptimized=start, memory_file=module.memory, side_files=own))
        elif start and stage != "optimized":
            entries.append(start)
            if stage is None:
                stand_ins.append(module.name)
        else:
            lacking.append(module.name or "a module")
    if not entries:
        which = f"{stage} " if stage else "final "
        raise HloDiffError(
            f"{label}: has no {which}HLO. Leave out --stage, or for per-pass files use `hlodiff passes`."
        )
    notes = []
    if stand_ins:
        notes.append(
            f"{label}: no optimized HLO for {listed(stand_ins) or 'a module'}; reading the unoptimized HLO."
        )
    if lacking:
        notes.append(f"{label}: left out, having no {stage or 'final'} HLO: {listed(lacking)}.")
    if strays := [f.name for f in folder.files if not is_dump_file(f) and f.name.endswith((".hlo", ".txt"))]:
        notes.append(f"{label}: not named like dump files, so not read: {listed(strays)}.")
    if inner := [name for name in folder.folders if not _BELONGS_TO_DUMP.match(name)]:
        notes.append(f"{label}: sub-folders are not read: {listed(inner)}.")
    return Build(label, tuple(entries), tuple(notes))


def _tpu_topology(folder: Folder) -> File | None:
    """It lies in a sub-folder for each module, and one serves for all."""
    inner = (open_folder() for name, open_folder in folder.folders.items() if ".cl_" in name)
    return next((file for f in inner for file in f.files if file.name == "topology.textproto"), None)


def _entry(file: File, module: ModuleFiles, stage: Stage) -> Entry:
    read = partial(read_file, file)
    return Entry(
        file.label,
        read,
        module.name,
        stage,
        module.backend,
        file,
        setup=module.setup,
        from_protobuf=bool(_PROTO.search(file.name)),
    )


def read_file(file: File) -> Module:
    """The one module of a file in a dump folder."""
    first, *others = _from_file(file).entries
    if others:
        raise HloDiffError(
            f"{file.label}: holds {counted(len(others) + 1, 'module')}. Pass this file by itself."
        )
    return first.module


def _from_file(file: File) -> Build:
    head = file.head(200) if _PROTO.search(file.name) else b""
    if head[:1] == b"\n" and not head.isascii():
        if ".xplane." in file.name:
            raise HloDiffError(
                f"{file.label}: this is a profiler trace. Use `hlodiff top`, or compare two traces."
            )
        build = _from_text(jaxlib_adapter.module_text_from_file(file.read(), file.label), file.label)
        build = replace(build, entries=(replace(build.entries[0], from_protobuf=True),))
    elif not is_dump_file(file) and is_torch_dump(file):
        return torch_build(file)
    else:
        cut: list[bool] = []
        text = file.text(lambda: cut.append(True))
        build = _from_text(text, file.label, bool(cut))
    if len(build.entries) > 1:
        return build
    named = next(iter(compilations([file])), ModuleFiles(""))
    stage: Stage = "optimized" if named.optimized else "unoptimized" if named.unoptimized else "unknown"
    entry = replace(build.entries[0], file=file, stage=stage, backend=named.backend, setup=named.setup)
    return replace(build, entries=(entry,))


def _from_text(text: str, source: str, cut: bool = False) -> Build:
    pieces = module_texts(text, source)
    if len(pieces) == 1:
        entries = [Entry(source, PieceReader(pieces[0], source), line=pieces[0].line)]
    else:  # with names, so that --module also finds one that cannot be read
        entries = [
            Entry(f"{source}:{p.line}", PieceReader(p, source), _name_in(p.text), line=p.line) for p in pieces
        ]
    if cut:
        entries[-1] = replace(entries[-1], read=partial(_read_cut, entries[-1]))
    notes = (f"{source}: the text before line {pieces[0].line} is not HLO and is skipped.",)
    skipped = re.sub(r"(?m)^[ \t]*(?://|```).*", "", "\n".join(text.split("\n", pieces[0].line - 1)[:-1]))
    return Build(source, tuple(entries), notes if skipped.strip() else ())


def _name_in(text: str) -> str:
    header = re.match(r"\s*HloModule %?([\w.\-]+)", text)
    return header[1] if header else ""


def _read_cut(entry: Entry) -> Module:
    return replace(entry.module, damage=(*entry.module.damage, "the compressed data ends early"))


def parse_text(text: str) -> Module:
    first, *others = _from_text(text, "<text>").entries
    if others:
        raise HloDiffError(
            f"<text>:{others[0].line}: a second module starts here. Save the text and use hlodiff.load."
        )
    return first.module
