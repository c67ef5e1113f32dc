"""Why the peak rose: real pairs with one known cause each, and small scheduled programs for the rest."""

import lzma
import shutil
from functools import cache
from pathlib import Path

import pytest

import hlodiff
from tests import hlo
from tests.paths import FIXTURES

MEMORY = FIXTURES / "memory"
MIB = 1 << 20


def sides(pair):
    """`order` is a folder with both sides, and `base>dots` two variants of the training step."""
    if ">" in pair:
        return [MEMORY / "step" / variant for variant in pair.split(">")]
    return [MEMORY / pair / side for side in ("before", "after")]


@cache
def compared(pair):
    return hlodiff.diff(*sides(pair))


def rise(result):
    module = result.modules[0]
    return module.after.memory.peak - module.before.memory.peak


CAUSES = {
    "order": (
        "program.py:14",
        "in another order, so 53.7 MiB is live together",
    ),
    "not_reused": ("program.py:11", "exp.1, f32[8388608], does not reuse the donated buffer of parameter 0"),
    "offload": ("program.py:20", "4.00 GiB is in device memory in place of host memory"),
    "padding": ("program.py:17", "s32[3,2097152,8], take 3.00 GiB for 192 MiB of data"),
    "alias_dropped": ("program.py:13", "is donated in the input module, but the compiler drops that alias"),
    "cse": ("program.py:10", "jax.checkpoint has no effect: without 6 optimization barriers"),
    "base>none": ("training_step.py:42", "The model is not under jax.checkpoint, so the forward pass saves"),
    "base>dots": ("training_step.py:38", "The checkpoint's policy saves 68.0 MiB of residuals"),
    "base>nodonate": ("training_step.py:92", "is not donated"),
    "base>ema": ("training_step.py:93", "The function takes 4.00 MiB more in arguments"),
    "chunks>vocab": ("training_step.py:60", "The loop of 4 trips that was at training_step.py:74 is gone"),
}


@pytest.mark.parametrize("pair", CAUSES)
def test_one_warning_names_the_cause_and_owns_the_rise(pair):
    result, (line, says) = compared(pair), CAUSES[pair]
    (warning,) = hlo.new_warnings(result)
    assert says in warning.message
    assert warning.locations[0] == line
    assert warning.memory_bytes == pytest.approx(rise(result), rel=0.02)


@pytest.mark.parametrize("pair", CAUSES)
def test_rows_add_up_to_the_two_peaks(pair):
    module = compared(pair).modules[0]
    assert sum(row.before_bytes for row in module.memory_rows) == module.before.memory.peak
    assert sum(row.after_bytes for row in module.memory_rows) == module.after.memory.peak


@pytest.mark.parametrize("pair", ["order", "not_reused", "padding", "alias_dropped"])
def test_the_way_back_resolves_the_same_cause(pair):
    result = hlodiff.diff(*reversed(sides(pair)))
    assert not hlo.new_warnings(result)
    assert CAUSES[pair][1] in result.findings[0].message
    assert result.findings[0].memory_bytes == pytest.approx(rise(result), rel=0.02)


def test_a_checkpoint_is_one_trade_in_both_directions():
    (saved,) = hlo.new_warnings(compared("cse"))
    (recomputed,) = hlo.new_warnings(hlodiff.diff(*reversed(sides("cse"))))
    assert (saved.rule, recomputed.rule) == ("peak-memory-grew", "rematerialization")
    assert saved.memory_bytes == -recomputed.memory_bytes > 0
    assert saved.estimated_ns < 0 < recomputed.estimated_ns
    assert all(finding.effects[0].startswith("It is a trade") for finding in (saved, recomputed))
    assert "prevent_cse=True" in saved.advice


def test_colours_raise_no_alarm():
    assert not [finding for finding in compared("colours").findings if finding.rule == "peak-memory-grew"]


