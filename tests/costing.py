"""Prices small modules on a chip whose rates are known."""

from hlodiff._cost.devices import DEVICES
from hlodiff._cost.program import ProgramCosts
from hlodiff._ir.kernels import Program
from tests.hlo import ADD, fused, module

MIB = 1 << 20
BIG = "f32[1000000]"
SCHEDULED = ", is_scheduled=true"
# Three quarters of the peaks, for each nanosecond.
HBM, LINK, PCIE, VECTOR, BF16 = (0.75 * peak for peak in (3352, 450, 64, 67e3, 989e3))
CPU_MEMORY, CPU_VECTOR, CPU_MATMUL = (0.75 * peak for peak in (12, 50, 80))


def costs(body, helpers="", device="h100", header=SCHEDULED, **more):
    return ProgramCosts(Program(module(body, ADD + helpers, header)), DEVICES[device], **more)


def last(body, helpers="", device="h100", header=SCHEDULED):
    return costs(body, helpers, device, header).times[-1]


def arguments(*shapes):
    return "".join(
        f"{name} = {shape} parameter({n})\n" for n, (name, shape) in enumerate(zip("abcde", shapes))
    )


def fusion(shapes, body, result, kind="kind=kLoop", device="h100"):
    names = ", ".join("abcde"[: len(shapes)])
    return last(
        f"{arguments(*shapes)}y = {result} fusion({names}), {kind}, calls=f",
        fused("f", arguments(*shapes) + body),
        device,
    )


DOT = "dot(a, b), lhs_contracting_dims={1}"
LOOP = fused("body", "p = f32[4] parameter(0)\nn = f32[4] negate(p)") + fused(
    "test", "p = f32[4] parameter(0)\nq = pred[] is-finite(p)"
)


def loop(trips):
    counted = f', backend_config={{"known_trip_count":{{"n":"{trips}"}}}}' if trips else ""
    return f"while(b), condition=test, body=body{counted}"
