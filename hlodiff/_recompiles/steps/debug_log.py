"""What the PT_XLA_DEBUG log adds to a dump."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from hlodiff._inputs.torch_log import Log
from hlodiff._inputs.torch_record import Record
from hlodiff._wording import counted, listed

_HASH_DIGITS = 8  # enough to find a graph in the log


def log_remarks(log: Log, records: Sequence[Record]) -> Iterator[str]:
    hashes = {r.graph_hash: r for r in reversed(records) if r.graph_hash}
    logged = log.compiles + log.executions
    if not logged:
        yield f"{log.source} names no graph hash. Run with PT_XLA_DEBUG=1 (torch_xla 2.2 or later)."
        return
    if not hashes.keys() & logged.keys():
        yield (
            f"No hash in {log.source} is in the dump. Take both from one run: hashes depend on the build, "
            "XLA_FLAGS, XLA_IR_DEBUG and XLA_HLO_DEBUG."
        )
        return
    confirmed = len(hashes.keys() & log.compiles.keys())
    yield f"The log confirms {confirmed:,} of {counted(len(hashes), 'compile')}."
    if foreign := [h[:_HASH_DIGITS] for h in logged if h not in hashes]:
        yield f"The log also names {listed(foreign)}, of another device or run."
    if again := [h[:_HASH_DIGITS] for h, count in log.compiles.items() if count > 1 and h in hashes]:
        yield f"The log has {listed(again)} compiled again: by another thread or run, or after eviction."
    last = records[-1].graph_hash
    if last and log.executions and log.compiles[last] and not log.executions[last]:
        yield f"The log ends before {last[:_HASH_DIGITS]} ran: it was probably still compiling."