def test_text_alone_finds_the_cause_and_says_that_it_estimates():
    texts = (next(side.glob("*after_optimizations.txt.xz")) for side in sides("offload"))
    result = hlodiff.diff(*(hlodiff.parse(lzma.decompress(text.read_bytes()).decode()) for text in texts))
    (warning,) = hlo.new_warnings(result)
    assert CAUSES["offload"][1] in warning.message
    assert "estimated from the schedule" in warning.effects[-1]


def test_an_estimate_is_never_compared_with_the_compilers_figure():
    before = sides("not_reused")[0]
    text = lzma.decompress(next(before.glob("*after_optimizations.txt.xz")).read_bytes()).decode()
    result = hlodiff.diff(before, hlodiff.parse(text))
    assert rise(result) == 0
    assert any("estimated from the text on both sides" in note for note in result.notes)


def test_a_cut_memory_file_fails_the_gate_as_an_error(tmp_path, cli):
    before, after = sides("order")
    shutil.copytree(after, tmp_path, dirs_exist_ok=True)
    next(tmp_path.glob("*assignment*")).write_bytes(b"")
    run = cli(before, tmp_path, "--fail-on", "warning")
    assert run.status == 2
    assert "is empty" in run.out + run.err


# Small programs, whose arrays are 4 MiB each.

BIG = "f32[1024,1024]"
START = f"%x = {BIG} parameter(0)\n%zero = f32[] constant(0)\n"


def made(name, opcode, shape=BIG):
    return f"%{name} = {shape} {opcode}(%x)\n"


def summed(name, operand):
    return f"%{name} = f32[] reduce(%{operand}, %zero), dimensions={{0,1}}, to_apply=%sum\n"


def first_warning(before, after, helpers=""):
    modules = (hlo.module(START + body, hlo.ADD + helpers, ", is_scheduled=true") for body in (before, after))
    return next(f for f in hlo.new_warnings(hlodiff.diff(*modules)) if f.memory_bytes)


IN_TURN = made("a", "sine") + summed("s", "a") + made("b", "cosine") + summed("t", "b")
END = "ROOT %r = (f32[], f32[]) tuple(%s, %t)"


def test_a_multi_output_fusion_makes_its_results_together():
    both = hlo.fused(
        "both",
        f"%p = {BIG} parameter(0)\n%u = {BIG} sine(%p)\n%v = {BIG} cosine(%p)\nROOT %w = ({BIG}, {BIG}) tuple(%u, %v)",
    )
    fused = f"""%f = ({BIG}, {BIG}) fusion(%x), kind=kLoop, calls=%both
        %a = {BIG} get-tuple-element(%f), index=0
        %b = {BIG} get-tuple-element(%f), index=1\n"""
    warning = first_warning(IN_TURN + END, fused + summed("s", "a") + summed("t", "b") + END, both)
    assert warning.message.startswith(
        "f, a fusion with 2 outputs, makes its results at once, so 4.00 MiB more"
    )


def test_a_new_last_reader_keeps_a_buffer_alive():
    later = "%late = f32[1,1] slice(%a), slice={[0:1], [0:1]}\nROOT %r = (f32[], f32[], f32[1,1]) tuple(%s, %t, %late)"
    assert (
        "4.00 MiB stays live longer, for a new last reader, late"
        in first_warning(IN_TURN + END, IN_TURN + later).message
    )


def test_a_reader_that_waits_for_a_new_result():
    def program(first, second, third, operand):
        use = f'%u = f32[1,1] custom-call(%a, %{operand}), custom_call_target="update"\n'
        steps = {
            "use": use,
            "other": made("b", "cosine") + summed("t", "b"),
            "norm": "%n = f32[] sqrt(%t)\n",
            "": "",
        }
        return (
            made("a", "sine")
            + steps[first]
            + steps[second]
            + steps[third]
            + "ROOT %r = (f32[1,1], f32[]) tuple(%u, %t)"
        )

    warning = first_warning(program("use", "other", "", "zero"), program("other", "norm", "use", "n"))
    assert "4.00 MiB stays live longer, since u must wait for the new n" in warning.message


