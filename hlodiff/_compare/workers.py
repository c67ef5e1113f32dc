"""Compares the large modules of a folder in several processes."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from hlodiff._align.matching import buckets
from hlodiff._align.modules import Outline
from hlodiff._compare.modules import compare_modules
from hlodiff._compare.result import ModuleDiff
from hlodiff._errors import HloDiffError
from hlodiff._explain.catalogue import RuleSet
from hlodiff._inputs.build import Build, Entry

_WORTH_A_PROCESS = 1 << 20  # bytes in the two files


class Done(NamedTuple):
    before: Outline
    after: Outline
    result: ModuleDiff
    notes: list[str]


def compare_ahead(
    before: Build, after: Build, rules: RuleSet, jobs: int, progress: Callable[[str], None]
) -> dict[tuple[Entry, Entry], Done]:
    """Compares the modules that will probably be paired: those of one name, in order.

    The real pairing needs hashes, and so comes afterwards. A wrong guess only wastes its result.
    """
    named = buckets(before.entries, after.entries, lambda e: e.file and e.name, lambda e: e.file and e.name)
    guesses = [pair for olds, news in named for pair in zip(olds, news) if _size(pair) >= _WORTH_A_PROCESS]
    if jobs < 2 or len(guesses) < 2:
        return {}
    from concurrent.futures import ProcessPoolExecutor
    from concurrent.futures.process import BrokenProcessPool
    from multiprocessing import get_context

    done = {}
    # Forking is unsafe in a process that has loaded JAX.
    with ProcessPoolExecutor(min(jobs, len(guesses)), get_context("spawn")) as pool:
        futures = {
            pair: pool.submit(_work, *pair, rules) for pair in sorted(guesses, key=_size, reverse=True)
        }
        for number, (pair, future) in enumerate(futures.items(), 1):
            progress(f"comparing large module {number} of {len(futures)}")
            try:
                done[pair] = future.result()
            except (HloDiffError, BrokenProcessPool):
                continue  # the main process tries again, and reports what goes wrong
    return done


def _size(pair: tuple[Entry, Entry]) -> int:
    return sum(
        entry.file.size * (1 if entry.file.name.endswith(".txt") else 10) for entry in pair if entry.file
    )


def _work(before: Entry, after: Entry, rules: RuleSet) -> Done:
    before.share_with(after)
    result, notes = compare_modules(before, after, rules)
    return Done(Outline.of(before.module), Outline.of(after.module), result, notes)
