"""Finds traces, tells their format and hands them to its reader, which is imported only then."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from importlib import import_module

from hlodiff._errors import HloDiffError
from hlodiff._inputs.files import File, encoding_of, files_in, is_archive, unpack
from hlodiff._limits import paused_gc
from hlodiff._timing.events import Profile
from hlodiff._wording import counted, listed

__all__ = ["Profile", "is_trace", "read_profile"]

# The module that reads each format, the most telling first; how its files are named; and how they begin.
_FORMATS = {
    "xplane": (
        r"xplane(\.pb)?",
        rb"\n[\x80-\xff]{0,5}[\x00-\x7f](\x08[\x80-\xff]{0,9}[\x00-\x7f])?\x12.(/host:|/device:|Task Env)",
    ),
    "nsys_sqlite": (r"\.sqlite3?", rb"SQLite format 3\x00"),
    "trace_json": (r"trace\.json", rb'(\xef\xbb\xbf)?\s*(\{.*"traceEvents"|\[\s*\{.*"ph")'),
    "nsys_csv": (
        r"\.[ct]sv",
        rb'(?!.*HloModule).*?(Total (Proj )?Time|Duration) ?(\([^)\n]{1,6}\))?"?[,;\t]'
        rb"[^\n]{0,400}(Name|Range|Operation)",
    ),
}
_NOT_READ = {
    (".nsys-rep", ".qdrep"): "Export it first: `nsys export --type sqlite`.",
    (".pftrace", ".perfetto-trace"): "Use the .xplane.pb or the JSON that jax.profiler wrote.",
}
_RUN_NAME = re.compile(r"\d{4}(_\d\d){5}")
_DEPTH = 6
_ADVICE = "Give a .xplane.pb, a trace JSON, an Nsight Systems CSV or SQLite export, or a profile log folder."


def is_trace(path: str | os.PathLike[str]) -> bool:
    """Whether this is a trace, or a folder of traces rather than of HLO. A pipe is left unread."""
    name = os.fspath(path)
    try:
        if os.path.isfile(name):
            if is_archive(File(name)):
                return _packs_traces(File(name))
            return any(name.endswith(ends) for ends in _NOT_READ) or _format(File(name)) is not None
        for depth, level in enumerate(_levels(name) if os.path.isdir(name) else ()):
            has_hlo = any(_is_hlo(file) for file in level[:200])
            if not (has_hlo and depth == 0) and any(_named(file) and _format(file) for file in level):
                return True
            if has_hlo:
                break
    except HloDiffError:  # whoever reads it will say what is wrong
        pass
    return False


def read_profile(path: str | os.PathLike[str]) -> Profile:
    """A trace file, or the newest run in a folder or archive."""
    name = os.fspath(path)
    with paused_gc():
        if os.path.isdir(name):
            profile = _read_newest(name, [file for level in _levels(name) for file in level if _named(file)])
        elif is_archive(file := File.at(name)):
            profile = _read_newest(name, unpack(file, lambda member: _named(File(member)) is not None))
        else:
            profile = _read(_format(file) or _named(file) or _refuse(file), [file])
    if profile.timeline or profile.summary:
        return profile
    empty = (
        f"{profile.source} has no per-op events, so nothing is measured on that side. Some releases, like "
        "jax 0.6.2 on CPU, record none; otherwise run the program and wait for its result inside the trace."
    )
    return replace(profile, notes=(*profile.notes, empty))


def _named(file: File) -> str | None:
    name = re.sub(r"\.(gz|xz|bz2)$", "", file.name)
    return next((kind for kind, (ending, _) in _FORMATS.items() if re.search(f"{ending}$", name)), None)


def _format(file: File) -> str | None:
    head = file.head(8192)
    if (encoding := encoding_of(head)) != "utf-8-sig":  # PowerShell redirects output as UTF-16
        head = head.decode(encoding, "replace").encode()
    found = next((kind for kind, (_, start) in _FORMATS.items() if re.match(start, head, re.DOTALL)), None)
    named = _named(file)
    return found or (named if named in ("xplane", "trace_json") and b"HloModule " not in head[:200] else None)


def _is_hlo(file: File) -> bool:
    if re.match(r"(\d+\.)?module_\d+\.", file.name):
        return True
    return not _named(file) and re.search(rb"(^|\s)HloModule |## BEGIN_GRAPH", file.head(8192)) is not None


def _packs_traces(archive: File) -> bool:
    """Told by the names alone, so that nothing is held in memory."""
    members: list[File] = []

    def note(name: str) -> bool:
        members.append(File(name))
        return False

    unpack(archive, note)
    has_hlo = any(re.search(r"module_\d+\.|\.(hlo|txt)\b", member.name) for member in members)
    return not has_hlo and any(_named(member) in ("xplane", "trace_json") for member in members)


def _refuse(file: File) -> str:
    advice = next((advice for ends, advice in _NOT_READ.items() if file.name.endswith(ends)), _ADVICE)
    raise HloDiffError(f"{file.label}: this is not a profiler trace that hlodiff reads. {advice}")


def _levels(folder: str) -> Iterator[list[File]]:
    """The files in a folder, then those one level down, and so on."""
    folders, seen = [folder], {os.path.realpath(folder)}
    for _ in range(_DEPTH):
        listings = [
            files_in(each) for each in folders if each == folder or os.access(each, os.R_OK | os.X_OK)
        ]
        yield [file for files, _ in listings for file in files]
        inner = {os.path.realpath(each): str(each) for _, below in listings for each in below}
        folders = [given for real, given in inner.items() if real not in seen]
        seen.update(inner)


def _read_newest(source: str, files: list[File]) -> Profile:
    runs: dict[str, dict[str, list[File]]] = {}
    for file in files:
        if kind := _format(file):
            runs.setdefault(os.path.dirname(file.label), {}).setdefault(kind, []).append(file)
    if not runs:
        raise HloDiffError(f"{source}: no profiler trace is in here. {_ADVICE}")
    newest = max(runs, key=lambda run: _age(run, runs[run]))
    kind = next(kind for kind in _FORMATS if kind in runs[newest])
    # The Perfetto file repeats the events of the others.
    best = runs[newest][kind]
    chosen = [file for file in best if not file.name.startswith("perfetto_trace")] or best[:1]
    profile = _read(kind, chosen)
    notes = []
    if len(runs) > 1:
        notes.append(f"{source} holds {counted(len(runs), 'profile run')}; using the newest, {newest}.")
    if len(chosen) > 1 and kind != "nsys_csv":
        notes.append(f"{newest}: {listed(f.name for f in chosen)} are read as the hosts of one profile.")
    return replace(profile, source=source, notes=(*notes, *profile.notes))


def _age(run: str, files: dict[str, list[File]]) -> tuple[str, float, str]:
    """The time in the folder's name counts first, because copying changes the times of files."""
    name = os.path.basename(run)
    changed = [os.path.getmtime(file.label) for some in files.values() for file in some if file.data is None]
    return name if _RUN_NAME.fullmatch(name) else "", max(changed, default=0), run


def _read(kind: str, files: list[File]) -> Profile:
    read = import_module(f"hlodiff._timing.readers.{kind}").read
    hosts: list[Profile] = [read(*files)] if kind == "nsys_csv" else [read(file) for file in files]
    if len(hosts) == 1:
        return hosts[0]
    return Profile(
        hosts[0].source,
        {
            f"{file.name} {device}": e
            for file, host in zip(files, hosts)
            for device, e in host.timeline.items()
        },
        protos={origin: proto for host in hosts for origin, proto in host.protos.items()},
        notes=tuple(note for host in hosts for note in host.notes),
    )
