"""Why a graph compiled again although it reads like an earlier one."""

from __future__ import annotations

from hlodiff._explain.compiles.retraces import kinds
from hlodiff._explain.compiles.retraces.causes import (
    MOST_DETAIL_CHARACTERS,
    RecompileCause,
    distinct_lines,
    hidden_constant,
    other_header,
)
from hlodiff._inputs.torch_record import Record
from hlodiff._recompiles.steps.run import TrainingRun
from hlodiff._wording import clipped


def cause_with_same_text(run: TrainingRun, nearest: Record, record: Record) -> RecompileCause:
    before, after = run.graph(nearest), run.graph(record)
    if nearest.output_sharding != record.output_sharding:
        was = clipped(nearest.output_sharding, MOST_DETAIL_CHARACTERS) or "unsharded"
        now = clipped(record.output_sharding, MOST_DETAIL_CHARACTERS) or "unsharded"
        return RecompileCause(kinds.SHARDING, f"Outputs {was} became {now}.")
    same_roots = bool(record.root_hashes) and nearest.root_hashes == record.root_hashes
    if not after.is_hlo and not same_roots:
        return RecompileCause(kinds.UNEXPLAINED, "This format leaves out constants and attributes.")
    if cause := other_header(before, after) or (None if same_roots else hidden_constant(after)):
        return cause
    if nearest.is_barrier != record.is_barrier:
        detail = "It ran once at a barrier and once for a value read, which are compiled apart."
        return RecompileCause(kinds.SAME_TEXT, detail, distinct_lines([record.frame]))
    output_lines = distinct_lines(node.line for node in after.outputs)
    if same_roots:
        detail = "The root hashes are equal too: probably an in-place update donates an input buffer."
        return RecompileCause(kinds.SAME_TEXT, detail, output_lines)
    # A JAX module has no stack, so only these lines say which function it is.
    return (
        RecompileCause(kinds.SAME_TEXT, kinds.JITTED_ANEW, output_lines)
        if record.is_jax
        else RecompileCause(kinds.SAME_TEXT)
    )
