"""Each rule on a pair that shows its cause and on a near miss. `fixtures/rules/make.py` has the programs."""

import json
from itertools import pairwise

import pytest

import hlodiff
from tests.hlo import ADD, fused, module, new_warnings
from tests.paths import EXAMPLE, FIXTURES

RULES = FIXTURES / "rules"
SAYS = {
    "alias-lost": "Parameter 1 (b.1, f32[1024,512]) is not donated",
    "collective-added": "all-gather moves 256 KiB a run in place of nothing",
    "collective-made-sync": "Nothing runs during the all-reduce",
    "constant-baked-in": "is 0.25 in place of 0.5",
    "conv-channels-unaligned": "has 9 input channels",
    "copy-inserted": "64 times a run: loop_dynamic_update_slice_fusion overwrites the value while input_reduce_fusion",
    "costlier-lowering": "does an extra sort of f32[512,512]",
    "dtype-changed": "x f32[64,256] -> f16[64,256]",
    "dtype-widened": "works on f32[2048,512] in place of bf16",
    "host-callback": "stops for a host callback into Python (debug_print), 4 times a run",
    "precision-raised": "has precision highest in place of default",
    "scope-added": "a further part, layer2: 6 kernels",
    "fusion-split": "f32[512,4096] (8.00 MiB) is written to memory and read back",
    "graph-growth": "61 operations in place of 25",
    "in-place-update-lost": "rewrites all of f32[1024,512]",
    "large-constant": "puts 2.00 MiB into the executable",
    "layout-changed": "moving 8.00 MiB",
    "library-call-changed": "from a Triton fusion to __cublas$lt$matmul",
    "op-expanded-to-loop": "a loop of 512 trips",
    "peak-memory-grew": "in another order, so 4.00 MiB is live together",
    "rematerialization": "already did, under jax.checkpoint",
    "shape-changed": "x f32[64,256] -> f32[128,256]",
    "trip-count-grew": "makes 16 trips in place of 8",
}


def compiled(rule, *variants, **options):
    return hlodiff.diff(*(next((RULES / rule).glob(f"{variant}*")) for variant in variants), **options)


@pytest.mark.parametrize("rule", SAYS)
def test_the_cause_comes_first_with_its_line_and_advice(rule):
    first = compiled(rule, "base", "fires").findings[0]
    assert (first.rule, first.state) == (rule, "new")
    assert SAYS[rule] in first.message
    assert first.advice
    assert rule == "peak-memory-grew" or first.locations[0].startswith("make.py:")


@pytest.mark.parametrize("rule", [*SAYS, "producer-duplicated"])
def test_the_near_miss_is_quiet(rule):
    assert [f for f in compiled(rule, "base", "near", select=[rule]).findings if f.state == "new"] == []


@pytest.mark.parametrize(
    "rule",
    sorted(SAYS.keys() - {"constant-baked-in", "dtype-changed", "library-call-changed", "shape-changed"}),
)
def test_going_back_resolves_it(rule):
    result = compiled(rule, "fires", "base")
    assert {f.state for f in result.findings if f.rule == rule} == {"resolved"}
    # A shard is smaller than its array, so undoing a sharding changes a shape.
    assert {f.rule for f in new_warnings(result)} <= {"shape-changed"}


def test_a_duplicated_producer_is_a_side_effect_of_the_split_that_made_it():
    (alone,) = compiled("producer-duplicated", "base", "fires", select=["producer-duplicated"]).findings
    assert "(exponential, f32[1024,1024]) is computed 2 times" in alone.message
    (split,) = new_warnings(compiled("producer-duplicated", "base", "fires"))
    assert (split.rule, split.effects[0][:19]) == ("fusion-split", "producer-duplicated")


def test_unaligned_channels_say_what_to_pad_to():
    first = compiled("conv-channels-unaligned", "base", "fires").findings[0]
    assert "to 16" in first.advice
    assert "other build is aligned" in first.effects[0]


