"""The rows of one module's ledger: their times, their buffers, and how both sides are priced."""

from dataclasses import replace
from types import SimpleNamespace

import pytest
from pytest import approx

from hlodiff._cost.choice import choose_devices
from hlodiff._cost.program import Cost
from hlodiff._ledger.figures import Accounts, Figures
from hlodiff._ledger.job import Contribution, job_of
from hlodiff._ledger.memory import comparable_memories
from hlodiff._ledger.module import RowSet
from hlodiff._ledger.pricing import code_error
from hlodiff._timing.result import ModuleTiming, Times
from tests.costing import HBM, LOOP, arguments, loop
from tests.hlo import fused
from tests.ledgers import entry, independent, kernels, ledger_of, rows


def took(before, after, **more):
    return Times(before, after, delta_ns=after - before, **more)


def timing(total, *groups, **more):
    return ModuleTiming(total, groups, 5, 5, None, None, None, **more)


def numbered(*numbers, **more):
    return RowSet(frozenset(numbers), **more)


def test_the_net_change_of_some_rows():
    ledger = ledger_of(independent(abs=1000), independent(abs=3000))
    assert ledger.net(rows(ledger, "abs")) == approx((16_000 / HBM, 16_000 / HBM, 16_000, 0, 0, 0))
    ledger = ledger_of(independent(abs=1000), independent(abs=1000, negate=500))
    assert ledger.net(rows(ledger, "negate")).ns == approx(2200 + 4000 / HBM)
    all_memory = frozenset(range(len(ledger.memory_rows)))
    assert ledger.net(RowSet(memory=all_memory, compiles=True)) == (0, 0, 0, 0, 4000, 2)
    assert ledger.backwards.net(RowSet(memory=all_memory, compiles=True)) == (0, 0, 0, 0, -4000, -2)


def test_measured_rows_add_up_and_the_rest_lies_outside_the_kernels():
    sizes = {"abs": 1, "negate": 2, "floor": 3, "ceil": 4}
    times = timing(took(500, 600), took(100, 130), took(100, 90), took(1, 9, doubt="unlike"), took(7, 7))
    ledger = ledger_of(independent(**sizes), independent(**sizes), times)
    asked = [
        numbered(0),
        numbered(0, 1, 2),
        numbered(2),
        numbered(3),
        numbered(),
        numbered(0, outside_kernels=True),
    ]
    assert [ledger.measured(some) for some in asked] == [30, 20, None, 0, None, 30 + 80]
    assert [ledger.backwards.measured(some) for some in asked] == [-30, -20, None, 0, None, -110]
    assert replace(ledger, timing=None).measured(numbered(0, outside_kernels=True)) is None
    assert (
        replace(ledger, timing=replace(times, total=Times())).measured(numbered(outside_kernels=True)) is None
    )


def test_all_the_measured_time_of_a_module_without_a_partner_is_its_change():
    for sides, times, change in (
        ((None, independent(abs=8)), Times(None, 40, doubt="one side"), 40),
        ((independent(abs=8), None), Times(40, None, doubt="one side"), -40),
    ):
        assert ledger_of(*sides, timing(times, times)).measured(numbered(0)) == change


def test_a_row_has_the_line_of_its_new_kernel_or_else_of_its_old_one():
    def at(line):
        place = f', metadata={{op_name="jit(f)/abs" source_file="a.py" source_line={line}}}' if line else ""
        return entry(f"{arguments('f32[8]')}y = f32[8] abs(a){place}")

    sides = [(at(3), at(5)), (None, at(5)), (at(3), None), (at(None), at(None))]
    assert [ledger_of(*pair).time_rows[0].location for pair in sides] == ["a.py:5", "a.py:5", "a.py:3", None]


def test_a_row_takes_the_line_of_its_costliest_kernel():
    def place(line):
        return f'metadata={{op_name="jit(f)/op" source_file="a.py" source_line={line}}}'

    start = arguments("f32[1000]")
    both = fused("f", f"{start}x = f32[1000] abs(a)\ny = f32[1000] multiply(x, a)")
    before = entry(f"{start}y = f32[1000] fusion(a), kind=kLoop, calls=f", both)
    after = entry(f"{start}x = f32[1000] abs(a), {place(1)}\ny = f32[1000] multiply(x, a), {place(2)}")
    assert [row.location for row in ledger_of(before, after).time_rows] == ["a.py:2"]


