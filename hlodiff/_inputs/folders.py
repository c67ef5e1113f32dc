"""One view of a folder on disk and of an archive."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from hlodiff._inputs.files import File, files_in, unpack

_EMITTED_CODE_ENDS = (".ll", ".ptx", ".o")  # read if they belong to a module
_OF_A_MODULE = re.compile(r"(?:\d{16}\.)?module_\d")
_NEVER_READ_ENDS = (".cubin", ".dot", ".html", ".svg", ".png", ".py", ".pyc", ".so")


def _is_wanted(path: str) -> bool:
    """False for compiler output that nothing reads, and for the litter of archivers."""
    name = path.rpartition("/")[2]
    if name.endswith(_EMITTED_CODE_ENDS):
        return _OF_A_MODULE.match(name) is not None
    return not (name.endswith(_NEVER_READ_ENDS) or name.startswith(".") or "__MACOSX/" in path)


class Folder(NamedTuple):
    label: str
    files: list[File]
    folders: dict[str, Callable[[], Folder]]  # opened only when needed

    @classmethod
    def on_disk(cls, path: str | Path) -> Folder:
        files, folders = files_in(path)
        kept = [f for f in files if _is_wanted(f.name)]
        inner = [folder for folder in folders if folder.name != "__MACOSX"]
        return cls(str(path), kept, {folder.name: partial(cls.on_disk, folder) for folder in inner})

    @classmethod
    def in_archive(cls, archive: File) -> Folder:
        return cls._of(archive.label, unpack(archive, _is_wanted))

    @classmethod
    def _of(cls, label: str, files: list[File]) -> Folder:
        here, below = [], defaultdict(list)
        for file in files:
            name, slash, _ = file.label[len(label) + 1 :].partition("/")
            if slash:
                below[name].append(file)
            else:
                here.append(file)
        # Hidden folders are left out as on disk, unless the archive was made of nothing else.
        names = [name for name in below if name == ".." or not name.startswith(".")]
        if not (names or here):
            names = list(below)
        return cls(label, here, {name: partial(cls._of, f"{label}/{name}", below[name]) for name in names})
