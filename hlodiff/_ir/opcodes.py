"""Families of opcodes. An opcode in none of them is still read, hashed and matched."""

from __future__ import annotations

import re

from hlodiff._ir.form import Form


def _family(words: str) -> frozenset[str]:
    return frozenset(words.split())


# Never launched.
FREE = _family("parameter constant tuple get-tuple-element bitcast")
# Change where or how a value is stored, not what it is.
MOVEMENT = _family("bitcast copy reshape transpose convert broadcast copy-start")
IRREGULAR = frozenset({"gather", "scatter", "sort"})  # where they read or write depends on the data
CONTROL_FLOW = _family("while conditional")
TRANSCENDENTAL = _family(
    "acos acosh asin asinh atan2 atanh cbrt cosh cosine erf exponential exponential-minus-one log "
    "log-plus-one logistic power rsqrt sine sinh sqrt tan tanh"
)
COMMUTATIVE = _family("add and maximum minimum multiply or xor")
ELEMENTWISE = (
    TRANSCENDENTAL
    | COMMUTATIVE
    | _family(
        "abs ceil clamp compare complex count-leading-zeros divide floor imag is-finite negate not popcnt "
        "real reduce-precision remainder round-nearest-afz round-nearest-even select shift-left "
        "shift-right-arithmetic shift-right-logical sign subtract"
    )
)
COLLECTIVES = _family(
    "all-gather all-reduce all-to-all collective-broadcast collective-permute ragged-all-to-all "
    "reduce-scatter"
)
# Have `-start` and `-done` opcodes of their own; for any other operation those endings are sugar.
NATIVE_ASYNC = _family("copy all-reduce all-gather collective-permute")
SLICING = _family("slice dynamic-slice gather")

_HEAVY = {
    **{name: name for name in COLLECTIVES | _family("scatter sort fft cholesky triangular-solve topk")},
    **dict.fromkeys(("dot", "ragged-dot", "scaled-dot"), "matmul"),
    "convolution": "convolution",
    "select-and-scatter": "select-and-scatter",
}
# What a library call computes, by its target.
_LIBRARY_WORK = [
    (re.compile(pattern, re.IGNORECASE), work)
    for pattern, work in (
        (r"fmha|attention|attn", "attention"),
        (r"gemm|matmul", "matmul"),
        (r"\$conv", "convolution"),
        (r"potrf|cholesky", "cholesky"),
        (r"trsm|triangular_?solve", "triangular-solve"),
        (r"top_?k", "topk"),
        (r"sort", "sort"),
        (r"fft", "fft"),
    )
]


def base_opcode(form: Form) -> str:
    """`all-reduce` for `all-reduce-start` too."""
    return form.opcode.removesuffix("-start")


def heavy_work(form: Form) -> str | None:
    """What a costly operation computes, whichever way it is implemented. None for light ones."""
    if form.opcode != "custom-call":
        return _HEAVY.get(base_opcode(form))
    target = form.string("custom_call_target")
    return next((work for pattern, work in _LIBRARY_WORK if pattern.search(target)), "custom-call")
