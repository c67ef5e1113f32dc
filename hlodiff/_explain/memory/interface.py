"""More arguments, or more results."""

from __future__ import annotations

from hlodiff._cost.memory.liveness import BufferKind
from hlodiff._explain.memory.rise import GrownRow, MemoryCause, PeakRise, memory_symptom
from hlodiff._ir.kernels import Program
from hlodiff._ir.shape import padded_bytes
from hlodiff._wording import size


def _argument_bytes(program: Program) -> int:
    return sum(padded_bytes(parameter.shape) for parameter in program.module.entry.parameters)


def _result_bytes(program: Program) -> int:
    return padded_bytes(program.module.entry.root.shape)


def _new_or_larger(rise: PeakRise, kind: BufferKind) -> list[GrownRow]:
    rows = (row for row in rise.rows if row.after.kind == kind)
    return [row for row in rows if row.before is None or row.before.kind != kind or row.growth > 1]


def _more_outputs(rise: PeakRise) -> MemoryCause | None:
    rows, more = (
        _new_or_larger(rise, "output"),
        _result_bytes(rise.program_after) - _result_bytes(rise.program_before),
    )
    if not rise.is_explained_by(rows, more):
        return None
    return MemoryCause(
        f"The function returns {size(more)} more, and an output holds its memory for the whole run"
        f"{rise.largest_part(rows)}.",
        rows,
        "Reduce it inside the function if only a summary is needed, or donate an argument of its shape.",
    )


def _more_arguments(rise: PeakRise) -> MemoryCause | None:
    rows, more = (
        _new_or_larger(rise, "argument"),
        _argument_bytes(rise.program_after) - _argument_bytes(rise.program_before),
    )
    if not rise.is_explained_by(rows, more):
        return None
    readers = [row.after.last_reader for row in rows if row.after.last_reader]
    return MemoryCause(
        f"The function takes {size(more)} more in arguments, which are live for the whole run"
        f"{rise.largest_part(rows)}.",
        rows,
        "If this state is intended, shard it, keep it in a narrower type, or offload it to the host.",
        kernels=tuple(readers[:1]),
    )


MORE_OUTPUTS = memory_symptom(_more_outputs)
MORE_ARGUMENTS = memory_symptom(_more_arguments)
