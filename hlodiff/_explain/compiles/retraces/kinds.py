"""The kinds of cause that a recompile can have, and what to do about each."""

from __future__ import annotations

from typing import NamedTuple


class CauseKind(NamedTuple):
    rule: str
    headline: str
    advice: str
    jax_advice: str = ""  # where JAX needs other advice than PyTorch/XLA

    def headline_for(self, is_jax: bool) -> str:
        if not is_jax or self.rule != "constant-baked-in":
            return self.headline
        headline = self.headline if self is SLICE else CONSTANT.headline  # the others are PyTorch/XLA's ways
        return f"{headline} In JAX that is usually a static argument."

    def advice_for(self, is_jax: bool) -> str:
        return self.jax_advice if is_jax and self.jax_advice else self.advice


_STATIC_ADVICE = (
    "Pass the value as an ordinary argument, not a static one or one that the function closes over."
)
JITTED_ANEW = "Probably the same program is jitted anew, or an unused static argument or a weak type changes."

GROWTH = CauseKind(
    "graph-growth",
    "The graph keeps growing: it holds the work of earlier iterations too.",
    "End each iteration with torch_xla.sync() (xm.mark_step() in older releases).",
)
UNROLLING = CauseKind(
    "graph-growth",
    "The graph keeps growing: each trace holds more work than the one before.",
    "Look for a list or an inner loop that gets longer with each step, and give it a fixed size.",
    "Write the loop with jax.lax.scan or fori_loop, or jit only its body.",
)
SHAPE = CauseKind(
    "shape-changed",
    "A shape changed.",
    "Pad to one size or to a few buckets. For a short last batch, pass drop_last=True to the DataLoader.",
    "Pad to one size or to a few buckets.",
)
DTYPE = CauseKind(
    "dtype-changed",
    "A type changed.",
    "Cast to one type, and keep mixed precision the same in every step.",
)
SHARDING = CauseKind(
    "sharding-changed", "The sharding changed.", "Shard each input the same way in every step."
)
SLICE = CauseKind(
    "constant-baked-in",
    "A slice index is baked into the graph, so each new index compiles again.",
    "Index on the host and move the result, or index with a device tensor (torch.index_select).",
    "Use jax.lax.dynamic_slice with the index as an ordinary argument.",
)
SPECIAL_SCALAR = CauseKind(
    "constant-baked-in",
    "A Python scalar is baked into the graph when it is 0 or 1; any other value is an input.",
    "This costs one compile for each of the two values. To avoid it, keep the value in a device tensor "
    "made from a list: torch.tensor([value]).to(device).",
    _STATIC_ADVICE,
)
MERGED_SCALARS = CauseKind(
    "constant-baked-in",
    "Equal scalars are merged into one input, so the graph changes when two of them happen to be equal.",
    "Keep the value that varies in a device tensor made from a list: torch.tensor([value]).to(device).",
)
CONSTANT = CauseKind(
    "constant-baked-in",
    "A value is baked into the graph, so each new value compiles again.",
    "Compute it on the host and move it to the device as a tensor.",
    _STATIC_ADVICE,
)
BRANCH = CauseKind(
    "branch-changed",
    "The code took another path.",
    "Each path compiles once. If there are many, compute both sides and choose with torch.where.",
    "Each path compiles once. If there are many, use jax.lax.cond or jnp.where.",
)
READ = CauseKind(
    "value-read",
    "A value is read in the middle of a step, which runs the pending work as a graph of its own.",
    "Read it after the step's barrier, or in xm.add_step_closure. Reads include .item(), .cpu(), print, "
    "`if tensor` and operations that fall back to the CPU.",
)
HIDDEN_CONSTANT = CauseKind(
    "below-hlo",
    "The HLO text is the same, but it prints large constants as {...}, and one of them probably changed.",
    "Build the values on the host and move them to the device as a tensor.",
    _STATIC_ADVICE,
)
SAME_TEXT = CauseKind(
    "below-hlo",
    "The HLO is the same, so the cause is nothing that HLO shows.",
    "Run the graph the same way each time: always at a barrier, and with the same tensors updated in place.",
    "Call jax.jit once, outside the loop, and do not mix Python scalars and arrays in one argument. "
    "JAX_EXPLAIN_CACHE_MISSES=1 prints what differed.",
)
UNEXPLAINED = CauseKind(
    "unexplained",
    "The dump does not hold enough to say why this compiled.",
    "Dump a whole run with XLA_SAVE_TENSORS_FMT=hlo XLA_IR_DEBUG=1 XLA_HLO_DEBUG=1.",
    "Dump the run again.",
)
