"""What a tree of folders is: one dump, the processes of one job, or a suite of models."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

from hlodiff._errors import HloDiffError
from hlodiff._inputs.dump_names import is_dump_file, is_stage_file
from hlodiff._inputs.files import File, is_archive
from hlodiff._inputs.folders import Folder
from hlodiff._inputs.module_texts import looks_like_hlo
from hlodiff._inputs.setup import RECORD_NAME
from hlodiff._inputs.stablehlo import is_stablehlo
from hlodiff._inputs.torch_dump import is_torch_dump
from hlodiff._wording import natural_key

_MEANT_AS_HLO = re.compile(r"\.hlo(?:txt)?(?:\.\w+){0,2}$|_optimizations\.txt")
_MEANT_AS_MLIR = re.compile(r"\.(?:mlir|mlirbc|stablehlo)(?:\.(?:gz|xz|bz2))?$")
_MEANT_AS_ARCHIVE = re.compile(r"\.(?:zip|tgz|tar(?:\.\w+)?)$")
_MOST_LEVELS = 8  # of sub-folders that are searched for a dump; it also ends a loop of links
_PROCESS = re.compile(
    r"(?:(?<![a-z])(?:rank|proc(?:ess)?|pid|host|node|worker|task|replica)(?:_?id)?[-_=.]?|-w-)\d", re.I
)
_FILE_OF_A_PROCESS = re.compile(r"(?:rank|process|worker|host)[-_]?\d|\.\d{1,5}(?:\.(?:gz|xz|bz2))?$")
_HOST_AND_PID = re.compile(r".+_\d+")


class Suite(NamedTuple):
    models: dict[str, Folder]
    skipped: list[str]  # files and folders that hold no dump
    errors: dict[str, str]  # by model, why its archive or folder cannot be opened


def innermost(folder: Folder, stop_above_dump: bool = False) -> Folder:
    """Steps into a lone sub-folder, such as the one that an archive wraps around its content."""
    for _ in range(_MOST_LEVELS):
        if len(folder.folders) != 1 or _is_one_job(folder) or len(_children(folder)) > 1:
            break
        (open_folder,) = folder.folders.values()
        inner = open_folder()
        if stop_above_dump and _is_one_job(inner):
            break
        folder = inner
    return folder


def suite_in(folder: Folder, depth: int = _MOST_LEVELS) -> Suite:
    """The dump folders and archives below a folder. None count if it holds a dump of its own."""
    suite = Suite({}, [], {})
    if _is_one_job(folder):
        return suite
    children = _children(folder)
    suite.skipped.extend(file.name for file in folder.files if file.name not in children)
    for name, open_child in children.items():
        try:
            child = open_child()
            inner = innermost(child)
        except HloDiffError as error:
            suite.errors[name] = str(error)
            continue
        # An empty folder stays in, so that a model whose dump failed is reported.
        if _is_one_job(inner) or not (inner.files or inner.folders):
            suite.models[name] = inner
            continue
        nested = suite_in(child, depth - 1) if depth else Suite({}, [], {})
        suite.models.update({f"{name}/{model}": dump for model, dump in nested.models.items()})
        suite.errors.update({f"{name}/{model}": error for model, error in nested.errors.items()})
        suite.skipped.extend([f"{name}/{other}" for other in nested.skipped] if nested.models else [name])
    return suite


def processes_in(folder: Folder) -> dict[str, Callable[[], Folder]]:
    """What each process of a job dumped, in the order of their names. Empty for any other folder."""
    if any(map(is_stage_file, folder.files)):
        return {}
    found = _under_each_module(folder) or _in_sibling_folders(folder) or _in_sibling_files(folder)
    return dict(sorted(found.items(), key=lambda item: natural_key(item[0])))


def _under_each_module(folder: Folder) -> dict[str, Callable[[], Folder]]:
    """`--xla_dump_hlo_to_subfolder` writes MODULE/HOST_PID/, and leaves some files at the top."""
    files: defaultdict[str, list[File]] = defaultdict(list)
    others = dict(folder.folders)
    for name in (name for name in folder.folders if not name.startswith("module_")):
        for process, open_process in _opened(folder.folders[name]).folders.items():
            dumped = _opened(open_process).files if _HOST_AND_PID.fullmatch(process) else []
            if any(is_dump_file(file) and f".{name}." in file.name for file in dumped):
                files[process] += dumped
                others.pop(name, None)
    return {
        process: partial(Folder, f"{folder.label} ({process})", [*own, *folder.files], others)
        for process, own in files.items()
    }


def _opened(open_folder: Callable[[], Folder]) -> Folder:
    try:
        return open_folder()
    except HloDiffError:  # it then stays among the sub-folders that are named as not read
        return Folder("", [], {})


def _in_sibling_folders(folder: Folder) -> dict[str, Callable[[], Folder]]:
    """Sub-folders with names like rank0, process_1 or worker-2, or numbered from 0."""
    children = _children(folder)
    processes = {name: child for name, child in children.items() if _PROCESS.search(name)}
    numbered = {name: child for name, child in children.items() if name.isascii() and name.isdecimal()}
    if not processes and sorted(map(int, numbered)) == list(range(len(numbered))):
        processes = numbered
    if len(processes) < 2 or not _differ_only_in_numbers(processes) or _holds_hlo(folder):
        return {}
    if any(_has_dump(child) for name, child in children.items() if name not in processes):
        return {}
    return processes if any(map(_has_dump, processes.values())) else {}


def _in_sibling_files(folder: Folder) -> dict[str, Callable[[], Folder]]:
    """Files like rank0.hlo, and PyTorch/XLA's dumps, whose names end in the device's number."""
    own = [file for file in folder.files if _FILE_OF_A_PROCESS.search(file.name) and is_hlo(file)]
    if (
        len(own) < 2
        or not _differ_only_in_numbers(file.name for file in own)
        or sum(map(is_hlo, folder.files)) > len(own)
    ):
        return {}
    if not all(_PROCESS.search(file.name) or _is_torch_dump(file) for file in own):
        return {}
    return {file.name: partial(Folder, file.label, [file], {}) for file in own}


def _is_torch_dump(file: File) -> bool:
    try:
        return is_torch_dump(file)
    except HloDiffError:
        return True  # reported when it is read


def _differ_only_in_numbers(names: Iterable[str]) -> bool:
    return len({re.sub(r"\d+", "", name) for name in names}) == 1


def _has_dump(open_folder: Callable[[], Folder]) -> bool:
    try:
        folder = open_folder()
        return _is_one_job(folder) or _is_one_job(innermost(folder))
    except HloDiffError:
        return True  # reported when it is read


def _children(folder: Folder) -> dict[str, Callable[[], Folder]]:
    archives = {file.name: partial(Folder.in_archive, file) for file in folder.files if _is_packed(file)}
    return {**folder.folders, **archives}


def _is_packed(file: File) -> bool:
    if _MEANT_AS_ARCHIVE.search(file.name):
        return True
    try:
        return not is_dump_file(file) and not _MEANT_AS_HLO.search(file.name) and is_archive(file)
    except HloDiffError:
        return False


def _is_one_job(folder: Folder) -> bool:
    return _holds_hlo(folder) or bool(processes_in(folder))


def _holds_hlo(folder: Folder) -> bool:
    return any(map(is_dump_file, folder.files)) or any(is_hlo(f) or holds_stablehlo(f) for f in folder.files)


def is_hlo(file: File) -> bool:
    if file.name == RECORD_NAME or _MEANT_AS_ARCHIVE.search(file.name):
        return False
    if _MEANT_AS_HLO.search(file.name):
        return True
    try:
        start = file.text_head()
    except HloDiffError:
        return True  # reported when it is read
    return "\x00" not in start and (looks_like_hlo(start) or is_torch_dump(file))


def holds_stablehlo(file: File) -> bool:
    if _MEANT_AS_MLIR.search(file.name):
        return True
    try:
        return not _MEANT_AS_ARCHIVE.search(file.name) and is_stablehlo(file.text_head())
    except HloDiffError:
        return False
