"""Why a graph compiled again although it reads like an earlier one."""

from __future__ import annotations

from hlodiff._explain.compiles.retraces import causes as kinds
from hlodiff._explain.compiles.retraces.causes import Cause, lines
from hlodiff._explain.compiles.retraces.reasons import hidden_constant, other_header
from hlodiff._inputs.torch_record import Record
from hlodiff._recompiles.steps.run import Run
from hlodiff._wording import clipped


def unseen_cause(run: Run, nearest: Record, record: Record) -> Cause:
    before, after = run.flow(nearest), run.flow(record)
    if nearest.output_sharding != record.output_sharding:
        old = clipped(nearest.output_sharding, 80) or "unsharded"
        new = clipped(record.output_sharding, 80) or "unsharded"
        return Cause(kinds.SHARDING, f"Outputs {old} became {new}.")
    same_roots = bool(record.root_hashes) and nearest.root_hashes == record.root_hashes
    if not after.is_hlo and not same_roots:
        return Cause(kinds.UNEXPLAINED, "This format leaves out constants and attributes.")
    if cause := other_header(before, after) or (None if same_roots else hidden_constant(after)):
        return cause
    if nearest.is_barrier != record.is_barrier:
        detail = "It ran once at a barrier and once for a value read, which are compiled apart."
        return Cause(kinds.SAME_TEXT, detail, lines([record.frame]))
    output_lines = lines(node.line for node in after.outputs)
    if same_roots:
        detail = "The root hashes are equal too: probably an in-place update donates an input buffer."
        return Cause(kinds.SAME_TEXT, detail, output_lines)
    # A JAX module has no stack, so only these lines say which function it is.
    return (
        Cause(kinds.SAME_TEXT, kinds.JITTED_ANEW, output_lines) if record.is_jax else Cause(kinds.SAME_TEXT)
    )
