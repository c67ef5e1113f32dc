"""The HLO that comes with a trace."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from hlodiff._errors import HloDiffError
from hlodiff._inputs.build import Build, BuildEntry
from hlodiff._inputs.files import File
from hlodiff._inputs.folders import Folder
from hlodiff._inputs.jaxlib_adapter import module_text_from_proto
from hlodiff._inputs.load import build_of, open_source
from hlodiff._ir.model import Module
from hlodiff._syntax.reader import read_module
from hlodiff._timing.events import Profile, ProgramId
from hlodiff._wording import listed, natural_key


def embedded_build(profile: Profile) -> Build | None:
    """The modules that ran, in compile order; all of them if the trace does not say which ran."""
    if profile.has_dump:
        return _dump_beside(profile.source)
    ran = dict.fromkeys(label.origin for label in profile.totals if label.origin.module)
    origins = [origin for origin in profile.protos if origin in ran or not ran]
    if not origins:
        return None
    entries, errors = [], []
    for origin in sorted(origins, key=lambda origin: natural_key(origin.program_id)):
        source = f"{profile.source}: {origin}"
        try:
            text = module_text_from_proto(profile.protos[origin], source)
        except HloDiffError as error:
            errors.append(error)
            continue
        read = partial(read_module, text, source)
        entries.append(
            BuildEntry(
                source, read, origin.module, stage="optimized", backend=profile.backend, from_protobuf=True
            )
        )
    if not entries:
        raise errors[0]
    lacking = listed(str(origin) for origin in ran if origin not in profile.protos)
    notes = (f"{profile.source} holds no HLO for {lacking}.",) if lacking else ()
    return Build(profile.source, tuple(entries), notes=notes, unread=tuple(map(str, errors)))


def _dump_beside(path: str) -> Build | None:
    """The dump in what nsys-jax wrote. Where the processes' files differ, the first's stand for all."""
    folder = open_source(path)
    while isinstance(folder, Folder) and "dump" not in folder.folders and len(folder.folders) == 1:
        folder = next(iter(folder.folders.values()))()
    if not isinstance(folder, Folder) or "dump" not in folder.folders:
        return None
    dump = folder.folders["dump"]()
    versions = {name: own for name, inner in dump.folders.items() if (own := inner().files)}
    files = [File(f"{dump.label}/{name}", own[0].read()) for name, own in versions.items()]
    build = build_of(Folder(path, sorted([*dump.files, *files], key=lambda file: file.name), {}), None)
    if differing := [name for name in versions if "after_optimizations" in name]:
        note = f"{path}: the processes dumped different files for {listed(differing)}; the first's are used."
        return replace(build, notes=(*build.notes, note))
    return build


def embedded_module(profile: Profile, origin: ProgramId) -> Module:
    source = f"{profile.source}: {origin}"
    return read_module(module_text_from_proto(profile.protos[origin], source), source)
