"""Bytes and text from files, pipes and archives, however they were packed or encoded.

Archives are read in memory. Nothing is ever extracted to disk.
"""

from __future__ import annotations

import codecs
import io
import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from hlodiff._errors import HloDiffError, LimitError
from hlodiff._limits import UNPACKED_BYTES, UNPACKED_RATIO

_CHUNK = 1 << 20
_COMPRESSORS = {
    b"\x1f\x8b": "gzip",
    b"\xfd7zXZ\x00": "lzma",
    **{b"BZh%d1A" % level: "bz2" for level in range(1, 10)},
}
_ALWAYS_ALLOWED = 512 << 20  # below this, no ratio is suspicious


@dataclass(frozen=True, slots=True)
class File:
    """A file on disk, or one held in memory because it came from a pipe or an archive."""

    label: str  # for messages; also the path, when `data` is None
    data: bytes | None = field(default=None, repr=False)

    @classmethod
    def at(cls, path: str | os.PathLike[str]) -> File:
        name = os.fspath(path)
        if name == "-":
            return cls("<stdin>", _collect(sys.stdin.buffer, "<stdin>"))
        if os.path.isfile(name):
            return cls(name)
        with cls(name)._raw() as stream:  # a pipe can be read only once
            return cls(name, _collect(stream, name))

    @property
    def name(self) -> str:
        return self.label.replace("\\", "/").rpartition("/")[2]

    @property
    def size(self) -> int:
        try:
            return os.path.getsize(self.label) if self.data is None else len(self.data)
        except OSError:
            return 0

    def _raw(self) -> IO[bytes]:
        try:
            return open(self.label, "rb") if self.data is None else io.BytesIO(self.data)
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", None) or error
            raise HloDiffError(f"{self.label}: {cause}. Check the path and its permissions.") from None

    def chunks(self, on_cut: Callable[[], None] | None = None) -> Iterator[bytes]:
        """The decompressed content. A stream that ends early is an error, unless `on_cut` is given."""
        with self._raw() as raw:
            start = raw.read(6)
            raw.seek(0)
            codec = next((name for magic, name in _COMPRESSORS.items() if start.startswith(magic)), None)
            stream: Any = __import__(codec).open(raw) if codec else raw
            budget = Budget(self.label, self.size if codec else None)
            try:
                while chunk := stream.read1(_CHUNK):
                    budget.spend(len(chunk))
                    yield chunk
            except EOFError:
                if on_cut is None:
                    raise HloDiffError(
                        f"{self.label}: the compressed data ends early. Copy it again."
                    ) from None
                on_cut()
            except HloDiffError:
                raise
            except Exception as error:  # each codec has error types of its own
                raise HloDiffError(f"{self.label}: cannot be read ({error}). Copy it again.") from None

    def head(self, size: int = 1 << 16) -> bytes:
        start = b""
        for chunk in self.chunks(lambda: None):
            start += chunk
            if len(start) >= size:
                break
        return start[:size]

    def text_head(self, size: int = 1 << 16) -> str:
        """The start as text, for telling what a file is."""
        start = self.head(size)
        return start.decode(encoding_of(start), "replace").replace("\r", "")

    def read(self) -> bytes:
        return b"".join(self.chunks())

    def text_chunks(self, on_cut: Callable[[], None] | None = None) -> Iterator[str]:
        """The content as text, with `\\n` line ends and no byte-order mark."""
        decoder = None
        for chunk in self.chunks(on_cut):
            decoder = decoder or _decoder(chunk)
            yield decoder.decode(chunk)
        if decoder:
            yield decoder.decode(b"", final=True)

    def text(self, on_cut: Callable[[], None] | None = None) -> str:
        return "".join(self.text_chunks(on_cut))


class Budget:
    """Counts unpacked bytes against the limits."""

    def __init__(self, label: str, packed: int | None) -> None:
        self._label, self._spent = label, 0
        self._limit, self._most = UNPACKED_BYTES, UNPACKED_BYTES.value
        if packed is not None and not os.environ.get(UNPACKED_BYTES.variable):
            by_ratio = max(_ALWAYS_ALLOWED, packed * UNPACKED_RATIO.value)
            if by_ratio < self._most:
                self._limit, self._most = UNPACKED_RATIO, by_ratio

    def spend(self, count: int) -> None:
        self._spent += count
        if self._spent > self._most:
            raise LimitError(
                f"{self._label}: unpacks to more than {self._most:,} bytes. {self._limit.advice}"
            )


def encoding_of(start: bytes) -> str:
    if start.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    for encoding, zeros, letters in (
        ("utf-16-le", start[1:16:2], start[:16:2]),
        ("utf-16-be", start[:16:2], start[1:16:2]),
    ):
        if len(zeros) == 8 and not any(zeros) and all(letters):
            return encoding
    return "utf-8-sig"


def _decoder(start: bytes) -> io.IncrementalNewlineDecoder:
    # Undecodable bytes become escapes, so two different ones stay different.
    return io.IncrementalNewlineDecoder(
        codecs.getincrementaldecoder(encoding_of(start))("backslashreplace"), True
    )


def _collect(stream: IO[bytes], label: str, budget: Budget | None = None) -> bytes:
    budget, chunks = budget or Budget(label, None), []
    while chunk := stream.read(_CHUNK):
        budget.spend(len(chunk))
        chunks.append(chunk)
    return b"".join(chunks)


def is_archive(file: File) -> bool:
    start = file.head(512)
    return start.startswith((b"PK\x03\x04", b"PK\x05\x06")) or start[257:262] == b"ustar"


def unpack(archive: File, wanted: Callable[[str], bool]) -> list[File]:
    """The regular files of a zip or tar archive whose paths are wanted. Links are never followed."""
    import tarfile
    import zipfile

    budget, files = Budget(archive.label, archive.size), []
    try:
        with archive._raw() as raw:
            if archive.head(2) == b"PK":
                with zipfile.ZipFile(raw) as zipped:
                    members = [m for m in zipped.infolist() if not m.is_dir() and wanted(m.filename)]
                    budget.spend(sum(m.file_size for m in members))  # zipfile never reads past that size
                    files = [(m.filename, zipped.read(m)) for m in members]
            else:
                with tarfile.open(fileobj=raw, mode="r|*") as tar:
                    for member in tar:
                        budget.spend(member.size + 512)
                        if member.isfile() and wanted(member.name) and (stream := tar.extractfile(member)):
                            files.append((member.name, stream.read()))
    except HloDiffError:
        raise
    except Exception as error:  # damaged archives raise errors of many kinds
        raise HloDiffError(f"{archive.label}: cannot be unpacked ({error}). Pack or copy it again.") from None
    return [File(f"{archive.label}/{name.removeprefix('./')}", data) for name, data in sorted(files)]


def files_in(folder: str | os.PathLike[str]) -> tuple[list[File], list[Path]]:
    """The files and the sub-folders directly in a folder, by name, without hidden ones."""
    try:
        entries = sorted((e for e in os.scandir(folder) if not e.name.startswith(".")), key=lambda e: e.name)
    except OSError as error:
        raise HloDiffError(f"{folder}: {error.strerror}. Check the path and its permissions.") from None
    files = [File(e.path) for e in entries if e.is_file() or (e.is_symlink() and not os.path.exists(e.path))]
    return files, [Path(e.path) for e in entries if e.is_dir()]
