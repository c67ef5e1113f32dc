"""Standard streams that may be closed, full or without a reader.

Left to itself, Python then exits with 1, which a script would read as "different".
"""

from __future__ import annotations

import errno
import io
import os
import sys
import time
from collections.abc import Callable
from typing import Any, TextIO

from hlodiff._cli.exit_codes import ERROR

_RETRY_SECONDS = 0.01  # too short to notice, and long enough not to spin on a full pipe
_LAST_STANDARD_DESCRIPTOR = 2


class _GuardedStream(io.RawIOBase):
    """Passes bytes on. After a failure, which it remembers, it drops them."""

    def __init__(self, stream: TextIO | None) -> None:
        self._raw: Any = stream and getattr(stream.buffer, "raw", stream.buffer)
        self.failure: OSError | None = None

    def writable(self) -> bool:
        return True

    def isatty(self) -> bool:
        return bool(self._raw and self._raw.isatty())

    def fileno(self) -> int:
        return int(self._raw.fileno()) if self._raw else super().fileno()

    def write(self, data: Any) -> int:
        if data and not self._raw:
            self.failure = OSError(errno.EBADF, "it is closed")
        try:
            while data and self.failure is None:
                if (count := self._raw.write(data)) is not None:
                    return int(count)
                time.sleep(_RETRY_SECONDS)  # a pipe that someone made non-blocking is full for now
        except OSError as error:
            self.failure = error
        return len(data)


def guarded(work: Callable[[], int]) -> int:
    """The status of `work`, or 2 if its output was lost. A reader that has left, like `head`, is no error."""
    _occupy_closed_descriptors()
    out = _GuardedStream(sys.stdout)
    sys.stdout, sys.stderr = _as_text(out, sys.stdout), _as_text(_GuardedStream(sys.stderr), sys.stderr)
    status = work()
    sys.stdout.flush()
    if out.failure is None or isinstance(out.failure, BrokenPipeError):
        return status
    cause = out.failure.strerror
    sys.stderr.write(f"hlodiff: error: standard output cannot be written: {cause}. Send it somewhere else.\n")
    return ERROR


def _occupy_closed_descriptors() -> None:
    """Otherwise the next file opened would become a standard stream, for a library or a child process."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= _LAST_STANDARD_DESCRIPTOR:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)


def _as_text(guard: _GuardedStream, original: TextIO | None) -> TextIO:
    encoding = original.encoding if original else "utf-8"
    return io.TextIOWrapper(io.BufferedWriter(guard), encoding, "backslashreplace", line_buffering=True)
