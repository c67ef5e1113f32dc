"""Bytes and text from files, pipes and archives, however they were packed or encoded.

Archives are read in memory. Nothing is ever extracted to disk.
"""

from __future__ import annotations

import codecs
import io
import json
import os
import re
import sys
from collections.abc import Callable, Hashable, Iterator
from importlib import import_module
from operator import attrgetter
from pathlib import Path
from typing import IO, Any

from hlodiff._errors import HloDiffError, LimitError
from hlodiff._limits import UNPACKED_BYTES, UNPACKED_RATIO

_CHUNK_BYTES = 1 << 20  # read at a time
_SHORT_BYTES = 1 << 16  # a file up to this size is read in one go; as much of any file tells its format
_READ_BINARY = os.O_RDONLY | getattr(os, "O_BINARY", 0)  # only Windows has a text mode
# By the bytes that a file starts with, the standard module that unpacks it.
_COMPRESSORS = {
    b"\x1f\x8b": "gzip",
    b"\xfd7zXZ\x00": "lzma",
    **{b"BZh%d1A" % level: "bz2" for level in range(1, 10)},
}
_COMPRESSED_STARTS = tuple(_COMPRESSORS)
_LONGEST_MAGIC = max(map(len, _COMPRESSORS))
_ALWAYS_ALLOWED_BYTES = 512 << 20  # unpacked; below this, no ratio of compression is suspicious
_UNCHECKED_BYTES = 256 << 20  # unpacked and held in memory before the rest is checked against the limits
_UNDECODABLE = "backslashreplace"  # such bytes become escapes, so that two different ones stay different
_ZIP_MAGIC = (b"PK\x03\x04", b"PK\x05\x06")
_TAR_HEADER, _TAR_MAGIC_AT = 512, 257  # bytes
_NAMED_LIKE_HLO = re.compile(r"(?:module_\d[^/]*|\.hlo|\.txt)$")


