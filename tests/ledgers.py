"""Ledgers of programs that are small enough to work out on paper."""

from hlodiff._compare.modules import Aligner
from hlodiff._edits.model import Edits
from hlodiff._inputs.build import BuildEntry
from hlodiff._ledger.memory import comparable_memories
from hlodiff._ledger.module import Ledger, RowSet
from hlodiff._ledger.pricing import ModuleSide, priced
from tests.hlo import ADD, module


def entry(body, helpers="", header=", is_scheduled=true"):
    parsed = module(body, ADD + helpers, header)
    return BuildEntry("test", lambda: parsed)


def independent(**sizes):
    """Each keyword is a unary opcode, which makes a result of that many floats from an argument of its own."""
    lines = [
        f"p{n} = f32[{size}] parameter({n})\n{opcode} = f32[{size}] {opcode}(p{n})\n"
        for n, (opcode, size) in enumerate(sizes.items())
    ]
    shapes = ", ".join(f"f32[{size}]" for size in sizes.values())
    return entry(f"{''.join(lines)}ROOT r = ({shapes}) tuple({', '.join(sizes)})")


def ledger_of(before, after, timing=None):
    alignment = Aligner(before, after)()
    sides = zip((before, after), comparable_memories(before, after))
    inputs = (ModuleSide(side, [side] if side else [], memory=memory) for side, memory in sides)
    return Ledger(alignment, *priced(alignment, *inputs, None, timing), Edits(), timing)


def kernels(side, *names):
    by_name = {kernel.instruction.name: kernel for kernel in side.program.kernels}
    return tuple(by_name[name] for name in names)


def rows(ledger, *names, **more):
    """The time rows of these kernels of the new side."""
    return RowSet(frozenset(ledger.row_of[kernel] for kernel in kernels(ledger.after, *names)), **more)
