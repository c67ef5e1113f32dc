"""How often loops and branches run their kernels."""

import pytest
from pytest import approx

from hlodiff._cost.devices import DEVICES
from hlodiff._cost.program import ProgramCosts
from hlodiff._cost.runs import KnownRuns
from hlodiff._ir.kernels import Program
from tests.costing import (
    LOOP,
    arguments,
    costs,
    loop,
)
from tests.hlo import fused, module


@pytest.mark.parametrize(
    ("trips", "device", "runs", "launch_ns"),
    [
        (7, "h100", [1, 0, 7], 7 * 2200),
        (7, "cpu", [1, 7, 7], 1400),
        (None, "h100", [1, 10, 10], 10 * (8000 + 2 * 2200)),
    ],
    ids=["a GPU counts on the host", "a CPU runs the condition", "unknown length"],
)
def test_how_often_a_loop_runs(trips, device, runs, launch_ns):
    priced = costs(f"{arguments('f32[]', 'f32[4]')}w = f32[4] {loop(trips)}", LOOP, device)
    assert priced.runs == runs
    assert (priced.total.ns - priced.total.busy_ns, priced.total.launches) == approx(
        (launch_ns, sum(runs[1:]))
    )
    assert (priced.total.bytes, priced.total.flops) == ((trips or 1) * 49, (trips or 1) * 5)


def test_what_is_known_replaces_a_guess_but_not_a_count():
    def runs(trips, known):
        program = Program(module(f"{arguments('f32[]', 'f32[4]')}w = f32[4] {loop(trips)}", LOOP))
        return ProgramCosts(program, DEVICES["cpu"], known(program.kernels[0])).runs[1:]

    assert runs(None, lambda w: KnownRuns({w: 3})) == [3, 3]
    assert runs(None, lambda w: KnownRuns({}, {2: 5})) == [10, 5]
    assert runs(7, lambda w: KnownRuns({w: 3}, {2: 5})) == [7, 7]


def test_branches_share_the_runs_of_their_conditional():
    other = fused("other", "p = f32[4] parameter(0)\nm = f32[4] abs(p)")
    body = (
        f"{arguments('s32[]', 'f32[4]')}y = f32[4] conditional(a, b, b), branch_computations={{body, other}}"
    )
    priced = costs(body, LOOP + other)
    assert (priced.runs, priced.total.ns - priced.total.busy_ns, priced.total.bytes) == (
        [1, 0.5, 0.5],
        approx(10_200),
        64,
    )
    assert costs(body, LOOP + other, known=KnownRuns({}, {1: 0.9, 2: 0.1})).runs == [1, 0.9, 0.1]


def test_a_small_loop_on_cpu_is_one_launch():
    whole = fused("whole", f"{arguments('f32[]', 'f32[4]')}w = f32[4] {loop(7)}")
    call = f"{arguments('f32[]', 'f32[4]')}y = f32[4] call(a, b), to_apply=whole"
    small = costs(call + ', frontend_attributes={xla_cpu_small_call="true"}', LOOP + whole, "cpu").total
    assert (small.launches, small.ns - small.busy_ns) == approx((1, 100))
    assert costs(call, LOOP + whole, "cpu").total.launches == 14
