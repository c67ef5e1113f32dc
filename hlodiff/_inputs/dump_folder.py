"""The build in one `--xla_dump_to` folder, and what that folder lacks."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NoReturn

from hlodiff._errors import HloDiffError
from hlodiff._inputs.build import Build, BuildEntry, Gap, Stage
from hlodiff._inputs.dump_names import ModuleFiles, is_dump_file, is_stage_file, module_name, named_like_hlo
from hlodiff._inputs.files import File
from hlodiff._inputs.folders import Folder
from hlodiff._inputs.module_files import PROTO_NAME, read_file
from hlodiff._inputs.setup import RECORD_NAME, read_record
from hlodiff._inputs.shared_folder import copies_by_others, same_result
from hlodiff._wording import counted, listed

_BELONGS_TO_DUMP = re.compile(r"(?:\d+\.)?module_\d|.*_\d{13}$|profile$|plugins$")
_NUMBER_AND_NAME = re.compile(r"(?:\d+\.)?module_(\d{1,12})\.(.*?)(?:\.cl_\d+)?")
_TEXT = re.compile(r"\.(?:hlo|txt)(?:\.(?:gz|xz|bz2|zst))?$")
_HEADER = b"HloModule"
_ANOTHER_PROCESS = "another process"


def from_dump(label: str, folder: Folder, modules: list[ModuleFiles], stage: Stage | None) -> Build:
    record = next((file for file in folder.files if file.name == RECORD_NAME), None)
    _complete_setups(folder, modules, record)
    copies = copies_by_others(modules)
    entries: list[BuildEntry] = []
    only_unoptimized, lacking, duplicates = [], [], []
    for module in modules:
        original = copies.get(module)
        if original and same_result(original, module):
            duplicates.append(module.name)
            continue
        own = _entries(module, stage)
        entries += [replace(entry, process=_ANOTHER_PROCESS) for entry in own] if original else own
        if not own:
            lacking.append(module.name or "a module")
        elif stage is None and not module.optimized:
            only_unoptimized.append(module.name or "a module")
    # Files that look like HLO, but were renamed or packed in an unknown way.
    regular = {file for module in modules for file in (module.unoptimized, *module.optimized)}
    misnamed = [f for f in folder.files if f not in regular and named_like_hlo(f) and not is_stage_file(f)]
    of_stage = [
        file for file in misnamed if ("before_optimizations" in file.name) == (stage == "unoptimized")
    ]
    unread = _without_readable_copy(of_stage, entries)
    if not entries and not unread:
        which = f"{stage} " if stage else "final "
        raise HloDiffError(
            f"{label}: has no {which}HLO. Leave out --stage, or for per-pass files use `hlodiff passes`."
        )
    entries += [BuildEntry(file.label, partial(_refuse, file), module_name(file)) for file in unread]
    notes = list(
        _notes_on_ignored_files(label, folder, modules, {f.name for f in misnamed}, {f.name for f in unread})
    )
    if only_unoptimized:
        notes.append(
            f"{label}: no optimized HLO for {listed(only_unoptimized)}; reading the unoptimized HLO."
        )
    if lacking:
        notes.append(f"{label}: left out, having no {stage or 'final'} HLO: {listed(lacking)}.")
    if duplicates:
        notes.append(
            f"{label}: several processes or runs seem to have written to this folder. Left out "
            f"{counted(len(duplicates), 'copy', 'copies')} of {listed(duplicates)} under another number. "
            "Give each its own folder, as `hlodiff record` does."
        )
    gaps = [Gap(name, _no_hlo(label, name, stage)) for name in lacking]
    gaps += [Gap(name, _no_hlo(label, name, stage), harmless_if_mutual=True) for name in only_unoptimized]
    gaps += _failed_run(label, record, notes)
    reused = len({module.number for module in modules}) < len(modules)
    return Build(label, tuple(entries), tuple(notes), gaps=tuple(dict.fromkeys(gaps)), reused=reused)


def _complete_setups(folder: Folder, modules: list[ModuleFiles], record: File | None) -> None:
    """Adds what is not in files with the module's own number."""
    requests = {
        (int(found[1]), found[2]): open_folder
        for name, open_folder in folder.folders.items()
        if (found := _NUMBER_AND_NAME.fullmatch(name))
    }
    # A TPU's topology lies in a sub-folder for each module, and one serves for all.
    inner = (open_folder() for name, open_folder in folder.folders.items() if ".cl_" in name)
    topology = next((file for f in inner for file in f.files if file.name == "topology.textproto"), None)
    for module in modules if requests or record else ():
        device = topology if module.backend == "tpu" else module.setup.device
        request = requests.get((module.number, module.name))
        module.setup = replace(module.setup, device=device, record=record, request=request)


