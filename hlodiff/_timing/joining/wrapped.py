"""Finds asynchronous instructions whose label is a name that the HLO text does not hold.

A trace names the instruction inside an async wrapper. Most prints fold the two into one `all-to-all-start`,
and keep only the wrapper's name.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence

from hlodiff._ir.kernels import Kernel, Program
from hlodiff._ir.opcodes import COLLECTIVES, base_opcode
from hlodiff._timing.events import Label
from hlodiff._timing.names import is_collective, stem

_COLLECTIVE = "collective"  # one family, since JAX names them in its own words, like `psum`


def asynchronous(program: Program) -> dict[str, list[Kernel]]:
    """The work that is started asynchronously, by family, in schedule order."""
    found: dict[str, list[Kernel]] = {}
    for kernel in program.kernels:
        opcode = base_opcode(kernel.instruction.form)
        if kernel.role == "work" and _start(kernel).instruction.opcode.endswith("-start"):
            found.setdefault(_COLLECTIVE if opcode in COLLECTIVES else opcode, []).append(kernel)
    return found


def family(label: Label) -> str:
    if is_collective(label):
        return _COLLECTIVE
    name = stem(label.op)
    return "fusion" if name.endswith("fusion") or name.startswith("wrapped-") else name


def unwrap(
    families: Mapping[str, list[Kernel]], launched: Sequence[Label], exact: Mapping[Label, Kernel]
) -> dict[Label, Kernel]:
    """Pairs, in order, the unknown names among one device's events with the work that no label names."""
    named = set(exact.values())
    found: dict[str, Kernel] = {}
    unknown = {
        label: family(label) for label in dict.fromkeys(launched) if label.exact and label not in exact
    }
    for name, kernels in families.items():
        free = [kernel for kernel in kernels if kernel not in named and _start(kernel) not in named]
        own = {label for label in unknown if unknown[label] == name}
        if free and len(free) == len({label.op for label in own}):
            pairs = dict(zip(_in_run_order(launched, own, free, exact), free))
            if not any(_contradicts(op, kernel) for op, kernel in pairs.items()):
                found.update(pairs)
    return {label: found[label.op] for label in unknown if label.op in found}


def _in_run_order(
    launched: Sequence[Label], own: set[Label], free: list[Kernel], exact: Mapping[Label, Kernel]
) -> list[str]:
    """A trace may begin in the middle of a run, so the order is rotated until it begins where a run does."""
    counts = Counter(label.op for label in launched if label in own)
    order = list(counts)
    known = [(exact[label].index, at) for at, label in enumerate(launched) if label in exact]
    # Neighbours are the last resort, since asynchronous work may start after kernels that follow it.
    is_whole = counts[order[0]] * free[-1].trips == counts[order[-1]] * free[0].trips
    if not known or (is_whole and known[0] == min(known)):
        return order
    first, at = min(known)
    earlier = len({label.op for label in launched[:at] if label in own})
    turn = (earlier - sum(kernel.index < first for kernel in free)) % len(order)
    return order[turn:] + order[:turn]


def _start(kernel: Kernel) -> Kernel:
    return kernel.parent if kernel.parent and kernel.parent.instruction.opcode == "async-start" else kernel


def _contradicts(op: str, kernel: Kernel) -> bool:
    return stem(op) in COLLECTIVES and stem(op) != base_opcode(kernel.instruction.form)