def test_the_founding_case():
    (step,) = hlodiff.diff(EXAMPLE / "before", EXAMPLE / "after").modules
    scatter, root, existing = step.findings
    assert (scatter.rule, scatter.severity, scatter.state, scatter.after) == (
        "scatter-operand-fused",
        "warning",
        "new",
        ("fusion.13",),
    )
    assert scatter.message.startswith("bitcast.864 is fused into operand 0 of scatter.3")
    assert "fusion.16, root bitcast -> subtract" in scatter.effects[0]
    assert (root.rule, root.severity, root.after) == ("fusion-root-changed", "hint", ("fusion.16",))
    assert "now bitcast.864, inside fusion.13" in root.message
    assert (existing.rule, existing.state, existing.after) == (
        "scatter-operand-fused",
        "existing",
        ("fusion",),
    )
    assert ("merged", ("fusion.14", "fusion.13"), ("fusion.13",)) in [
        (g.status, g.before, g.after) for g in step.groups
    ]
    assert step.origin == "compiler"
    assert not new_warnings(hlodiff.diff(EXAMPLE / "after", EXAMPLE / "before"))


def scatter(operands, extra="", attributes="kind=kInput"):
    inputs = "i = s32[4,1] parameter(0)\nu = f32[4] parameter(1)\nd = f32[64] parameter(2)\ne = f32[64] parameter(3)\n"
    body = fused("f", f"{inputs}{extra}\ns = (f32[64], f32[64]) scatter({operands}), to_apply=sum")
    return module(f"{inputs}k = (f32[64], f32[64]) fusion(i, u, d, e), {attributes}, calls=f", ADD + body)


@pytest.mark.parametrize(
    ("after", "says"),
    [
        (("d, b, i, u, u", "b = f32[64] bitcast(e)"), "b (bitcast) is fused into operand 1"),
        (
            ("c, e, i, u, u", "b = f32[8,8] bitcast(d)\nc = f32[64] bitcast(b)"),
            "c (bitcast) is fused into operand 0",
        ),
        (("n, e, i, u, u", "n = f32[64] negate(d)"), "n (negate) is fused into operand 0"),
        (("d, e, j, v, u", "j = s32[4,1] bitcast(i)\nv = f32[4] bitcast(u)"), None),
        (("z, e, i, u, u", "c = f32[] constant(0)\nz = f32[64] broadcast(c), dimensions={}"), None),
        (("b, e, i, u, u", "b = f32[64]{0:T(128)} bitcast(d)", "kind=kOutput"), None),
    ],
    ids=["second destination", "chain", "other producer", "indices and updates", "constant fill", "TPU"],
)
def test_what_may_be_fused_into_a_scatter(after, says):
    found = new_warnings(
        hlodiff.diff(scatter("d, e, i, u, u"), scatter(*after), select=["scatter-operand-fused"])
    )
    assert [finding.message[: len(says or "")] for finding in found] == ([says] if says else [])


@pytest.mark.parametrize(("length", "warnings"), [(65536, ["fusion-root-changed"]), (8, [])])
def test_only_a_long_reduction_minds_losing_the_root(length, warnings):
    def reduced(kind, tail):
        x = f"x = f32[16,{length}] parameter(0)\n"
        body = fused(
            "f", f"{x}z = f32[] constant(0)\nr = f32[16] reduce(x, z), dimensions={{1}}, to_apply=sum\n{tail}"
        )
        return module(f"{x}k = f32[16] fusion(x), kind={kind}, calls=f", ADD + body)

    result = hlodiff.diff(reduced("kInput", ""), reduced("kLoop", "n = f32[16] negate(r)"))
    assert [f.rule for f in new_warnings(result)] == warnings
    assert len(result.findings) == 1


def test_another_order_is_a_hint_and_still_the_same_hlo():
    def ordered(*opcodes):
        lines = "".join(f"{opcode} = f32[4] {opcode}(x)\n" for opcode in opcodes)
        return module(
            f"x = f32[4] parameter(0)\n{lines}y = f32[4] add(sine, tanh)", header=", is_scheduled=true"
        )

    result = hlodiff.diff(ordered("sine", "tanh"), ordered("tanh", "sine"))
    assert result.identical
    assert [(f.rule, f.severity) for f in result.findings] == [("schedule-changed", "hint")]
    assert hlodiff.diff(ordered("sine", "tanh"), ordered("sine", "tanh")).findings == ()


