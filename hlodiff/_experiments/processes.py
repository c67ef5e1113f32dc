"""Child processes that never outlive the experiment, and how an experiment reports its progress."""

from __future__ import annotations

import os
import signal
import subprocess
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from hlodiff._errors import HloDiffError

_TEXT: dict[str, Any] = {"encoding": "utf-8", "errors": "replace"}


@dataclass(frozen=True)
class Listener:
    note: Callable[[str], None] = lambda _: None  # a line that stays
    progress: Callable[[str], None] = lambda _: None  # a status that the next one replaces


@contextmanager
def child(command: Sequence[str], **options: Any) -> Iterator[subprocess.Popen[str]]:
    """Starts a process in a group of its own, and on leaving ends it with all that it started."""
    if os.name != "posix":
        raise HloDiffError("experiments need Linux or macOS. On Windows, use WSL.")
    options.setdefault("stdin", subprocess.DEVNULL)
    # Made in two steps: a Ctrl-C during the second would otherwise lose a process that already runs.
    process: subprocess.Popen[str] = subprocess.Popen.__new__(subprocess.Popen)
    try:
        try:
            subprocess.Popen.__init__(process, command, start_new_session=True, **_TEXT, **options)
        except OSError as error:
            raise HloDiffError(f"{command[0]}: cannot be run: {error.strerror}. Check the path.") from None
        yield process
    finally:
        if getattr(process, "pid", None):
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            with suppress(BrokenPipeError), process:
                pass  # closes the pipes and waits


def ending(status: int) -> str:
    """`status` is as `subprocess` gives it: negative for a signal."""
    if status < 0:
        return f"was ended by signal {-status} ({signal.strsignal(-status)})"
    return f"exited with {status}"
