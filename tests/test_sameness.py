"""Same means same, and different means different."""

import pytest

import hlodiff
from tests.hlo import fused, text
from tests.paths import FIXTURES

X = "x = f32[8] parameter(0)\n"
INPUTS = FIXTURES / "inputs"


def call(config, target="my_kernel"):
    written = f", backend_config={config}" if config else ""
    return text(f'{X}y = f32[8] custom-call(x), custom_call_target="{target}"{written}')


def topk(attributes):
    return text(f"{X}y = (f32[4], s32[4]) topk(x), k=4{attributes}")


def callback(address, other=7):
    return text(
        f"a = s64[] constant({address})\nb = s64[] constant({other})\n"
        f'y = () custom-call(a, b), custom_call_target="xla_python_gpu_callback", backend_config="{address}"'
    )


def gathers(config):
    """Two operands, so that the shape does not tell sugar from the opcode of the same name."""
    head = X + "z = f32[8] parameter(1)\ns = ((f32[8], f32[8]), (f32[16], f32[16]))"
    body = X + "z = f32[8] parameter(1)\nr = (f32[16], f32[16]) all-gather(x, z), dimensions={0}"
    done = "\nd = (f32[16], f32[16])"
    return (
        text(f"{head} all-gather-start(x, z), dimensions={{0}}{config}{done} all-gather-done(s)"),
        text(f"{head} async-start(x, z), calls=w{config}{done} async-done(s)", fused("w", body)),
    )


DIFFERENT = {
    "a user's enum": (call('{"mode":"SKIP_INVALID"}'), call('{"mode":"KEEP_INVALID"}')),
    "a user's false": (call('{"causal":false}'), call("")),
    "a user's zero": (call('{"axis":0,"n":1}'), call('{"n":1}')),
    "a user's digits": (call('{"n":"1"}'), call('{"n":1}')),
    "a user's key with a name of XLA's": (call('{"reification_cost":1}'), call('{"reification_cost":2}')),
    "enum that only ends like a default": tuple(call(f'{{"operation_queue_id":"0","mode":"{w}_INVALID"}}') for w in ("SKIP", "KEEP")),
    "plan 0": (call('{"fusion_backend_config":{"cudnn_fusion_config":{"plan_id":"0"}}}'), call('{"fusion_backend_config":{}}')),
    "convolution algorithm 0": (call('{"algorithm":{"algo_id":"0"}}', "__cudnn$convForward"), call("{}", "__cudnn$convForward")),
    "loop 0": tuple(call(f'{{"operation_queue_id":"0","dynamic_slice_config":{{{k}"byte_stride":"4"}}}}') for k in ('"loop_index":"0",', "")),
    "a flag set to false": tuple(call(f'{{"flag_configs":[{{"value":{{{v}}}}}]}}') for v in ('"boolean_value":false', "")),
    "payload inside XLA's message": (call('{"custom_call_backend_config":{"opaque":"0"}}'), call('{"custom_call_backend_config":{"opaque":""}}')),
    "blanks in bytes": (call(r'"{\000 \000"'), call(r'"{\000\n\000"')),
    "blanks in bytes between braces": (call(r'"{\001 \001}"'), call(r'"{\001\t\001}"')),
    "unstable topk": (topk(""), topk(", is_stable=false")),
    "smallest": (topk(""), topk(", largest=false")),
    "a number that is no address": (call('"94181354523152"'), call('"93895385354080"')),
    "a constant beside an address": (callback(94181354523152, 7), callback(94181354523152, 8)),
    "the opcode all-gather-start": gathers(""),
}  # fmt: skip

SAME = {
    "stable topk": (topk(""), topk(", largest=true, is_stable=true")),
    "XLA's defaults": (call("", "__cublas$gemm"), call('{"beta":0,"epilogue":"DEFAULT","precision_config":{"algorithm":"ALG_UNSET"}}', "__cublas$gemm")),
    "enum named after its field": (call('{"operation_queue_id":"0"}'), call('{"operation_queue_id":"0","device_type":"DEVICE_TYPE_INVALID"}')),
    "order of a user's keys": (call('{"a":0,"b":false}'), call('{"b":false, "a":0}')),
    "callback": (callback(94181354523152), callback(93895385354080)),
    "custom partitioning": tuple(call(f'"{a}"', "CustomSPMDPartitioning") for a in (140245088653008, 140245088766992)),
    "descriptor": tuple(call(f"{{descriptor = {a} : ui64}}", "xla_ffi_python_cpu_callback") for a in (94181354523152, 93895385354080)),
    "made by the partitioner": tuple(text(f"{X}y = f32[16] all-gather(x), dimensions={{0}}{a}") for a in ("", ', frontend_attributes={is_spmd_generated="true"}, backend_config={"collective_backend_config":{"is_spmd_generated":true}}')),
    "the sugar all-gather-start": gathers(', backend_config={"collective_backend_config":{"communication_domain":"COLLECTIVE_COMMUNICATION_DOMAIN_UNSPECIFIED"}}'),
}  # fmt: skip


@pytest.mark.parametrize("name", DIFFERENT)
def test_a_difference_is_seen_and_shown(name):
    result = hlodiff.diff(*map(hlodiff.parse, DIFFERENT[name]))
    (module,) = result.modules
    assert not result.identical
    assert module.other_changes or any(group.status != "same" for group in module.groups)


@pytest.mark.parametrize("name", SAME)
def test_noise_is_no_change(name):
    assert hlodiff.diff(*map(hlodiff.parse, SAME[name])).identical


@pytest.mark.parametrize("case", ["async_sugar", "callback"])
def test_two_real_prints_of_one_program_are_the_same(case, cli, tmp_path):
    first, second = sorted((INPUTS / case).iterdir())
    assert cli(first, second).status == 0
    (tmp_path / "shown.hlo").write_text(cli("show", first).out)
    assert cli(tmp_path / "shown.hlo", second).status == 0


def test_an_address_is_still_printed_as_written(cli):
    assert cli("show", INPUTS / "callback/run1.hlo").out.count("94181354523152") == 2
