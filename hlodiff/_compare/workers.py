"""Compares the large modules of a folder in several processes."""

from __future__ import annotations

import os
import signal
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, NamedTuple

from hlodiff._align.modules import Outline, pair_modules
from hlodiff._compare.modules import ComparedPair, ModulePair, compare_modules
from hlodiff._compare.paired_builds import EntryPair
from hlodiff._cost.devices import Device
from hlodiff._errors import HloDiffError
from hlodiff._explain.catalogue import RuleSet
from hlodiff._inputs.build import Build, BuildEntry

if TYPE_CHECKING:
    from multiprocessing.connection import Connection

# In the two files. A smaller pair is compared before a process has started.
_LEAST_BYTES_FOR_A_WORKER = 1 << 20
_USUAL_COMPRESSION = 10  # how much smaller than its text a compressed file or protobuf is
_POLL_SECONDS = 0.05  # how soon an idle worker notices that the main process is gone
_computing = threading.Event()  # set while a worker compares, when it can exit without a result half sent


class WorkerResult(NamedTuple):
    before: Outline
    after: Outline
    pair: ComparedPair


def compare_in_workers(
    before: Build,
    after: Build,
    rules: RuleSet,
    workers: int,
    progress: Callable[[str], None],
    device: Device | None = None,
) -> dict[EntryPair, WorkerResult]:
    """Compares the large modules that will probably be paired."""
    guesses = _likely_large_pairs(before, after) if workers > 1 else []
    if len(guesses) < 2:
        return {}
    from concurrent.futures import ProcessPoolExecutor
    from concurrent.futures.process import BrokenProcessPool
    from multiprocessing import get_context

    done: dict[EntryPair, WorkerResult] = {}
    context = get_context("spawn")  # forking is unsafe in a process that has loaded JAX
    reader, writer = context.Pipe(duplex=False)
    # However this block is left, `writer` closes first, which ends the workers at once.
    with (
        ProcessPoolExecutor(min(workers, len(guesses)), context, _exit_when_closed, (reader,)) as pool,
        reader,
        writer,
    ):
        with _interrupts_blocked():
            futures = {
                p: pool.submit(_work, *p, rules, device) for p in sorted(guesses, key=_size, reverse=True)
            }
        for number, (pair, future) in enumerate(futures.items(), 1):
            progress(f"comparing large module {number} of {len(futures)}")
            try:
                done[pair] = future.result()
            except (HloDiffError, BrokenProcessPool, MemoryError):
                continue  # the main process tries again, and reports what goes wrong
    return done


def outlines_of(results: Mapping[EntryPair, WorkerResult]) -> dict[BuildEntry, Outline]:
    sides = (zip(pair, (result.before, result.after)) for pair, result in results.items())
    return {entry: outline for side in sides for entry, outline in side if entry}


def _likely_large_pairs(before: Build, after: Build) -> list[tuple[BuildEntry, BuildEntry]]:
    """Nothing is parsed yet, so a file's size stands in for its hash. A wrong guess only wastes work."""
    sides = [[entry for entry in build.entries if entry.file] for build in (before, after)]
    befores, afters = ([Outline(e.name, str(e.file.size)) for e in side if e.file] for side in sides)
    indices = pair_modules(befores, afters, same_name_only=True)
    pairs = ((sides[0][a], sides[1][b]) for a, b in indices if a is not None and b is not None)
    return [pair for pair in pairs if _size(pair) >= _LEAST_BYTES_FOR_A_WORKER]


@contextmanager
def _interrupts_blocked() -> Iterator[None]:
    """Workers that start meanwhile inherit this, and so print no traceback on Ctrl-C."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    previous = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous)


def _exit_when_closed(pipe: Connection) -> None:
    """Ends this worker when the main process closes its end of the pipe, or is killed."""
    from multiprocessing import parent_process

    parent = parent_process()

    def wait() -> None:
        with suppress(OSError):
            pipe.poll(None)
        # A living parent would wait for ever for the rest of a result that is half sent.
        while parent and parent.is_alive() and not _computing.wait(_POLL_SECONDS):
            pass
        os._exit(0)

    threading.Thread(target=wait, daemon=True).start()


def _size(pair: tuple[BuildEntry, BuildEntry]) -> int:
    return sum(
        entry.file.size * (1 if entry.file.name.endswith(".txt") else _USUAL_COMPRESSION)
        for entry in pair
        if entry.file
    )


def _work(before: BuildEntry, after: BuildEntry, rules: RuleSet, device: Device | None) -> WorkerResult:
    _computing.set()
    try:
        before.share_with(after)
        (compared,) = compare_modules([ModulePair.of(before, after)], rules, device=device)
        return WorkerResult(Outline.of(before.module), Outline.of(after.module), compared)
    finally:
        _computing.clear()