def _entries(module: ModuleFiles, stage: Stage | None) -> list[BuildEntry]:
    unoptimized = _entry(module, module.unoptimized, "unoptimized") if module.unoptimized else None
    if module.optimized and stage != "unoptimized":
        return [_entry(module, file, "optimized", unoptimized) for file in module.optimized]
    return [unoptimized] if unoptimized and stage != "optimized" else []


def _entry(
    module: ModuleFiles, file: File, stage: Stage, unoptimized: BuildEntry | None = None
) -> BuildEntry:
    optimized = stage == "optimized"
    return BuildEntry(
        source=file.label,
        read=partial(read_file, file),
        name=module.name,
        stage=stage,
        backend=module.backend,
        file=file,
        unoptimized=unoptimized,
        setup=module.setup,
        memory_file=module.memory if optimized else None,
        side_files=tuple(module.files) if optimized else (),
        from_protobuf=bool(PROTO_NAME.search(file.name)),
        number=module.number,
    )


def _without_readable_copy(misnamed: list[File], entries: list[BuildEntry]) -> list[File]:
    """The misnamed files whose module would be missed. A backup beside a file that is read is harmless."""

    def stem(file: File) -> str:
        return file.name[file.name.find("module_") :].partition("_optimizations")[0]

    read = {stem(entry.file) for entry in entries if entry.file} if misnamed else set()
    return [file for file in misnamed if "module_" in file.name and stem(file) not in read]


def _refuse(file: File) -> NoReturn:
    raise HloDiffError(
        f"{file.label}: is not read, because XLA gives no HLO file such a name. "
        "Unpack it, give it back its name (module_N.NAME.*_optimizations.txt), or remove it."
    )


def _notes_on_ignored_files(
    label: str, folder: Folder, modules: list[ModuleFiles], misnamed: set[str], refused: set[str]
) -> Iterator[str]:
    owned = {file for module in modules for file in module.files}
    ignored = [
        name
        for file in folder.files
        if (name := file.name) not in refused
        and (name in misnamed or (file not in owned and _may_be_hlo(file)))
    ]
    if ignored:
        yield f"{label}: not named like dump files, so not read: {listed(ignored)}."
    if inner := [name for name in folder.folders if not _BELONGS_TO_DUMP.match(name)]:
        yield f"{label}: sub-folders are not read: {listed(inner)}."


def _may_be_hlo(file: File) -> bool:
    if not is_dump_file(file):
        return bool(_TEXT.search(file.name))
    try:
        return bool(_TEXT.search(file.name)) and file.head(len(_HEADER)) == _HEADER
    except HloDiffError:
        return True


def _no_hlo(label: str, name: str, stage: Stage | None) -> str:
    if stage == "unoptimized":
        return f"{label} has no unoptimized HLO for {name}. Dump again with the compilation cache off."
    return f"{label} has no final HLO for {name}, as when the compiler dies or is stopped. Dump it again."


def _failed_run(label: str, record: File | None, notes: list[str]) -> list[Gap]:
    try:
        status = read_record(record).get("exit_status") if record else 0
    except HloDiffError as error:
        notes.append(str(error))
        return []
    if not status:
        return []
    notes.append(f"{label}: the recorded program ended with status {status}, so modules may be missing.")
    return [Gap(f"exit status {status}", notes[-1], harmless_if_mutual=True)]
