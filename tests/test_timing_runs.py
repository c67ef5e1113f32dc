"""Whole runs: their spans, the split of their wall time, and what loops and libraries did in them."""

import gzip
import json
import random

import pytest

import hlodiff
from tests.fixtures.traces import construct
from tests.fixtures.traces.construct import Event, gpu, op
from tests.paths import FIXTURES

TRACES = FIXTURES / "traces"
STEP = (TRACES / "step.hlo").read_text()
US = 1000
SHARDED = """HloModule m, is_scheduled=true
ENTRY main {
  x = f32[1024] parameter(0)
  first = f32[1024] negate(x)
  all-gather-start = (f32[1024], f32[4096]) all-gather-start(first), dimensions={0}, replica_groups={{0,1,2,3}}
  second = f32[1024] tanh(first)
  all-gather-done = f32[4096] all-gather-done(all-gather-start)
  ROOT last = f32[4096] exponential(all-gather-done)
}"""


def compare(text, before, after, later_text=None):
    modules = hlodiff.parse(text), hlodiff.parse(later_text or text)
    return hlodiff.diff(*modules, profiles=(before, after))


def warnings(result):
    return [(finding.rule, finding.message) for finding in result.findings if finding.is_new_warning]


def device(run, period=2000):
    """Eight runs of `(name, start, length)` in microseconds. The name of a transfer has no label."""
    events = []
    for number in range(8):
        for name, start, length in run:
            kernel = "ncclDevKernel_AllGather" if "gather" in name else name
            stats = {} if name.startswith("Memcpy") else op(name, 0)[2]
            events.append(Event(kernel, (number * period + start) * US, length * US, stats))
    return {"Stream #7": events}


@pytest.fixture
def gpus(tmp_path):
    def write(name, *runs):
        planes = {f"/device:GPU:{number}": device(run) for number, run in enumerate(runs)}
        return construct.xplane(tmp_path / f"{name}.xplane.pb", planes)

    return write


OVERLAPPED = [("first", 0, 100), ("all-gather-start", 100, 320), ("second", 100, 300), ("last", 430, 100)]


def test_each_moment_of_a_run_counts_once(gpus):
    trace = gpus("t", [*OVERLAPPED, ("MemcpyH2D", 390, 36)])
    split = compare(SHARDED, trace, trace).modules[0].timing.after_split
    parts = split.compute_ns, split.communication_ns, split.transfer_ns, split.idle_ns
    assert (parts, split.wall_ns, split.between_ns) == (
        (500 * US, 20 * US, 6 * US, 4 * US),
        530 * US,
        1470 * US,
    )


@pytest.mark.parametrize("seed", range(5))
def test_the_split_agrees_with_counting_every_microsecond(gpus, seed):
    chance = random.Random(seed)
    names = ("first", "all-gather-start", "second", "last")
    run = [(name, 40 * n + chance.randrange(40), chance.randrange(1, 90)) for n, name in enumerate(names)]
    trace = gpus("t", run)
    split = compare(SHARDED, trace, trace).modules[0].timing.after_split
    busy = {name: set(range(start, start + length)) for name, start, length in run}
    exposed = busy.pop("all-gather-start").difference(*busy.values())
    computing = set().union(*busy.values())
    wall = max(computing | exposed) + 1 - run[0][1]
    assert (split.compute_ns, split.communication_ns, split.wall_ns) == (
        len(computing) * US,
        len(exposed) * US,
        wall * US,
    )


@pytest.mark.parametrize(
    ("run", "says"),
    [
        (
            [("first", 0, 100), ("all-gather-start", 100, 320), ("second", 420, 300), ("last", 730, 100)],
            "A run takes 830 us in place of 530 us, because overlap is lost: communication with nothing "
            "computing takes 320 us in place of 20.0 us",
        ),
        ([*OVERLAPPED[:3], ("last", 830, 100)], "idle between its kernels for 410 us in place of 10.0 us"),
        (
            [*OVERLAPPED[:3], ("MemcpyD2H", 420, 400), ("last", 830, 100)],
            "to and from the host, with nothing computing, take 400 us",
        ),
    ],
    ids=["lost overlap", "host stall", "transfer"],
)
def test_waiting_is_a_warning_although_no_kernel_is_slower(gpus, run, says):
    fast, slow = gpus("a", OVERLAPPED), gpus("b", run)
    result = compare(SHARDED, fast, slow)
    ((rule, message),) = warnings(result)
    assert (rule, result.modules[0].timing.total.delta_ns) == ("waiting-grew", 0)
    assert says in message
    assert warnings(compare(SHARDED, slow, fast)) == []


