"""A call from the device back into Python."""

from __future__ import annotations

from collections.abc import Iterator

from hlodiff._cost.kernel_time import is_host_call
from hlodiff._explain.explainer import Defect, Explanation
from hlodiff._explain.phrases import MOST_NAME_CHARACTERS, primitive_name, repeats
from hlodiff._ledger.pricing import PricedProgram
from hlodiff._wording import clipped

_OPCODES = ("custom-call", "infeed", "outfeed", "send")


def _host_calls(side: PricedProgram) -> Iterator[Explanation]:
    for kernel, call in side.instructions(*_OPCODES):
        if is_host_call(call):
            made_by = primitive_name(call)
            what = f"Python ({clipped(made_by, MOST_NAME_CHARACTERS)})" if made_by else "Python"
            yield Explanation(
                f"{kernel.name} stops for a host callback into {what}{repeats(kernel)}. "
                "Its estimate covers the round trip, not what the Python does.",
                (kernel,),
                kind="callback",
                focus=call,
                serving=tuple(k for k in kernel.producers if k.consumers == [kernel]),
            )


HOST_CALLBACK = Defect(
    "host-callback",
    "Remove the jax.debug.print or callback from the step, or return the value and use it outside.",
    _host_calls,
    opcodes=_OPCODES,
)