def test_a_temporary_that_becomes_a_result():
    returned = f"ROOT %r = (f32[], f32[], {BIG}) tuple(%s, %t, %a)"
    assert "returns 4.00 MiB more" in first_warning(IN_TURN + END, IN_TURN + returned).message


def test_new_state_cannot_overwrite_old_state_that_is_still_read():
    guarded = made("new", "sine") + summed("s", "new") + f"ROOT %r = {BIG} select(%s, %new, %x)"
    header = ", is_scheduled=true, input_output_alias={ {}: (0, {}, may-alias) }"
    before, after = (
        hlo.module(START + body, hlo.ADD, header) for body in ("ROOT " + made("new", "sine"), guarded)
    )
    warning = hlo.new_warnings(hlodiff.diff(before, after))[0]
    assert "cannot reuse their donated buffers, since r still reads the old parameter 0" in warning.message


def test_a_donation_that_no_output_fits():
    headers = {"f32": "input_output_alias={ {}: (0, {}, may-alias) }", "bf16": "buffer_donor={ (0, {}) }"}
    before, after = (
        hlo.module(
            START + "ROOT " + made("r", "sine", f"{kind}[1024,1024]"), header=f", is_scheduled=true, {header}"
        )
        for kind, header in headers.items()
    )
    (warning,) = hlo.new_warnings(hlodiff.diff(before, after))
    assert (warning.rule, warning.memory_bytes) == ("alias-lost", 2 * MIB)
    assert "cannot be donated to an output of bf16[1024,1024]" in warning.message


def test_a_larger_workspace():
    def program(workspace):
        return f"""%call = ({BIG}, s8[{workspace}]) custom-call(%x, %x), custom_call_target="solve"
            ROOT %r = {BIG} get-tuple-element(%call), index=0"""

    warning = first_warning(program(MIB), program(256 * MIB))
    assert "workspace for custom-call is 256 MiB in place of 1.00 MiB" in warning.message


def test_worse_packing(tmp_path):
    for side, gap in (("before", 0), ("after", 3 * MIB)):
        stem = tmp_path / side / "module_0000.m.cpu_after_optimizations"
        stem.parent.mkdir()
        body = START + made("a", "sine") + "ROOT " + summed("s", "a")
        Path(f"{stem}.txt").write_text(hlo.text(body, hlo.ADD, ", is_scheduled=true"))
        Path(f"{stem}-buffer-assignment.txt").write_text(
            f"""BufferAssignment:
allocation 0: size {4 * MIB}, parameter 0, shape |{BIG}| at ShapeIndex {{}}:
 value: <0 x @0> (size={4 * MIB},offset=0): {BIG}
allocation 1: size {4 * MIB + gap}, preallocated-temp:
 value: <1 a @0> (size={4 * MIB},offset={gap}): {BIG}
"""
        )
    (warning,) = hlo.new_warnings(hlodiff.diff(tmp_path / "before", tmp_path / "after"))
    assert "3.00 MiB is allocated but unused at the peak, in place of 0 B" in warning.message


@pytest.mark.parametrize(("device", "fits"), [("t4", False), ("h100", True)])
def test_check_holds_the_peak_against_the_chip(tmp_path, cli, device, fits):
    body = (START + made("a", "sine") + "ROOT " + summed("s", "a")).replace("1024,1024", "65536,32768")
    (tmp_path / "step.hlo").write_text(hlo.text(body, hlo.ADD, ", is_scheduled=true"))
    said = " ".join(cli("check", tmp_path / "step.hlo", "--device", device).out.split())
    assert ("The peak of an estimated 16.0 GiB does not fit into the 15.0 GiB of the t4" in said) != fits


def named(name):
    return f', metadata={{op_name="jit(f)/{name}" source_file="m.py" source_line={len(name)}}}\n'


