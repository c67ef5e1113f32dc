"""The `hlodiff` process. It imports little, so that Ctrl-C is handled almost from the start."""

from __future__ import annotations

import gc
import sys
from collections.abc import Sequence

from hlodiff._cli.exit_codes import INTERRUPTED, SIGNAL_BASE

_OBJECTS_BETWEEN_COLLECTIONS = 200_000  # Python's own 700 has it rescan the modules while they are imported


def run(arguments: Sequence[str]) -> int:
    """Runs one command line and returns its exit status."""
    try:
        from hlodiff._cli.commands import dispatch

        return dispatch(arguments)
    except KeyboardInterrupt:
        return INTERRUPTED


def main() -> None:
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        import signal

        from hlodiff._cli.streams import guarded

        # As an exception, so that temporary files are removed and child processes ended on the way out.
        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(SIGNAL_BASE + number))
        status = guarded(lambda: run(sys.argv[1:]))
    except KeyboardInterrupt:
        status = INTERRUPTED
    gc.freeze()  # spares a last collection, which would walk every instruction that was read
    sys.exit(status)