def test_loops_are_paired_where_the_trips_of_both_are_known():
    def trips(before, after):
        sides = (entry(f"{arguments('f32[]', 'f32[4]')}w = f32[4] {loop(n)}", LOOP) for n in (before, after))
        ledger = ledger_of(*sides)
        loops = *kernels(ledger.before, "w"), *kernels(ledger.after, "w")
        assert all(pair[:2] == loops for pair in ledger.loop_pairs())
        return [pair[2:] for pair in ledger.loop_pairs()], ledger.before.runs[-1], ledger.after.runs[-1]

    assert [trips(3, 7), trips(None, 7), trips(3, None)] == [([(3, 7)], 3, 7), ([], 7, 7), ([], 3, 3)]


@pytest.mark.parametrize(
    ("counts", "runs"), [(({2: 3}, {2: 5}), [3, 5]), (({2: 3}, {}), [10, 10]), (({}, {2: 5}), [10, 10])]
)
@pytest.mark.parametrize("one_program", [False, True])
def test_counted_launches_are_used_only_if_both_traces_have_them(counts, runs, one_program):
    old, new = (entry(f"{arguments('f32[]', 'f32[4]')}w = f32[4] {loop(None)}", LOOP) for _ in range(2))
    times = timing(Times(), before_launches=counts[0], after_launches=counts[1])
    ledger = ledger_of(old, old if one_program else new, times)
    assert [ledger.before.runs[2], ledger.after.runs[2]] == runs


def test_a_kibibyte_of_constants_compiles_like_one_instruction():
    def size(count):
        return ledger_of(
            None, entry(f"c = f32[{count}] constant({{...}})\ny = f32[{count}] abs(c)")
        ).after.compile_size

    assert (size(255) - size(1), size(256 * 1025) - size(1)) == (0, 1025)


class Kernel:
    index = 0


def side(ns, busy_ns, added_ns=0, runtime="thunks"):
    """One kernel that runs twice, and to which its emitted code adds `added_ns` in all."""
    code = SimpleNamespace(runtime=runtime, priced_kernels=[Kernel()], added_ns=lambda kernel: added_ns / 2)
    return SimpleNamespace(total=Cost(ns, busy_ns), runs=[2], code=code)


@pytest.mark.parametrize(
    ("old", "new", "doubt"),
    [
        (side(1000, 800, 10), side(1100, 850, 60), (50, 50)),
        (side(1000, 800), side(1900, 1700, 900), (250, 200)),
        (side(1000, 800, 60), side(950, 750, 10), (0, 0)),
        (side(1000, 800, runtime="native"), side(1000, 900, 30), (130, 30)),
        (side(1000, 800, runtime="native"), side(1800, 800), (600 + 250, 0)),
    ],
    ids=["a small rise", "at most a quarter", "a gain", "a little dispatch", "much dispatch"],
)
def test_a_rise_that_shows_only_in_emitted_code_is_in_doubt(old, new, doubt):
    assert code_error(old, new) == approx(doubt)


def memory(ledger):
    return [
        (row.before and row.before.instruction.name, row.after and row.after.instruction.name, *row[2:])
        for row in ledger.memory_rows
    ]


def test_memory_rows_start_with_the_largest_rise_and_end_with_the_slack():
    ledger = ledger_of(independent(negate=50, floor=7, abs=100), independent(negate=10, floor=7, abs=300))
    made = [row for row in memory(ledger) if row[1] not in ("p0", "p1", "p2")]
    assert made == [
        ("abs", "abs", 400, 1200),
        ("floor", "floor", 28, 28),
        ("negate", "negate", 200, 40),
        (None, None, 0, 0),
    ]
    assert ("p2", "p2", 400, 1200) in memory(ledger)
    assert memory(ledger.backwards) == [(new, old, now, was) for old, new, was, now in memory(ledger)]


def test_a_module_without_a_partner_has_all_its_buffers_on_one_side():
    one = independent(abs=10)
    assert set(memory(ledger_of(None, one))) == {
        (None, "p0", 0, 40),
        (None, "abs", 0, 40),
        (None, None, 0, 0),
    }
    assert set(memory(ledger_of(one, None))) == {
        ("p0", None, 40, 0),
        ("abs", None, 40, 0),
        (None, None, 0, 0),
    }
    assert set(memory(ledger_of(one, one))) == {
        ("p0", "p0", 40, 40),
        ("abs", "abs", 40, 40),
        (None, None, 0, 0),
    }


def test_the_results_of_one_fusion_are_paired_by_what_they_hold():
    def program(*order):
        shape = "(f32[8], f32[8])"
        body = f"{arguments('f32[8]')}u = f32[8] sine(a)\nv = f32[8] cosine(a)\nw = {shape} tuple({', '.join(order)})"
        return entry(f"{arguments('f32[8]')}y = {shape} fusion(a), kind=kLoop, calls=f", fused("f", body))

    found = ledger_of(program("u", "v"), program("v", "u")).memory_rows
    assert {(r.before.index, r.after.index) for r in found if r.after and r.after.index} == {
        ((0,), (1,)),
        ((1,), (0,)),
    }