def counted_loop(trips, work="y = f32[4096] sine(p#1)"):
    state = "p = (s32[], f32[4096]) parameter(0)\n"
    body = fused(
        "body",
        f"{state}one = s32[] constant(1)\nj = s32[] add(p#0, one)\n{work}\nr = (s32[], f32[4096]) tuple(j, y)",
    )
    test = fused("test", f"{state}n = s32[] constant({trips})\nc = pred[] compare(p#0, n), direction=LT")
    start = "x = f32[4096] parameter(0)\nz = s32[] constant(0)\nt = (s32[], f32[4096]) tuple(z, x)\n"
    return module(
        start + "w = (s32[], f32[4096]) while(t), condition=test, body=body\ny = f32[4096] negate(w#1)",
        ADD + body + test,
    )


def test_more_trips_unless_the_other_side_is_unrolled():
    (longer,) = hlodiff.diff(counted_loop(8), counted_loop(16)).findings
    assert (longer.rule, longer.severity, longer.message) == (
        "trip-count-grew",
        "warning",
        "w makes 16 trips in place of 8.",
    )
    unrolled = counted_loop(8, "h = f32[4096] sine(p#1)\ny = f32[4096] sine(h)")
    assert not hlodiff.diff(unrolled, counted_loop(16), select=["trip-count-grew"]).findings


def test_the_programs_own_loop_is_no_expanded_scatter():
    def update(name, source):
        return f"{name} = f32[4096] scatter({source}, i, {source}), to_apply=sum\n"

    index = "i = s32[4096,1] iota(), iota_dimension=0\n"
    unrolled = module(
        "x = f32[4096] parameter(0)\n"
        + index
        + update("a", "x")
        + update("b", "a")
        + "y = f32[4096] negate(b)",
        ADD,
    )
    loop = counted_loop(2, index + update("y", "p#1"))
    for sides in ((unrolled, loop), (loop, unrolled)):
        assert [
            f for f in hlodiff.diff(*sides).findings if "scatter" in f.message.replace("for scatter in", "")
        ] == []


CACHE = "x = f32[512,64] parameter(0)\nu = f32[1,64] parameter(1)\ni = s32[] parameter(2)\n"
DONATED = ", input_output_alias={ {}: (0, {}, may-alias) }"


def test_an_update_in_place_that_became_a_select():
    select = fused(
        "f",
        CACHE
        + "m = pred[512,64] broadcast(i)\nb = f32[512,64] broadcast(u)\ns = f32[512,64] select(m, b, x)",
    )
    before = module(CACHE + "y = f32[512,64] dynamic-update-slice(x, u, i, i)")
    (lost,) = new_warnings(
        hlodiff.diff(before, module(CACHE + "y = f32[512,64] fusion(x, u, i), kind=kLoop, calls=f", select))
    )
    assert lost.message.startswith("y (root select) rewrites all of f32[512,64]")


@pytest.mark.parametrize(
    ("header", "says"), [("", "the caller still owns"), (DONATED, "while r still needs it")]
)
def test_a_copy_blames_the_caller_only_for_an_argument_that_is_not_donated(header, says):
    read, update = "r = f32[512,64] sine({})\n", "y = f32[512,64] dynamic-update-slice({}, u, i, i)"
    before = module(CACHE + read.format("x") + update.format("x"), header=header)
    after = module(CACHE + "c = f32[512,64] copy(x)\n" + read.format("x") + update.format("c"), header=header)
    assert says in hlodiff.diff(before, after).findings[0].message


def timed(tmp_path, before, after, microseconds):
    """With constructed GPU traces of ten runs, in which the two kernels `a` and `y` take these times."""
    traces = []
    for side, times in enumerate(microseconds):
        events = [
            {"ph": "M", "pid": 1, "name": "process_name", "args": {"name": "/device:GPU:0"}},
            {"ph": "M", "pid": 1, "tid": 1, "name": "thread_name", "args": {"name": "Stream #1"}},
            *(
                {"ph": "X", "pid": 1, "tid": 1, "ts": run * 9000 + n * 4000, "dur": time + run / 10, "name": name, "args": {"hlo_module": "m", "hlo_op": name}}
                for run in range(10)
                for n, (name, time) in enumerate(zip("ay", times))
            ),
        ]  # fmt: skip
        traces.append(tmp_path / f"{side}.trace.json")
        traces[-1].write_text(json.dumps({"traceEvents": events}))
    return [(f.rule, f.severity, f.after) for f in hlodiff.diff(before, after, tuple(traces)).findings]


