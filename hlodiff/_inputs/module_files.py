"""The modules in one file or text."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from hlodiff._errors import HloDiffError, TextError
from hlodiff._inputs import jaxlib_adapter, stablehlo
from hlodiff._inputs.blank_lines import BlankLines
from hlodiff._inputs.build import Build, BuildEntry, Stage
from hlodiff._inputs.dump_names import ModuleFiles, compilations, is_dump_file
from hlodiff._inputs.files import File
from hlodiff._inputs.module_texts import LazyModule, is_one_plain_module, module_texts
from hlodiff._inputs.torch_dump import is_torch_dump, torch_build
from hlodiff._ir.model import Module
from hlodiff._syntax.reader import read_module
from hlodiff._wording import counted

PROTO_NAME = re.compile(r"\.(?:pb|binpb)(?:\.(?:gz|xz|bz2))?$")
# One to three nested first fields, then a module's name, then the field with the name of its entry.
_PROTO_START = re.compile(rb"(?:\n[\x80-\xff]{0,4}[\x00-\x7f]){1,3}[\w.\-<>]+\x12.[\w.\-]+[\x1a\x22]", re.S)
_SNIFFED_BYTES = 1024  # enough to recognise bytecode or a protobuf
_SNIFFED_LINES = 1000  # searched for other text before the first module


def read_file(file: File) -> Module:
    """The one module of a file in a dump folder."""
    text = file.short_text()
    if text and is_one_plain_module(text):
        return read_module(text, file.label)
    first, *others = _in_any_format(file).entries
    if others:
        raise HloDiffError(
            f"{file.label}: holds {counted(len(others) + 1, 'module')}. Pass this file by itself."
        )
    return first.module


def from_file(file: File) -> Build:
    build = _in_any_format(file)
    is_torch_record = build.entries[0].instructions is not None
    if len(build.entries) > 1 or is_torch_record:
        return build
    (entry,) = build.entries
    named = next(iter(compilations([file])), ModuleFiles(""))
    stage: Stage = "optimized" if named.optimized else "unoptimized" if named.unoptimized else entry.stage
    entry = replace(entry, file=file, stage=stage, backend=named.backend, setup=named.setup)
    return replace(build, entries=(entry,))


def _in_any_format(file: File) -> Build:
    head = file.head(_SNIFFED_BYTES)
    if head.startswith(stablehlo.BYTECODE_MAGIC):
        read = partial(stablehlo.read_stablehlo, file.read(), file.label)
        return Build(file.label, (BuildEntry(file.label, read, stage="unoptimized", from_protobuf=True),))
    if _is_protobuf(file, head):
        if ".xplane." in file.name:
            raise HloDiffError(
                f"{file.label}: this is a profiler trace. Use `hlodiff top`, or compare two traces."
            )
        build = from_text(jaxlib_adapter.module_text_from_file(file.read(), file.label), file.label)
        return replace(build, entries=(replace(build.entries[0], from_protobuf=True),))
    if not is_dump_file(file) and is_torch_dump(file):
        return torch_build(file)
    cut: list[bool] = []
    blank_lines = BlankLines()
    text = "".join(map(blank_lines.drop, file.kept_text_chunks(lambda: cut.append(True))))
    return from_text(text, file.label, bool(cut), blank_lines.line_in_file)


def _is_protobuf(file: File, head: bytes) -> bool:
    """The tag of its first field is also a line end, so that byte alone does not tell."""
    named_so = PROTO_NAME.search(file.name) and not head.isascii()
    return head[:1] == b"\n" and bool(named_so or _PROTO_START.match(head))


def from_text(text: str, source: str, cut: bool = False, line_in_file: Callable[[int], int] = int) -> Build:
    converted = stablehlo.is_stablehlo(text)
    try:
        texts = stablehlo.module_texts(text) if converted else module_texts(text, source)
    except TextError as error:
        raise TextError(error.problem, line_in_file(error.line), error.column, source) from None
    entries = []
    for found in texts:
        line = line_in_file(found.line)
        if converted:
            read = partial(stablehlo.read_stablehlo, found.text, source, line)
            entry = BuildEntry(
                source, read, stablehlo.name_in(found.text), "unoptimized", from_protobuf=True, line=line
            )
        else:
            # With a name, so that --module also finds one of several that cannot be read.
            name = _name_in(found.text) if len(texts) > 1 else ""
            entry = BuildEntry(source, LazyModule(found, source, line_in_file), name, line=line)
        entries.append(entry if len(texts) == 1 else replace(entry, source=f"{source}:{line}"))
    if cut:
        entries[-1] = replace(entries[-1], read=partial(_read_cut, entries[-1]))
    notes = []
    before = re.match(rf"(?:.*\n){{0,{min(texts[0].line - 1, _SNIFFED_LINES)}}}", text)
    if before and re.sub(r"(?m)^[ \t]*(?://|```).*", "", before[0]).strip():
        notes.append(f"{source}: the text before line {entries[0].line} is not HLO and is skipped.")
    if prose := texts[0].prose_lines:
        notes.append(f"{source}: skipped {counted(prose, 'line')} of other text among the instructions.")
    return Build(source, tuple(entries), tuple(notes))


def _name_in(text: str) -> str:
    header = re.match(r"\s*HloModule %?([\w.\-]+)", text)
    return header[1] if header else ""


def _read_cut(entry: BuildEntry) -> Module:
    return replace(entry.module, damage=(*entry.module.damage, "the compressed data ends early"))


def parse_text(text: str) -> Module:
    first, *others = from_text(text, "<text>").entries
    if others:
        raise HloDiffError(
            f"<text>:{others[0].line}: a second module starts here. Save the text and use hlodiff.load."
        )
    return first.module