class File:
    """A file on disk, or one held in memory because it came from a pipe or an archive."""

    __slots__ = ("_whole", "data", "label", "name", "problem")

    def __init__(self, label: str, data: bytes | None = None, problem: str = "") -> None:
        self.label = label  # for messages; also the path, when `data` is None
        self.name = label.replace("\\", "/").rpartition("/")[2]
        self.data = data
        self.problem = problem  # why it cannot be read, if that is known beforehand
        self._whole = data  # its stored bytes, if they are at hand

    def __repr__(self) -> str:
        return f"<File {self.label}>"

    @classmethod
    def at(cls, path: str | os.PathLike[str]) -> File:
        name = os.fspath(path)
        if name == "-":
            if sys.stdin is None:
                raise HloDiffError("<stdin>: standard input is closed. Name a file in place of -.")
            return cls("<stdin>", _collect(sys.stdin.buffer, "<stdin>"))
        if os.path.isfile(name):
            return cls(name)
        with cls(name)._raw() as stream:  # a pipe can be read only once
            return cls(name, _collect(stream, name))

    @property
    def size(self) -> int:
        try:
            return os.path.getsize(self.label) if self._whole is None else len(self._whole)
        except OSError:
            return 0

    @property
    def modified(self) -> float:
        """0 if that is not known."""
        try:
            return os.path.getmtime(self.label) if self.data is None else 0
        except OSError:
            return 0

    def _raw(self, buffering: int = -1) -> IO[bytes]:
        if self.problem:
            raise HloDiffError(f"{self.label}: {self.problem}")
        try:
            return open(self.label, "rb", buffering) if self.data is None else io.BytesIO(self.data)
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", None) or error
            raise HloDiffError(f"{self.label}: {cause}. Check the path and its permissions.") from None

    def chunks(self, on_cut: Callable[[], None] | None = None) -> Iterator[bytes]:
        """The decompressed content. A stream that ends early is an error, unless `on_cut` is given."""
        with self._raw() as raw:
            start = raw.read(_LONGEST_MAGIC)
            raw.seek(0)
            codec = next((name for magic, name in _COMPRESSORS.items() if start.startswith(magic)), None)
            stream: Any = import_module(codec).open(raw) if codec else raw
            unpacked = UnpackedBytes(self.label, raw.tell if codec else None)
            try:
                while chunk := stream.read1(_CHUNK_BYTES):
                    unpacked.count_bytes(len(chunk))
                    yield chunk
            except EOFError:
                if on_cut is None:
                    raise HloDiffError(
                        f"{self.label}: the compressed data ends early. Copy it again."
                    ) from None
                on_cut()
            except (HloDiffError, MemoryError):
                raise
            except Exception as error:  # each codec has error types of its own
                raise HloDiffError(f"{self.label}: cannot be read ({error}). Copy it again.") from None

    def head(self, size: int = _SHORT_BYTES) -> bytes:
        start = b""
        for chunk in self.chunks(lambda: None):
            start += chunk
            if len(start) >= size:
                break
        return start[:size]

    def text_head(self, size: int = _SHORT_BYTES) -> str:
        """The start as text, for telling what a file is."""
        start = self.head(size)
        return start.decode(_encoding(start), "replace").replace("\r", "")

    def read(self) -> bytes:
        return b"".join(self._kept_chunks(None))

    def _kept_chunks(self, on_cut: Callable[[], None] | None) -> Iterator[bytes]:
        """For a caller that keeps them all: a file past the limits is refused before it fills the memory."""
        count, checked = 0, False
        for chunk in self.chunks(on_cut):
            count += len(chunk)
            if count > _UNCHECKED_BYTES and not checked:
                for _ in self.chunks(lambda: None):
                    pass
                checked = True
            yield chunk

    def text_chunks(self, on_cut: Callable[[], None] | None = None) -> Iterator[str]:
        """The content as text, with `\\n` line ends and no byte-order mark."""
        return _decoded(self.chunks(on_cut))

    def _stored_start(self) -> bytes | None:
        """All of a short file as it is stored, and more than `_SHORT_BYTES` of any other. None on failure."""
        if self.problem:
            return None
        if self._whole is not None:
            return self._whole[: _SHORT_BYTES + 1]
        # A dump has thousands of tiny files, for which `open` takes longer than the system calls.
        try:
            descriptor = os.open(self.label, _READ_BINARY)
            try:
                start = b""
                while len(start) <= _SHORT_BYTES and (
                    more := os.read(descriptor, _SHORT_BYTES + 1 - len(start))
                ):
                    start += more
                return start
            finally:
                os.close(descriptor)
        except (OSError, ValueError):  # whoever reads it in full says what is wrong
            return None

    def fingerprint(self) -> Hashable:
        """Equal for equal files, and seldom for others. A short file is kept, to be read only this once."""
        start = self._stored_start()
        if start is None or len(start) > _SHORT_BYTES:
            return start, self.size
        self._whole = start
        return start

    def short_text(self) -> str | None:
        """The text of a short, uncompressed file with Unix line ends, as most of a dump are. Else None."""
        content = self._stored_start()
        if content is None or len(content) > min(_SHORT_BYTES, UNPACKED_BYTES.value):
            return None
        if content.startswith(_COMPRESSED_STARTS) or b"\r" in content:
            return None
        return content.decode(_encoding(content), _UNDECODABLE)

    def kept_text_chunks(self, on_cut: Callable[[], None] | None = None) -> Iterator[str]:
        """Like `text_chunks`, for a caller that keeps them all."""
        return _decoded(self._kept_chunks(on_cut))

    def text(self, on_cut: Callable[[], None] | None = None) -> str:
        return self.short_text() or "".join(self.kept_text_chunks(on_cut))

    def json_text(self) -> str:
        """JSON has no escape for a stray byte, so such a byte becomes U+FFFD here."""
        return "".join(_decoded(self._kept_chunks(None), "replace"))

    def same_bytes(self, other: File) -> bool:
        """As they are stored, without unpacking them. False if either cannot be read."""
        start = self._stored_start()
        if start is None or start != other._stored_start():
            return False
        if len(start) <= _SHORT_BYTES:
            return True
        try:
            with self._raw(0) as own, other._raw(0) as theirs:
                while (chunk := own.read(_SHORT_BYTES)) == theirs.read(_SHORT_BYTES):
                    if not chunk:
                        return True
        except (HloDiffError, OSError):
            pass
        return False