def test_the_device_that_the_others_wait_for_is_named(gpus, cli):
    waits = [("first", 0, 100), ("all-gather-start", 100, 720), ("second", 100, 300), ("last", 830, 100)]
    late = [("first", 0, 500), ("all-gather-start", 500, 320), ("second", 500, 300), ("last", 830, 100)]
    even, uneven = gpus("a", *[OVERLAPPED] * 4), gpus("b", waits, waits, late, waits)
    result = compare(SHARDED, even, uneven)
    ((_, message),) = warnings(result)
    assert "straggler: in their collectives, the other devices wait 400 us a run for /device:GPU:2" in message
    assert result.modules[0].timing.before_straggler is None
    assert "the others wait 400 us a run for /device:GPU:2" in cli("top", uneven).out


def test_a_straggler_is_named_by_its_host(tmp_path, cli):
    for host, (start, length) in {"alpha": (100, 720), "beta": (500, 320)}.items():
        run = [("first", 0, start), ("all-gather-start", start, length), ("last", 830, 100)]
        construct.xplane(tmp_path / f"{host}.xplane.pb", {"/device:GPU:0": device(run)})
    straggler = cli("top", tmp_path, "--json").json["modules"][0]["straggler"]
    assert straggler == {"device": "/device:GPU:0 of beta.xplane.pb", "wait_ns": 400 * US}


def test_a_tpu_waits_for_a_collective_in_its_end(tmp_path):
    lengths = {"first": 100, "all-gather-start": 2, "second": 300, "all-gather-done": 50, "last": 100}
    ops = construct.in_turn([(name, ns * US) for name, ns in lengths.items()])
    lines = {"XLA Modules": [Event("m(1)", 0, 600 * US, {})], "XLA Ops": ops}
    trace = construct.xplane(tmp_path / "t.xplane.pb", {"/device:TPU:0": lines})
    split = compare(SHARDED, trace, trace).modules[0].timing.after_split
    assert (split.compute_ns, split.communication_ns) == (500 * US, 52 * US)


def test_work_that_a_cpu_op_hands_to_other_threads_is_not_idle(tmp_path):
    def event(name, start):
        return Event(name, start * US, 10 * US, op(name, 0)[2])

    ends = [Event("end: first", 500 * US, 10, {}), Event("end: last", 900 * US, 10, {})]
    planes = {"/host:CPU": {"a": [event("first", 0), event("last", 510)], "b": ends}}
    trace = construct.xplane(tmp_path / "t.xplane.pb", planes)
    split = compare(SHARDED, trace, trace).modules[0].timing.after_split
    assert (split.compute_ns, split.idle_ns) == (890 * US, 10 * US)


# Spans


@pytest.fixture
def stretched(tmp_path):
    """The recorded trace of jax 0.6.2, which has no per-op events, with all its times multiplied."""

    def write(factor):
        document = json.loads(gzip.decompress((TRACES / "no_ops.trace.json.gz").read_bytes()))
        for event in document["traceEvents"]:
            event.update({key: factor * event[key] for key in ("ts", "dur") if key in event})
        (path := tmp_path / f"{factor}.trace.json").write_text(json.dumps(document))
        return path

    return write


LBM = STEP.replace("HloModule m", "HloModule jit_lbm_step")


def test_a_module_that_is_slower_by_its_spans_alone_is_a_warning(stretched):
    result = compare(LBM, stretched(1), stretched(4))
    timing = result.modules[0].timing
    # The call itself returns after 0.14 ms.
    assert (timing.from_spans, timing.before_runs, round(timing.total.before_ns / 1e6, 1)) == (True, 10, 7.2)
    assert [(rule, message.partition(",")[0]) for rule, message in warnings(result)] == [
        ("below-hlo", "A whole run takes 28.7 ms in place of 7.18 ms")
    ]
    assert warnings(compare(LBM, stretched(4), stretched(1))) == []


