"""The modules in one file or text."""

from __future__ import annotations

import re
from dataclasses import replace
from functools import partial

from hlodiff._errors import HloDiffError
from hlodiff._inputs import jaxlib_adapter
from hlodiff._inputs.build import Build, Entry, Stage
from hlodiff._inputs.carve import PieceReader, module_texts
from hlodiff._inputs.dump_names import ModuleFiles, compilations, is_dump_file
from hlodiff._inputs.files import File
from hlodiff._inputs.torch_dump import is_torch_dump, torch_build
from hlodiff._ir.model import Module
from hlodiff._wording import counted

PROTO_NAME = re.compile(r"\.(?:pb|binpb)(?:\.(?:gz|xz|bz2))?$")


def read_file(file: File) -> Module:
    """The one module of a file in a dump folder."""
    first, *others = from_file(file).entries
    if others:
        raise HloDiffError(
            f"{file.label}: holds {counted(len(others) + 1, 'module')}. Pass this file by itself."
        )
    return first.module


def from_file(file: File) -> Build:
    head = file.head(200) if PROTO_NAME.search(file.name) else b""
    if head[:1] == b"\n" and not head.isascii():
        if ".xplane." in file.name:
            raise HloDiffError(
                f"{file.label}: this is a profiler trace. Use `hlodiff top`, or compare two traces."
            )
        build = from_text(jaxlib_adapter.module_text_from_file(file.read(), file.label), file.label)
        build = replace(build, entries=(replace(build.entries[0], from_protobuf=True),))
    elif not is_dump_file(file) and is_torch_dump(file):
        return torch_build(file)
    else:
        cut: list[bool] = []
        text = file.text(lambda: cut.append(True))
        build = from_text(text, file.label, bool(cut))
    if len(build.entries) > 1:
        return build
    named = next(iter(compilations([file])), ModuleFiles(""))
    stage: Stage = "optimized" if named.optimized else "unoptimized" if named.unoptimized else "unknown"
    entry = replace(build.entries[0], file=file, stage=stage, backend=named.backend, setup=named.setup)
    return replace(build, entries=(entry,))


def from_text(text: str, source: str, cut: bool = False) -> Build:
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
    first, *others = from_text(text, "<text>").entries
    if others:
        raise HloDiffError(
            f"<text>:{others[0].line}: a second module starts here. Save the text and use hlodiff.load."
        )
    return first.module
