"""Chooses the files to read in a folder or archive, and hands them to the reader of their format."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from importlib import import_module

from hlodiff._errors import HloDiffError
from hlodiff._inputs.files import File, is_archive, unpack
from hlodiff._limits import paused_gc
from hlodiff._timing.autotuning import without_autotuning
from hlodiff._timing.events import PS_PER_NS, WHOLE_GRAPH, Profile
from hlodiff._timing.formats import (
    FORMATS,
    NSYS_CSV,
    NSYS_JAX,
    NSYS_JAX_TRACE,
    Format,
    conversion_advice,
    files_by_depth,
    format_by_name,
    format_of,
    uncompressed_name,
)
from hlodiff._wording import counted, duration, listed

_RUN_NAME = re.compile(r"\d{4}(_\d\d){5}")
_ADVICE = (
    "Give a .xplane.pb, a trace JSON, an Nsight Systems CSV or SQLite export, an nsys-jax archive, "
    "or a profile log folder."
)


def load_profile(name: str) -> Profile:
    with paused_gc():
        if os.path.isdir(name):
            files = [file for level in files_by_depth(name) for file in level if format_by_name(file)]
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


def _read_newest(source: str, files: list[File]) -> Profile:
    if any(NSYS_JAX_TRACE in file.label for file in files):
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
        {file.label.partition(NSYS_JAX_TRACE)[0] for file in files if NSYS_JAX_TRACE in file.label}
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
