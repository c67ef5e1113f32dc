"""A collective that the kernels around it no longer hide."""

from __future__ import annotations

from collections.abc import Iterator

from hlodiff._cost.overlap import starter
from hlodiff._explain.explainer import Explanation, Regression
from hlodiff._ir.kernels import Kernel
from hlodiff._ir.opcodes import base_opcode
from hlodiff._ledger.module import Ledger
from hlodiff._ledger.pricing import Priced
from hlodiff._wording import counted, size


def _overlap(side: Priced, kernel: Kernel) -> list[Kernel]:
    """The kernels that run while this collective does."""
    start = starter(kernel)
    marked_sync = any(k.instruction.form.setting("is_sync") for k in (start, kernel))
    if marked_sync or not start.instruction.opcode.endswith("-start"):
        return []
    end = start
    while later := [k for k in end.consumers if k.role == "continuation"]:
        end = later[0]
    between = side.program.kernels[start.index + 1 : min(end.index, start.index + 1000)]
    return [k for k in between if k.role == "work" and k is not kernel]


def _made_sync(ledger: Ledger) -> Iterator[Explanation]:
    if not (ledger.old.program.module.scheduled and ledger.new.program.module.scheduled):
        return
    olds = {kernel: collective for kernel, collective, _ in ledger.old.collectives}
    for kernel, collective, count in ledger.new.collectives:
        kind = base_opcode(collective.form)
        partners = [
            k for k in ledger.counterparts([kernel]) if k in olds and base_opcode(olds[k].form) == kind
        ]
        hidden = min((_overlap(ledger.old, k) for k in partners), key=len, default=[])
        if hidden and not _overlap(ledger.new, kernel):
            yield Explanation(
                f"Nothing runs during the {kind} {starter(kernel).name} ({size(count)}), "
                f"where the other build overlaps it with {counted(len(hidden), 'kernel')}.",
                (starter(kernel),),
                serving=(kernel,),
                focus=collective,
                kind=kind,
            )


COLLECTIVE_MADE_SYNC = Regression(
    "collective-made-sync",
    "Check --xla_gpu_enable_latency_hiding_scheduler and the async collective flags, "
    "and look for a new dependency on its result.",
    _made_sync,
)
