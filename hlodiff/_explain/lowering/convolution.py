"""A convolution that no CPU library takes."""

from __future__ import annotations

from collections.abc import Iterator

from hlodiff._cost.matmuls import is_naive_on_cpu
from hlodiff._explain.explainer import Defect, Explanation
from hlodiff._explain.neighbours import serving
from hlodiff._explain.phrases import repeats
from hlodiff._ledger.pricing import PricedProgram


def _naive_convolutions(side: PricedProgram) -> Iterator[Explanation]:
    for kernel, convolution in side.instructions("convolution") if side.device.backend == "cpu" else ():
        if len(convolution.operands) < 2 or not is_naive_on_cpu(convolution, kernel, side.program.optimized):
            continue
        element_type = convolution.shape.element_type
        if element_type in ("f16", "f32"):
            why = f"its layout, {convolution.form.string('dim_labels')}, is not channels-last"
            advice = "Give it channels-last operands: dimension_numbers=('NHWC', 'HWIO', 'NHWC')."
        else:
            why, advice = f"they have none for {element_type}", "Compute it in f32."
        yield Explanation(
            f"The convolution {kernel.name} runs as a naive loop{repeats(kernel)}: no CPU library takes it, "
            f"because {why}.",
            (kernel,),
            advice,
            kind="naive",
            focus=convolution,
            serving=serving(side, [kernel]),
        )


NAIVE_CONVOLUTION = Defect("naive-convolution", "", _naive_convolutions, opcodes=("convolution",))