def looping(state, body, start):
    """A loop over `state`, whose element 0 is `%s0` in the body and `%out` after it."""
    elements = "".join(f"%s{n} = {shape} get-tuple-element(%s), index={n}\n" for n, shape in enumerate(state))
    shape = f"({', '.join(state)})"
    helpers = hlo.fused("test", f"%c = {shape} parameter(0)\nROOT %go = pred[] constant(true)")
    helpers += hlo.fused("body", f"%s = {shape} parameter(0)\n{elements}{body}".replace("STATE", shape))
    entry = f"""{START}{start}
        %loop = {shape} while(%init), condition=%test, body=%body{named("while")}\
        %out = {state[0]} get-tuple-element(%loop), index=0
        ROOT %total = f32[1] slice(%out), slice={{[0:1]}}"""
    return hlo.module(entry.replace("STATE", shape), hlo.ADD + helpers, ", is_scheduled=true")


def scratch(operand):
    """8 MiB that each trip needs for a moment."""
    return f"""%wide = f32[2097152] broadcast(%{operand}), dimensions={{}}
        %v = f32[8] slice(%wide), slice={{[0:8]}}\n"""


def test_work_that_is_hoisted_stays_live_through_the_loop():
    use = '%u = f32[8] custom-call(%s0, %TABLE), custom_call_target="use"\n' + scratch("u")
    first = "%v0 = f32[8] broadcast(%zero), dimensions={}\n"
    before = looping(
        ["f32[8]", BIG],
        f"%table = {BIG} exponential(%s1)\n{use.replace('TABLE', 'table')}ROOT %r = STATE tuple(%v, %s1)",
        first + "%init = STATE tuple(%v0, %x)",
    )
    after = looping(
        ["f32[8]", BIG],
        f"{use.replace('TABLE', 's1')}ROOT %r = STATE tuple(%v, %s1)",
        first + made("table", "exponential") + "%init = STATE tuple(%v0, %table)",
    )
    (warning,) = hlo.new_warnings(hlodiff.diff(before, after))
    assert "4.00 MiB is computed before the loop loop in place of inside it" in warning.message


def test_a_loop_that_stacks_what_it_used_to_accumulate():
    def program(shape, update):
        body = f"%g = {BIG} cosine(%s1){named('cos')}%v = {shape} {update}\nROOT %r = STATE tuple(%v, %s1)"
        start = f"%v0 = {shape} broadcast(%zero), dimensions={{}}\n%init = STATE tuple(%v0, %x)"
        return looping([shape, BIG], body, start)

    stacking = program("f32[8,1024,1024]", "dynamic-update-slice(%s0, %g)")
    warning = hlo.new_warnings(hlodiff.diff(program(BIG, "add(%s0, %g)"), stacking))[0]
    assert "The loop at m.py:5 stacks the results of all its trips" in warning.message
    assert "f32[8,1024,1024] from cos at m.py:3" in warning.message


def test_a_new_residual_without_any_checkpoint():
    def program(mask, operands):
        forward = f"%a = {BIG} sine(%x){named('jvp()/sin')}{mask}"
        return (
            forward
            + f'ROOT %g = f32[] custom-call({operands}), custom_call_target="g"{named("transpose(jvp())/g")}'
        )

    masked = program(f"%mask = {BIG} cosine(%x){named('jvp()/cos')}", "%a, %mask")
    message = first_warning(program("", "%a"), masked).message
    assert (
        message
        == "The forward pass saves 4.00 MiB more for the backward pass: f32[1024,1024] from cos at m.py:9."
    )


def test_a_rise_without_a_known_cause_says_so_and_names_the_buffer():
    extra = (
        made("a", "sine")
        + made("b", "cosine")
        + 'ROOT %r = f32[] custom-call(%a, %b), custom_call_target="g"'
    )
    before = made("a", "sine") + 'ROOT %r = f32[] custom-call(%a), custom_call_target="g"'
    message = first_warning(before, extra).message
    assert (
        message
        == "Peak memory is 12.0 MiB in place of 8.00 MiB, with new buffers: f32[1024,1024] from cosine."
    )