def test_spans_need_no_hlo(stretched, cli):
    (module,) = hlodiff.diff(stretched(1), stretched(4)).modules
    assert (module.name, module.timing.total.real) == ("lbm_step", True)
    assert "7.18 ms    10  jit(lbm_step)" in cli("top", stretched(1)).out


def test_spans_are_not_given_to_one_of_two_namesakes(stretched, tmp_path):
    (tmp_path / "dump").mkdir()
    for number, text in enumerate((LBM, LBM.replace("1024", "8"))):
        (tmp_path / f"dump/module_000{number}.jit_lbm_step.cpu_after_optimizations.txt").write_text(text)
    result = hlodiff.diff(tmp_path / "dump", tmp_path / "dump", profiles=(stretched(1), stretched(4)))
    assert {module.timing for module in result.modules} == {None}
    assert any("which of 2 modules called jit_lbm_step" in note for note in result.notes)


def calls(path, length, ops=(), period=50_000, wait=None):
    """Eight calls of `m`, as a CPU without thunks records them, each with these ops in turn."""
    events = []
    for start in range(0, 8 * period * US, period * US):
        events.append(Event("PjitFunction(m)", start, (length + 2) * US, {}))
        events.append(Event("TfrtCpuExecutable::ExecuteHelper", start + US, length * US, {}))
        if wait:
            events.append(Event("$api.py:1 block_until_ready", start + (length + 3) * US, wait * US, {}))
        for name, offset, ns, stats in construct.in_turn(ops):
            events.append(Event(name, start + offset, ns, {**stats, "run_id": start + 1}))
    return construct.xplane(path.with_suffix(".xplane.pb"), {"/host:CPU": {"python": events}})


def test_a_dispatch_that_returns_early_counts_only_with_the_wait_for_it(tmp_path):
    sure, waited, unsure = (
        calls(tmp_path / "a", 40_000),
        calls(tmp_path / "b", 50, wait=39_948),
        calls(tmp_path / "c", 50),
    )
    assert compare(STEP, sure, waited).modules[0].timing.total.delta_ns == 0
    result = compare(STEP, unsure, sure)
    assert (warnings(result), result.modules[0].timing.total.doubt) == (
        [],
        "a trace does not show when its runs ended",
    )


def test_the_one_side_with_per_op_events_shows_its_costliest_kernels(tmp_path):
    ops = [op("loop_exp_fusion", 1000 * US), op("copy.2", 30_000 * US)]
    result = compare(STEP, calls(tmp_path / "a", 4000, period=5000), calls(tmp_path / "b", 32_000, ops))
    (finding,) = [finding for finding in result.findings if finding.is_new_warning]
    assert (finding.after[0], finding.measured_ns) == ("copy.2", 28_000 * US)
    costliest = "The slowest there: copy.2 (30.0 ms), loop_exp_fusion (1.00 ms, step.py:4)."
    assert costliest in " ".join(str(result).split())


def test_what_tracing_may_have_added_is_no_slowdown(tmp_path):
    text = STEP.replace('"n":"3"', '"n":"500"')
    ops = [op("copy.2", 500), *[op("loop_tanh_fusion", 1500)] * 500]
    result = compare(
        text, calls(tmp_path / "a", 100, period=150), calls(tmp_path / "b", 1010, ops, period=1100)
    )
    timing = result.modules[0].timing
    assert (warnings(result), timing.total.doubt) == ([], "tracing itself may account for it")
    assert timing.notes[0].startswith("Tracing inflates this module: a run of 1.00 ms has 501 events")


# Loops, branches and libraries


def test_loop_trips_come_from_the_trace(tmp_path):
    text = STEP.replace(', backend_config={"known_trip_count":{"n":"3"}}', "")

    def trace(name, trips):
        runs = [
            [op("copy.2", 900), *[op("loop_tanh_fusion", 900)] * n, op("loop_tanh_fusion.1", 900)]
            for n in trips
        ]
        return construct.xplane(tmp_path / f"{name}.xplane.pb", gpu([step for run in runs for step in run]))

    module = compare(text, trace("a", (1, 2, 6)), trace("b", (30, 30, 30))).modules[0]
    (group,) = [group for group in module.groups if group.after == ("loop_tanh_fusion",)]
    assert (group.before_ns, group.after_ns) == (1800, 27_000)
    assert group.after_estimated_ns == pytest.approx(10 * group.before_estimated_ns)