def test_a_measured_slowdown_that_no_rule_explains(tmp_path):
    old, new = (
        module(f"x = f32[64] parameter(0)\na = f32[64] abs(x)\ny = f32[64] {o}(a)") for o in ("sine", "tan")
    )
    assert timed(tmp_path, old, new, [(100, 100), (100, 900)]) == [("kernel-slower", "warning", ("y",))]
    assert timed(tmp_path, old, old, [(100, 100), (100, 900)]) == [("below-hlo", "warning", ("y",))]
    assert timed(tmp_path, old, new, [(100, 100), (100, 101)]) == []


@pytest.mark.parametrize(("time", "real"), [(100.1, False), (900, True)])
def test_a_findings_time_says_if_it_is_only_noise(time, real, tmp_path):
    old, new = (
        module(f"x = f32[{n}] parameter(0)\na = f32[{n}] abs(x)\ny = f32[{n}] sine(a)") for n in (64, 128)
    )
    timed(tmp_path, old, new, [(100, 100), (100, time)])
    (found,) = hlodiff.diff(old, new, (tmp_path / "0.trace.json", tmp_path / "1.trace.json")).findings
    assert (found.real, round(found.measured_ns, -3)) == (real, round(time - 100) * 1000)


def test_a_scalar_parameter_that_became_a_literal():
    before = module("x = f32[] parameter(0)\ns = f32[] parameter(1)\ny = f32[] multiply(x, s)")
    (baked,) = hlodiff.diff(
        before, module("x = f32[] parameter(0)\ns = f32[] constant(3)\ny = f32[] multiply(x, s)")
    ).findings
    assert baked.message == "The value 3 is baked in as s, where the other build takes parameter 1."


def test_a_partly_unrolled_loop_is_only_a_hint_of_growth():
    def chain(length):
        names = ["p#1", *(f"h{n}" for n in range(length - 1)), "y"]
        return "\n".join(f"{to} = f32[4096] sine({source})" for source, to in pairwise(names))

    (growth,) = hlodiff.diff(
        counted_loop(64, chain(4)), counted_loop(8, chain(32)), select=["graph-growth"]
    ).findings
    assert (growth.severity, growth.effects) == ("hint", ("w is unrolled: it makes 8 trips in place of 64.",))
    assert (
        new_warnings(hlodiff.diff(counted_loop(64, chain(4)), counted_loop(64, chain(32))))[0].rule
        == "graph-growth"
    )


def test_a_copy_into_the_loops_state_says_who_still_reads_the_old_value():
    after = counted_loop(8, "f = f32[4096] reverse(p#1), dimensions={0}\ny = f32[4096] copy(f)")
    (copy,) = new_warnings(hlodiff.diff(counted_loop(8), after))
    assert copy.message.endswith(
        "f still reads the loop's old value, so it cannot write the new one in its place."
    )


@pytest.mark.parametrize("version", ["0.4.13", "0.12.1"])
def test_a_masked_update_in_a_loop_is_not_taken_for_the_bounds_check(version):
    """XLA:CPU output for `h.at[t].set(p)`, and for `jnp.where(steps == t, p, h)`."""
    sides = (FIXTURES / f"masked_update/{variant}_{version}.hlo" for variant in ("set", "where"))
    (lost,) = new_warnings(hlodiff.diff(*sides))
    assert (lost.rule, lost.locations, lost.effects) == ("in-place-update-lost", ("mini.py:7",), ())