@pytest.mark.parametrize(
    ("shape", "size"),
    [("f32[4,4]", 64), ("f16[16]", 32), ("f32[8,8]", 256), ("f16[32]", 64)],
    ids=["shape", "type", "size and rank", "size and type"],
)
def test_a_buffer_keeps_its_row_through_a_change_of(shape, size):
    before, after = (entry(f"{arguments(s)}y = {s} abs(a)") for s in ("f32[16]", shape))
    assert set(memory(ledger_of(before, after))) == {
        ("a", "a", 64, size),
        ("y", "y", 64, size),
        (None, None, 0, 0),
    }


def test_one_line_with_one_array_is_one_row_whatever_computes_it():
    def program(operation, line):
        place = f'metadata={{op_name="jit(f)/op" source_file="a.py" source_line={line}}}'
        rest = "z = f32[8] abs(a)\nr = (s32[64], f32[8]) tuple(y, z)"
        return entry(f"{arguments('f32[8]')}y = s32[64] {operation}, {place}\n{rest}")

    other = 'custom-call(a), custom_call_target="mine"'
    assert ("y", "y", 256, 256) in memory(
        ledger_of(program("iota(), iota_dimension=0", 3), program(other, 3))
    )


def test_a_buffer_that_only_one_peak_holds_still_has_its_counterpart():
    def program(sine, cosine):
        lines = [
            f"{name} = f32[{size}] {name}({operand})\nsum_{name} = f32[] reduce({name}, c), dimensions={{0}}, to_apply=sum\n"
            for name, operand, size in (("sine", "a", sine), ("cosine", "b", cosine))
        ]
        start = arguments(f"f32[{sine}]", f"f32[{cosine}]", "f32[]")
        return entry(f"{start}{''.join(lines)}r = (f32[], f32[]) tuple(sum_sine, sum_cosine)")

    found = memory(ledger_of(program(1000, 100), program(1000, 5000)))
    assert [row for row in found if row[0] in ("sine", "cosine")] == [
        ("cosine", "cosine", 0, 20_000),
        ("sine", "sine", 4000, 0),
    ]


def test_a_peak_with_temporaries_is_not_compared_with_one_without():
    body = f"{arguments('f32[8]')}y = f32[8] abs(a)"
    scheduled, unscheduled = entry(body), entry(body, header="")
    assert comparable_memories(scheduled, unscheduled) == (None, None, [], [])
    assert memory(ledger_of(scheduled, unscheduled)) == []
    for before in (unscheduled, entry(body, header="")):
        old, new, *remarks = comparable_memories(before, unscheduled)
        assert (old.peak, new.peak, remarks) == (64, 64, [[], []])


def test_each_copy_of_a_constant_is_compiled():
    def size(count):
        constants = "".join(f"{name} = f32[{count}] constant({{...}})\n" for name in "cd")
        return ledger_of(None, entry(f"{constants}y = f32[{count}] add(c, d)")).after.compile_size

    assert size(2560) - size(1) == 20


@pytest.mark.parametrize(
    ("traced", "chip"),
    [("NVIDIA A100-SXM4-40GB", ("a100", "trace")), ("A chip of our own", ("h100", "default"))],
)
def test_a_trace_names_the_chip_if_it_is_a_known_one(traced, chip):
    ((device, evidence),) = choose_devices([independent(abs=8)], [traced], None)
    assert (device.name, evidence) == chip


ESTIMATED = Accounts(Figures(ns=100), Figures(ns=100))


@pytest.mark.parametrize(
    ("paired", "after", "sure"),
    [(True, 200, False), (False, 125, False), (False, 126, True), (False, 74, True)],
)
def test_without_a_partner_only_a_change_of_over_a_quarter_is_beyond_noise(paired, after, sure):
    parts = [
        Contribution("main", ESTIMATED, paired, Times(100, None), (5, 0)),
        Contribution("main", ESTIMATED, paired, Times(None, after), (0, 5)),
    ]
    assert job_of(parts).measured == (100, after, sure)


def test_one_trace_measures_one_build_but_not_a_change():
    def measured(accounts):
        return job_of([Contribution("main", accounts, False, Times(None, 40), (0, 5))]).measured

    assert measured(Accounts(after=Figures(ns=100)))[:2] == (0, 40)
    assert measured(ESTIMATED) is None