BRANCH = """
f{n} {{
  q{n} = f32[1024] parameter(0)
  ROOT r{n} = f32[1024] {opcode}(q{n})
}}
b{n} {{
  p{n} = f32[1024] parameter(0)
  ROOT fusion.{n} = f32[1024] fusion(p{n}), kind=kLoop, calls=f{n}
}}"""
BRANCHES = f"""HloModule m, is_scheduled=true
{"".join(BRANCH.format(n=n, opcode=opcode) for n, opcode in enumerate(("tanh", "sine", "cosine")))}
ENTRY main {{
  x = f32[1024] parameter(0)
  which = s32[] parameter(1)
  first = f32[1024] negate(x)
  ROOT c = f32[1024] conditional(which, first, first, first), branch_computations={{b0, b1, b2}}
}}"""


def test_branch_shares_come_from_the_trace(tmp_path):
    steps = [step for n in (0, 1, 1, 1) for step in (op("first", 900), op(f"fusion.{n}", 900))]
    trace = construct.xplane(tmp_path / "t.xplane.pb", gpu(steps))
    assert list(compare(BRANCHES, trace, trace).modules[0].timing.after_launches.values()) == [0.25, 0.75, 0]


STATE = "(f32[1024]{0}, pred[])"
LOOP = next(line for line in STEP.splitlines() if " while(" in line)
SMALL = f"small {{\n  s = {STATE} parameter(0)\n  ROOT {LOOP.replace('(start)', '(s)')}\n}}\n"
CALLED = (
    STEP.replace(LOOP, f"  call.1 = {STATE} call(start), to_apply=small")
    .replace("(while.3)", "(call.1)")
    .replace("ENTRY", f"{SMALL}ENTRY")
)


@pytest.mark.parametrize(("call_us", "expected"), [(3000, []), (30_000, ["below-hlo"])])
def test_a_loop_that_became_one_kernel_compares_with_the_loop_and_its_body(tmp_path, call_us, expected):
    rest = [op("copy.2", 500 * US), op("loop_tanh_fusion.1", 500 * US)]
    loop = calls(
        tmp_path / "a", 5000, [op("while.3", 3 * US), *[op("loop_tanh_fusion", 999 * US)] * 3, *rest]
    )
    call = calls(tmp_path / "b", 35_000, [op("call.1", call_us * US), *rest])
    result = compare(STEP, loop, call, CALLED)
    (group,) = [group for group in result.modules[0].groups if "call.1" in group.after]
    assert (group.before_ns, group.after_ns) == (3000 * US, call_us * US)
    assert [rule for rule, _ in warnings(result)] == expected
    assert result.modules[0].timing.total.doubt == ""


def test_library_calls_that_slow_down_together_are_the_cause(cli):
    hlo, before, after = (
        TRACES / "library" / name
        for name in ("solve_all.hlo.xz", "before.xplane.pb.xz", "after.xplane.pb.xz")
    )
    result = hlodiff.diff(hlo, hlo, profiles=(before, after))
    assert warnings(result) == [
        (
            "below-hlo",
            "The slowdown lies in a library: 3 library calls (lapack_strsm_ffi, lapack_sgetrf_ffi) have the "
            "same HLO but take 72.8 ms in place of 30.8 ms.",
        )
    ]
    assert (result.modules[0].timing.total.unconfirmed, "within noise" in str(result)) == (True, False)
    assert warnings(hlodiff.diff(hlo, hlo, profiles=(after, before))) == []


def test_a_new_copy_is_not_blamed_on_the_tiny_kernels_that_it_slows(tmp_path):
    """They find a cold cache."""
    without = STEP.replace("  copy.2 = f32[1024]{0} copy(loop_exp_fusion.1)\n", "").replace(
        "tuple(copy.2", "tuple(loop_exp_fusion.1"
    )
    before = calls(tmp_path / "a", 50, [op("loop_exp_fusion", 100), op("loop_exp_fusion.1", 100)])
    after = calls(
        tmp_path / "b",
        9000,
        [op("loop_exp_fusion", 900), op("loop_exp_fusion.1", 900), op("copy.2", 8000 * US)],
    )
    assert [rule for rule, _ in warnings(compare(without, before, after, STEP))] == ["copy-inserted"]