def test_a_jump_in_traffic_that_no_rule_knows_is_still_a_warning():
    def reading(rows):
        body = fused(
            "f",
            f"x = f32[4096,4096] parameter(0)\ns = f32[{rows},4096] slice(x), slice={{[0:{rows}], [0:4096]}}\n"
            "z = f32[] constant(0)\nr = f32[4096] reduce(s, z), dimensions={0}, to_apply=sum",
        )
        return module(
            "x = f32[4096,4096] parameter(0)\ny = f32[4096] fusion(x), kind=kInput, calls=f", ADD + body
        )

    (jump,) = new_warnings(hlodiff.diff(reading(64), reading(4096)))
    assert (jump.rule, jump.after) == ("cost-grew", ("y",))
    assert "63.0 times the traffic (64.0 MiB in place of 1.02 MiB)" in jump.message
    assert not hlodiff.diff(reading(64), reading(4096), ignore=["costlier-lowering"]).findings
    assert not new_warnings(hlodiff.diff(reading(3600), reading(4096)))


def test_an_added_parameter_is_no_change_of_shape_or_type():
    before = module(
        "x = f32[8] parameter(0)\ni = s32[8] parameter(1)\nc = f32[8] convert(i)\ny = f32[8] add(x, c)"
    )
    after = module(
        "m = f32[8,1] parameter(0)\nx = f32[8] parameter(1)\nn = pred[] parameter(2)\nc = f32[8] bitcast(m)\ny = f32[8] add(x, c)"
    )
    assert hlodiff.diff(before, after, select=["shape-changed", "dtype-changed"]).findings == ()


def test_matmuls_that_differ_only_in_their_operands_are_told_apart():
    def two(length):
        dot = "lhs_contracting_dims={1}, rhs_contracting_dims={1}"
        return module(
            f"a = f32[8,4] parameter(0)\nb = f32[8,{length}] parameter(1)\n"
            f"c = f32[8,8] dot(a, a), {dot}\nd = f32[8,8] dot(b, b), {dot}\ny = f32[8,8] add(c, d)"
        )

    (longer,) = (g for g in hlodiff.diff(two(4), two(4096)).modules[0].groups if g.status != "same")
    assert (longer.after, longer.changes[0]) == (("d",), "operand 0 shape f32[8,4] -> f32[8,4096]")
    assert longer.after_bytes > 100 * longer.before_bytes


def test_a_kernel_that_moved_into_a_loop():
    def summed(outside, inside):
        shape = "(s32[], f32[4096], f32[4096])"
        state = f"p = {shape} parameter(0)\n"
        step = f"one = s32[] constant(1)\nj = s32[] add(p#0, one)\ne = f32[4096] {inside}(p#2)\ns = f32[4096] add(p#1, e)\n"
        body = fused("body", f"{state}{step}r = {shape} tuple(j, s, p#2)")
        test = fused("test", f"{state}n = s32[] constant(100)\nc = pred[] compare(p#0, n), direction=LT")
        start = f"x = f32[4096] parameter(0)\nz = s32[] constant(0)\nh = f32[4096] {outside}(x)\nt = {shape} tuple(z, x, h)\n"
        return module(f"{start}w = {shape} while(t), condition=test, body=body", body + test)

    hoisted, sunk = summed("exponential", "bitcast"), summed("bitcast", "exponential")
    (moved,) = new_warnings(hlodiff.diff(hoisted, sunk))
    assert moved.message == "e (root exponential) lies in a loop, and runs 100 times in place of 1."
    assert not new_warnings(hlodiff.diff(sunk, hoisted))


def test_rolling_up_an_unrolled_loop_moves_nothing_into_it():
    unrolled = module("x = f32[4096] parameter(0)\nh = f32[4096] sine(x)\ny = f32[4096] negate(h)")
    found = hlodiff.diff(unrolled, counted_loop(64)).findings
    assert [f.message for f in found if "lies in a loop" in f.message] == []
    assert "op-expanded-to-loop" in [f.rule for f in found]


def test_a_kernel_that_the_compiler_runs_again_to_save_memory():
    def program(again):
        matmul = "f32[2048,2048] dot(x, x), lhs_contracting_dims={1}, rhs_contracting_dims={0}"
        start = f"x = f32[2048,2048] parameter(0)\nd = {matmul}\ns = f32[2048,2048] sine(d)\n"
        end = (
            f"d.remat = {matmul}\ny = f32[2048,2048] add(s, d.remat)"
            if again
            else "y = f32[2048,2048] add(s, d)"
        )
        return module(start + end)

    (clone,) = new_warnings(hlodiff.diff(program(again=False), program(again=True)))
    assert clone.rule == "rematerialization"
    assert clone.message == "d.remat computes again what d already did, to save memory."
    assert not new_warnings(hlodiff.diff(program(again=True), program(again=False)))


