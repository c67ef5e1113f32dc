"""Finds the traces in a file, folder or archive, and hands them to their reader."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from importlib import import_module

from hlodiff._errors import HloDiffError
from hlodiff._inputs.files import File, files_in, is_archive, unpack
from hlodiff._limits import paused_gc
from hlodiff._timing.autotuning import without_autotuning
from hlodiff._timing.events import PS_PER_NS, WHOLE_GRAPH, Profile
from hlodiff._timing.formats import (
    FORMATS,
    HEAD_BYTES,
    NSYS_CSV,
    NSYS_JAX,
    Format,
    conversion_advice,
    format_by_name,
    format_of,
    uncompressed_name,
)
from hlodiff._wording import counted, duration, listed

__all__ = ["Profile", "is_trace", "read_profile"]

_RUN_NAME = re.compile(r"\d{4}(_\d\d){5}")
_NSYS_JAX_TRACE = "nvtx_gpu_proj_trace/trace.parquet"
_DEPTH = 6  # of folders
_SNIFFED_FOR_HLO = 200  # files at each depth
_ADVICE = (
    "Give a .xplane.pb, a trace JSON, an Nsight Systems CSV or SQLite export, an nsys-jax archive, "
    "or a profile log folder."
)


def is_trace(path: str | os.PathLike[str]) -> bool:
    """Whether this is a trace, or a folder of traces rather than of HLO. A pipe is left unread."""
    name = os.fspath(path)
    try:
        if os.path.isdir(name):
            return _holds_traces(name)
        if not os.path.isfile(name):
            return False
        file = File(name)
        return _packs_traces(file) if is_archive(file) else bool(conversion_advice(file) or format_of(file))
    except HloDiffError:  # whoever reads it will say what is wrong
        return False


def read_profile(path: str | os.PathLike[str]) -> Profile:
    """A trace file, or the newest run in a folder or archive."""
    name = os.fspath(path)
    with paused_gc():
        if os.path.isdir(name):
            files = [file for level in _levels(name) for file in level if format_by_name(file)]
            profile = _read_newest(name, files)
        elif is_archive(file := File.at(name)):
            files = unpack(file, lambda member: format_by_name(File(member)) is not None)
            profile = _read_newest(name, files)
        elif kind := format_of(file) or format_by_name(file):
            profile = _read(kind, [file])
        else:
            advice = conversion_advice(file) or _ADVICE
            raise HloDiffError(f"{file.label}: this is not a profiler trace that hlodiff reads. {advice}")
        profile = without_autotuning(profile)
        lacking = tuple(_what_is_lacking(profile))
    return replace(profile, notes=profile.notes + lacking) if lacking else profile


def _what_is_lacking(profile: Profile) -> Iterator[str]:
    source = profile.source
    if hidden := sum(total.ps for label, total in profile.totals.items() if label.kernel == WHOLE_GRAPH):
        yield (
            f"{source} has {duration(hidden / PS_PER_NS)} in CUDA graphs that were traced as a whole, which "
            "hides their kernels. Add --xla_gpu_enable_command_buffer= to XLA_FLAGS, or record with "
            "`nsys profile --cuda-graph-trace=node`."
        )
    if profile.totals:
        return
    if profile.spans:
        yield (
            f"{source} has no per-op events, so only whole runs are measured there. Some releases, like "
            "jax 0.6.2 on CPU, record none."
        )
    else:
        yield (
            f"{source} has no per-op events and no runs, so nothing is measured on that side. "
            "Run the program and wait for its result inside the trace."
        )


def _holds_traces(folder: str) -> bool:
    """Whichever lies nearer to the top decides. At the very top, HLO wins."""
    if os.path.exists(os.path.join(folder, _NSYS_JAX_TRACE)):
        return True
    for depth, level in enumerate(_levels(folder)):
        has_hlo = any(map(_is_hlo, level[:_SNIFFED_FOR_HLO]))
        if has_hlo and depth == 0:
            return False
        if any(format_by_name(file) and format_of(file) for file in level):
            return True
        if has_hlo:
            return False
    return False


def _is_hlo(file: File) -> bool:
    if re.match(r"(\d+\.)?module_\d+\.", file.name):
        return True
    if format_by_name(file):
        return False
    return re.search(rb"(^|\s)HloModule |## BEGIN_GRAPH", file.head(HEAD_BYTES)) is not None


def _packs_traces(archive: File) -> bool:
    """Told by the names alone, so that nothing is held in memory."""
    members: list[File] = []

    def note(name: str) -> bool:
        members.append(File(name))
        return False

    unpack(archive, note)
    if any(_NSYS_JAX_TRACE in member.label for member in members):
        return True
    if any(re.search(r"module_\d+\.|\.(hlo|txt)\b", member.name) for member in members):
        return False
    return any(kind and kind.name_suffices for kind in map(format_by_name, members))


def _levels(folder: str) -> Iterator[list[File]]:
    """The files in a folder, then those one level down, and so on."""
    folders, seen = [folder], {os.path.realpath(folder)}
    for _ in range(_DEPTH):
        readable = [each for each in folders if each == folder or os.access(each, os.R_OK | os.X_OK)]
        listings = [files_in(each) for each in readable]
        yield [file for files, _ in listings for file in files]
        inner = {os.path.realpath(each): str(each) for _, below in listings for each in below}
        folders = [given for real, given in inner.items() if real not in seen]
        seen.update(inner)


def _read_newest(source: str, files: list[File]) -> Profile:
    if any(_NSYS_JAX_TRACE in file.label for file in files):
        return _read_nsys_jax(source, [file for file in files if format_by_name(file) is NSYS_JAX])
    runs: dict[str, dict[Format, list[File]]] = {}
    for file in files:
        if kind := format_of(file):
            runs.setdefault(os.path.dirname(file.label), {}).setdefault(kind, []).append(file)
    if not runs:
        raise HloDiffError(f"{source}: no profiler trace is in here. {_ADVICE}")
    newest = max(runs, key=lambda run: _age(run, runs[run]))
    kind = min(runs[newest], key=FORMATS.index)
    hosts = _without_repeats(runs[newest][kind])
    profile = _read(kind, hosts)
    notes = []
    if len(runs) > 1:
        notes.append(f"{source} holds {counted(len(runs), 'profile run')}; using the newest, {newest}.")
    if len(hosts) > 1 and kind is not NSYS_CSV:  # that reader says which of them it uses
        notes.append(f"{newest}: {listed(file.name for file in hosts)} are read as the hosts of one profile.")
    return replace(profile, source=source, notes=(*notes, *profile.notes))


def _read_nsys_jax(source: str, files: list[File]) -> Profile:
    roots = sorted(
        {file.label.partition(_NSYS_JAX_TRACE)[0] for file in files if _NSYS_JAX_TRACE in file.label}
    )
    if len(roots) > 1:
        problem = f"this holds the output of several nsys-jax processes or runs ({listed(roots)})"
        raise HloDiffError(f"{source}: {problem}. Name one, or merge them with nsys-jax-combine.")
    return replace(_read(NSYS_JAX, files), source=source, has_dump=True)


def _without_repeats(files: list[File]) -> list[File]:
    """The Perfetto file repeats the events of the others, and an unpacked file those of the packed one."""
    distinct = list({uncompressed_name(file): file for file in files}.values())
    return [file for file in distinct if not file.name.startswith("perfetto_trace")] or distinct[:1]


def _age(run: str, files: dict[Format, list[File]]) -> tuple[str, float, str]:
    """The time in the folder's name counts first, because copying changes the times of files."""
    name = os.path.basename(run)
    changed = [os.path.getmtime(file.label) for some in files.values() for file in some if file.data is None]
    return name if _RUN_NAME.fullmatch(name) else "", max(changed, default=0), run


def _read(kind: Format, files: list[File]) -> Profile:
    read = import_module(f"hlodiff._timing.readers.{kind.reader}").read
    # Only these readers can tell several hosts from several tables of one.
    hosts: list[Profile] = [read(*files)] if kind in (NSYS_CSV, NSYS_JAX) else [read(file) for file in files]
    return Profile.of_hosts(hosts)