class UnpackedBytes:
    """Counts unpacked bytes against the limits. `packed` tells how many bytes they have come from."""

    def __init__(self, label: str, packed: Callable[[], int] | None) -> None:
        self._label, self._spent = label, 0
        self._most = UNPACKED_BYTES.value
        self._packed = None if os.environ.get(UNPACKED_BYTES.variable) else packed
        self._ratio = UNPACKED_RATIO.value

    def count_bytes(self, count: int) -> None:
        self._spent += count
        if self._spent > self._most:
            problem = f"unpacks to more than {self._most:,} bytes. {UNPACKED_BYTES.advice}"
            raise LimitError(f"{self._label}: {problem}")
        if self._packed and self._spent > max(_ALWAYS_ALLOWED_BYTES, self._packed() * self._ratio):
            problem = f"unpacks to more than {self._ratio:,} times its size. {UNPACKED_RATIO.advice}"
            raise LimitError(f"{self._label}: {problem}")


def _encoding(start: bytes) -> str:
    # A log that was truncated while its writer held it open starts with zeros, which would pass for UTF-32.
    if start.startswith(b"\0\0\0\0"):
        return "utf-8"
    return json.detect_encoding(start)  # it tells UTF-8, -16 and -32 apart in any text, not only JSON


def _decoded(chunks: Iterator[bytes], errors: str = _UNDECODABLE) -> Iterator[str]:
    decoder = None
    for chunk in chunks:
        if decoder is None:
            characters = codecs.getincrementaldecoder(_encoding(chunk))(errors)
            decoder = io.IncrementalNewlineDecoder(characters, translate=True)
        yield decoder.decode(chunk)
    if decoder:
        yield decoder.decode(b"", final=True)


def _collect(stream: IO[bytes], label: str) -> bytes:
    unpacked, chunks = UnpackedBytes(label, None), []
    try:
        while chunk := stream.read(_CHUNK_BYTES):
            unpacked.count_bytes(len(chunk))
            chunks.append(chunk)
    except OSError as error:
        raise HloDiffError(f"{label}: cannot be read: {error.strerror}. Name a file in its place.") from None
    return b"".join(chunks)


def is_archive(file: File) -> bool:
    start = file.head(_TAR_HEADER)
    return start.startswith(_ZIP_MAGIC) or start.startswith(b"ustar", _TAR_MAGIC_AT)


def unpack(archive: File, wanted: Callable[[str], bool]) -> list[File]:
    """The files of a zip or tar archive whose paths are wanted. No link is followed out of the archive."""
    from hlodiff._inputs.archives import tar_members, zip_members

    size = archive.size
    count_bytes = UnpackedBytes(archive.label, lambda: size).count_bytes
    try:
        if archive.head(4) in _ZIP_MAGIC:
            with archive._raw() as raw:
                compressed_again = raw.read(4) not in _ZIP_MAGIC
                members = zip_members(
                    io.BytesIO(archive.read()) if compressed_again else raw, wanted, count_bytes
                )
        else:
            members = tar_members(archive.chunks(), wanted, count_bytes)
    except (HloDiffError, MemoryError):
        raise
    except Exception as error:  # damaged archives raise errors of many kinds
        raise HloDiffError(f"{archive.label}: cannot be unpacked ({error}). Pack or copy it again.") from None
    files = [File(f"{archive.label}/{path}", content) for path, content in members.contents.items()]
    for path in members.links:
        content = members.follow(path)
        if content is not None:
            files.append(File(f"{archive.label}/{path}", content))
        elif _NAMED_LIKE_HLO.search(path):
            problem = "is a link to a file outside the archive. Pack the file itself (tar -h)."
            files.append(File(f"{archive.label}/{path}", b"", problem))
    return sorted(files, key=lambda file: file.label)


def files_in(folder: str | os.PathLike[str]) -> tuple[list[File], list[Path]]:
    """The files and the sub-folders directly in a folder, by name, without hidden ones."""
    try:
        entries = sorted(os.scandir(folder), key=attrgetter("name"))
    except OSError as error:
        raise HloDiffError(f"{folder}: {error.strerror}. Check the path and its permissions.") from None
    files, folders = [], []
    for entry in entries:
        if entry.name.startswith("."):
            continue
        # A broken link stays in, so that it is reported as unreadable and not as a removed module.
        if entry.is_file() or (entry.is_symlink() and not os.path.exists(entry.path)):
            files.append(File(entry.path))
        elif entry.is_dir():
            folders.append(Path(entry.path))
    return files, folders