def test_a_one_hot_matmul_in_place_of_a_gather():
    start = "t = f32[4096,64] parameter(0)\ni = s32[512,1] parameter(1)\n"
    before = module(start + "y = f32[512,64] gather(t, i), offset_dims={1}, slice_sizes={1,64}")
    mask = "m = f32[512,4096] broadcast(i), dimensions={0}\n"
    dot = "d = f32[512,64] dot(m, t), lhs_contracting_dims={1}, rhs_contracting_dims={0}"
    after = module(
        start + "y = f32[512,64] fusion(t, i), kind=kLoop, calls=f", fused("f", start + mask + dot)
    )
    assert "one-hot" in new_warnings(hlodiff.diff(before, after))[0].advice


def test_a_matmul_spelled_out_as_a_broadcast_and_a_sum():
    start = "a = bf16[2048,512] parameter(0)\nb = bf16[2048,512] parameter(1)\n"
    dot = "y = bf16[2048,2048] dot(a, b), lhs_contracting_dims={1}, rhs_contracting_dims={1}"
    wide = "bf16[2048,2048,512]"
    body = (
        f"p = {wide} broadcast(a), dimensions={{0,2}}\nq = {wide} broadcast(b), dimensions={{1,2}}\n"
        f"m = {wide} multiply(p, q)\nz = bf16[] constant(0)\nr = bf16[2048,2048] reduce(m, z), dimensions={{2}}"
    )
    after = module(start + "y = bf16[2048,2048] fusion(a, b), kind=kInput, calls=f", fused("f", start + body))
    (lost,) = new_warnings(hlodiff.diff(module(start + dot), after))
    assert lost.message.startswith(f"y broadcasts to {wide} and sums that")


def test_a_matmul_whose_result_is_now_only_read_has_not_changed_its_library():
    start = "a = f32[512,512] parameter(0)\nb = f32[512,512] parameter(1)\n"
    call = 'm = f32[512,512] custom-call(a, b), custom_call_target="__cublas$gemm"\n'
    before, after = (
        module(f"{start}{middle}y = f32[512,512] tanh(m)")
        for middle in (call, "m = f32[512,512] add(a, b)\n")
    )
    assert "library-call-changed" not in [f.rule for f in hlodiff.diff(before, after).findings]


def test_attention_that_lost_its_library_call():
    shape, scores = "bf16[8,4,1024,64]", "bf16[8,4,1024,1024]"
    start = f"q = {shape} parameter(0)\nk = {shape} parameter(1)\nv = {shape} parameter(2)\n"
    fused_call = f'y = {shape} custom-call(q, k, v), custom_call_target="__cudnn$fmhaSoftmax"'
    batch = "lhs_batch_dims={0,1}, rhs_batch_dims={0,1}, lhs_contracting_dims={3}"
    spelled_out = (
        f"s = {scores} dot(q, k), {batch}\np = {scores} exponential(s)\ny = {shape} dot(p, v), {batch}"
    )
    (lost,) = new_warnings(hlodiff.diff(module(start + fused_call), module(start + spelled_out)))
    assert (lost.rule, set(lost.after)) == ("library-call-changed", {"s", "p", "y"})
    assert f"3 kernels write the scores, {scores}, to memory" in lost.message


def test_a_transpose_that_its_layout_cancels_is_no_warning():
    start = "x = f32[2048,2048]{1,0} parameter(0)\n"
    before = module(start + "y = f32[2048,2048]{1,0} sine(x)", header=", is_scheduled=true")
    view = "t = f32[2048,2048]{0,1} transpose(x), dimensions={1,0}\n"
    after = module(start + view + "y = f32[2048,2048]{0,1} sine(t)", header=", is_scheduled=true")
    assert not new_warnings(hlodiff.diff(before, after))
