"""The members of zip and tar archives, read in memory. Damage raises whatever error its reader has."""

from __future__ import annotations

import io
import posixpath
import stat
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import IO, Any

_MOST_LINKS = 8  # followed in a row; it also ends a loop of links


@dataclass
class Members:
    """By path. As on extraction, a later member replaces an earlier one of its name."""

    contents: dict[str, bytes] = field(default_factory=dict)
    links: dict[str, str] = field(default_factory=dict)

    def follow(self, link: str) -> bytes | None:
        """What a link stands for, if that is a file in the same archive."""
        for _ in range(_MOST_LINKS):
            link = self.links.get(link, link)
        return self.contents.get(link)

    def add_symlink(self, path: str, target: str) -> None:
        self.links[path] = posixpath.normpath(posixpath.join(posixpath.dirname(path), target))


def zip_members(
    stream: IO[bytes], wanted: Callable[[str], bool], count_bytes: Callable[[int], None]
) -> Members:
    members = Members()
    with zipfile.ZipFile(stream) as zipped:
        chosen = [
            m for m in zipped.infolist() if not m.filename.endswith(("/", "\\")) and wanted(_path(m.filename))
        ]
        count_bytes(sum(member.file_size for member in chosen))  # zipfile never reads past that size
        for member in chosen:
            path, content = _path(member.filename), zipped.read(member)
            if stat.S_ISLNK(member.external_attr >> 16):  # the upper half holds the Unix mode
                members.add_symlink(path, content.decode(errors="replace"))
            else:
                members.contents[path] = content
    return members


def tar_members(
    chunks: Iterator[bytes], wanted: Callable[[str], bool], count_bytes: Callable[[int], None]
) -> Members:
    members, stream = Members(), _CheckedStream(chunks)
    with tarfile.open(fileobj=stream, mode="r|") as tar:
        for member in tar:
            count_bytes(member.size + tarfile.BLOCKSIZE)
            path = _path(member.name)
            if member.isdir() or not wanted(path):
                continue
            if member.issym():
                members.add_symlink(path, member.linkname)
            elif member.islnk():
                members.links[path] = _path(member.linkname)
            elif member.isfile() and (content := tar.extractfile(member)):
                members.contents[path] = content.read()
        stream.check_end(tar.offset)
    return members


def _path(name: str) -> str:
    """Some Windows tools write backslashes."""
    return posixpath.normpath(name.replace("\\", "/")).lstrip("/")


class _CheckedStream(io.RawIOBase):
    """A stream that knows where its data stops. tarfile takes a cut or garbled header for the end."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._current = chunks, io.BytesIO()
        self._length = 0
        self._data_end = 0  # only zeros follow

    def readinto(self, buffer: Any) -> int:
        while not (count := self._current.readinto(buffer)) and self._advance():
            pass
        return count

    def _advance(self) -> bool:
        chunk = next(self._chunks, b"")
        if data := chunk.rstrip(b"\0"):
            self._data_end = self._length + len(data)
        self._length += len(chunk)
        self._current = io.BytesIO(chunk)
        return bool(chunk)

    def check_end(self, offset: int) -> None:
        """A whole archive has only zeros after its last member. Reading them also checks a gzip's CRC."""
        while self._advance():
            pass
        if self._length < offset + tarfile.BLOCKSIZE:
            raise tarfile.ReadError("it ends early")
        if self._data_end > offset:
            raise tarfile.ReadError(f"it is damaged after byte {offset:,}")
