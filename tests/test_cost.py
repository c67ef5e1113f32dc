"""The time of one kernel: its launch, traffic and arithmetic."""

import math

import pytest
from pytest import approx

import hlodiff
from hlodiff._cost.kernel_time import KernelTime
from hlodiff._cost.strides import reorders, window_of
from hlodiff._cost.traffic import result_bytes
from tests.costing import (
    BF16,
    CPU_MATMUL,
    CPU_MEMORY,
    CPU_VECTOR,
    DOT,
    HBM,
    MIB,
    PCIE,
    SCHEDULED,
    VECTOR,
    arguments,
    costs,
    fusion,
    last,
)
from tests.hlo import fused, module
from tests.pairs import COSTS


def test_a_kernel_takes_its_launch_and_the_longer_of_memory_and_compute():
    priced = costs(arguments("f32[1024,1024]") + "y = f32[1024,1024] tanh(a)")
    assert priced.times[0] == approx(KernelTime(8 * MIB, MIB, 1, 0, 2200, 8 * MIB / HBM, 12 * MIB / VECTOR))
    assert priced.total == approx((2200 + 8 * MIB / HBM, 8 * MIB / HBM, 8 * MIB, MIB, 1, 0))
    assert KernelTime(launch=9, memory=1, compute=2, wire=30, host=400).busy == 432


@pytest.mark.parametrize(
    ("shapes", "operation", "traffic", "flops"),
    [
        (
            ["f32[5,3]", "f32[5,7]"],
            'f32[3,7] custom-call(a, b), custom_call_target="__onednn$matmul", backend_config={"onednn_matmul_config":{"transpose_a":true}}',
            284,
            210,
        ),
        (["f32[1000,10]", "s32[]"], "f32[1,10] dynamic-slice(a, b, b)", 88, 0),
        (["f32[1000,10]", "f32[1,10]", "s32[]"], "f32[1000,10] dynamic-update-slice(a, b, c, c)", 88, 0),
        (["f32[1000,10]", "s32[2,1]", "f32[2,10]"], "f32[1000,10] scatter(a, b, c), to_apply=sum", 248, 20),
        (
            ["f32[9]", "f16[9]", "s32[2,1]", "f32[2]", "f16[2]"],
            "(f32[9], f16[9]) scatter(a, b, c, d, e), to_apply=sum",
            44,
            2,
        ),
        (["f32[100]"], "f16[100] convert(a)", 600, 100),
        ([], "s32[100] iota(), iota_dimension=0", 400, 0),
        (["f32[10,7]", "f32[]"], "f32[10] reduce(a, b), dimensions={1}, to_apply=sum", 324, 70),
        (
            ["f32[8,9]", "f32[]"],
            "f32[4,3] reduce-window(a, b), window={size=2x3 stride=2x3}, to_apply=sum",
            340,
            72,
        ),
        (
            ["f32[8,9]", "f32[4,3]", "f32[]"],
            "f32[8,9] select-and-scatter(a, b, c), select=sum, scatter=sum",
            628,
            72,
        ),
        (["f32[3,5]", "f32[5,7]"], "f32[3,7] dot(a, b), lhs_contracting_dims={1}", 284, 210),
        (
            ["f32[3,5]", "f32[5,7]"],
            '(f32[3,7], s8[999]) custom-call(a, b), custom_call_target="__cublas$gemm"',
            284,
            210,
        ),
        (
            ["f32[5,3]", "f32[5,7]"],
            '(f32[3,7], u8[9]) custom-call(a, b), custom_call_target="__cublas$gemm", backend_config={"dot_dimension_numbers":{"lhs_contracting_dimensions":["0"]}}',
            284,
            210,
        ),
        (["f32[4]"], '(f32[4], s8[2,2]) custom-call(a), custom_call_target="mine"', 36, 0),
        (
            ["f32[512,1024]", "f32[1024,256]", "s32[8]"],
            "f32[8,512,256] ragged-dot(a, b, c), lhs_contracting_dims={1}, lhs_ragged_dims={1}",
            7340064,
            268435456,
        ),
        (
            ["f32[6,4]", "f32[2,4,3]", "s32[2]"],
            "f32[6,3] ragged-dot(a, b, c), lhs_contracting_dims={1}, lhs_ragged_dims={0}",
            272,
            144,
        ),
        (
            ["f32[1,8,8,3]", "f32[2,2,3,5]"],
            "f32[1,7,7,5] convolution(a, b), window={size=2x2}, dim_labels=b01f_01io->b01f",
            1988,
            5880,
        ),
        (
            ["f32[1,7,7,5]", "f32[2,2,3,5]"],
            '(f32[1,8,8,3], u8[0]) custom-call(a, b), window={size=2x2}, dim_labels=b01f_01io->b01f, custom_call_target="__cudnn$convBackwardInput"',
            1988,
            5880,
        ),
        (
            ["f32[1,8,8,3]", "f32[1,7,7,5]"],
            '(f32[2,2,3,5], u8[0]) custom-call(a, b), window={size=2x2}, dim_labels=b01f_01io->b01f, custom_call_target="__cudnn$convBackwardFilter"',
            1988,
            5880,
        ),
        (
            ["f32[2,1,3]", "f32[9,3,5]"],
            "f32[2,9,5] convolution(a, b), window={size=9 pad=8_8}, dim_labels=b0f_0io->b0f",
            924,
            540,
        ),
        (["c64[4,16]"], "c64[4,16] fft(a), fft_type=FFT, fft_length={16}", 1024, 1280),
        (["f32[4,16]"], "c64[4,9] fft(a), fft_type=RFFT, fft_length={16}", 544, 1280),
        (["f32[2,6,6]"], "f32[2,6,6] cholesky(a)", 576, 144),
        (["f32[2,6,6]"], 'f32[2,6,6] custom-call(a), custom_call_target="lapack_sgetrf_ffi"', 576, 288),
        (["f32[9,3]"], 'f32[9,3] custom-call(a), custom_call_target="cusolver_geqrf"', 216, 108),
        (["f32[2,6,6]", "f32[2,6,3]"], "f32[2,6,3] triangular-solve(a, b)", 576, 216),
        (
            ["f16[2,4,16,8]", "f16[2,4,32,8]"],
            'f16[2,4,16,8] custom-call(a, b), custom_call_target="__cudnn$fmhaSoftmax"',
            8192,
            131072,
        ),
        (
            ["f16[2,16,4,8]", "f16[2,32,4,8]"],
            'f16[2,16,4,8] custom-call(a, b), custom_call_target="__cudnn$fmhaSoftmaxBackward"',
            8192,
            327680,
        ),
        (
            ["f16[16,8]", "f16[32,8]"],
            'f16[16,8] custom-call(a, b), custom_call_target="my_attention"',
            1024,
            0,
        ),
        (["f32[100]"], 'f32[100] custom-call(a), custom_call_target="Sharding"', 0, 0),
        (["f32[100]"], "f32[100] opt-barrier(a)", 0, 0),
        (["f32[100]"], "(f32[100], f32[100], u32[]) copy-start(a)", 800, 0),
        (["f32[100]"], "(f32[100], f32[400]) all-gather-start(a), dimensions={0}", 2000, 0),
        (["f32[65536,3]{0,1:T(4,128)}"], "f32[65536,3]{1,0:T(8,128)} copy(a)", 33 * MIB, 0),
    ],
    ids=lambda value: value.split("(a")[0].split()[-1] if isinstance(value, str) else "",
)
def test_traffic_and_flops(shapes, operation, traffic, flops):
    assert last(f"{arguments(*shapes)}y = {operation}")[:2] == (traffic, flops)


@pytest.mark.parametrize(
    ("body", "result", "traffic", "launches"),
    [
        ("s = f32[1,10] dynamic-slice(a, c, c)\nr = f32[1,10] add(s, b)", "f32[1,10]", 124, 1),
        (
            "v = f32[10000] bitcast(a)\ns = f32[5] slice(v), slice={[0:5]}\nt = f32[5] slice(v), slice={[5:10]}\nr = f32[5] add(s, t)",
            "f32[5]",
            60,
            1,
        ),
        ("u = f32[1000,10] dynamic-update-slice(a, b, c, c)", "f32[1000,10]", 84, 1),
        (
            "u = f32[1000,10] dynamic-update-slice(a, b, c, c)\nr = f32[1000,10] abs(u)",
            "f32[1000,10]",
            80044,
            1,
        ),
        (
            "u = f32[1000,10] dynamic-update-slice(a, b, c, c)\nn = f32[1,10] abs(b)\nr = (f32[1000,10], f32[1,10]) tuple(u, n)",
            "(f32[1000,10], f32[1,10])",
            124,
            1,
        ),
        ("u = f32[1000,10] scatter(a, c, b), to_apply=sum", "f32[1000,10]", 124, 1),
        (
            "v = f32[1000,10] bitcast(a)\nu = f32[1000,10] scatter(v, c, b), to_apply=sum",
            "f32[1000,10]",
            80124,
            2,
        ),
    ],
    ids=[
        "slice",
        "slices of a view",
        "update in place",
        "update that feeds",
        "update beside a result",
        "scatter in place",
        "scatter that fills",
    ],
)
def test_a_fusion_moves_only_what_it_touches(body, result, traffic, launches):
    time = fusion(["f32[1000,10]", "f32[1,10]", "s32[]"], body, result)
    assert (time.bytes, time.launches, time.launch) == (traffic, launches, 2200 * launches)


def test_a_tpu_matmul_with_batch_dimensions_and_a_padded_result():
    (step,) = hlodiff.diff(COSTS / "tpu_batch8.hlo", COSTS / "tpu_batch16.hlo").to_dict()["modules"]
    assert [step[side]["totals"]["estimated_flops"] for side in ("before", "after")] == [1 << 30, 1 << 31]
    (padded,) = hlodiff.load(COSTS / "tpu_padding_after.hlo").values()
    assert result_bytes(padded.entry.root) == 32 * MIB


@pytest.mark.parametrize(
    ("device", "element_type", "more", "tflops"),
    [
        ("h100", "f8e4m3fn", "", 1979),
        ("h100", "bf16", "", 989),
        ("h100", "f32", "", 494),
        ("h100", "f64", "", 67),
        ("h100", "c64", "", 494 / 4),
        ("h100", "f32", ", operand_precision={highest,highest}", 67),
        ("h100", "f32", ", algorithm=dot_f32_f32_f32", 67),
        ("h100", "f32", ", algorithm=dot_tf32_tf32_f32", 494),
        ("h100", "bf16", ", operand_precision={highest,highest}", 989),
        ("a100", "bf16", "", 312),
        ("v5e", "f32", "", 197),
        ("v5e", "f32", ", operand_precision={high,high}", 197 / 3),
        ("v5e", "f32", ", algorithm=dot_bf16_bf16_f32_x3", 197 / 3),
        ("v5e", "f32", ", operand_precision={highest,highest}", 197 / 6),
        ("cpu", "f32", ", operand_precision={highest,highest}", 0.08),
    ],
)
def test_a_matmul_runs_at_the_rate_of_its_type_and_precision(device, element_type, more, tflops):
    square = f"{element_type}[64,64]"
    assert last(f"{arguments(square, square)}y = {square} {DOT}{more}", device=device).compute == approx(
        2 * 64**3 / (750 * tflops)
    )


def test_a_gpu_matmul_depends_on_whose_code_runs_it_and_on_its_sizes():
    square, flops = "bf16[64,64]", 2 * 64**3
    triton = 'kind=kCustom, backend_config={"fusion_backend_config":{"kind":"__triton_gemm"}}'
    assert fusion([square] * 2, f"d = {square} {DOT}", square, triton).compute == approx(flops / BF16 / 0.8)
    assert fusion([square] * 2, f"d = {square} {DOT}", square).compute == approx(flops / VECTOR)
    for inner, outer, rate in ((9, 64, 0.5), (64, 9, 0.5), (4, 64, 1), (5, 64, 0.5)):
        time = last(f"{arguments(f'bf16[64,{inner}]', f'bf16[{inner},{outer}]')}y = bf16[64,{outer}] {DOT}")
        assert time.compute == approx(time.flops / BF16 / rate)
    cublas = 'custom-call(a, b), custom_call_target="__cublas$gemm", backend_config={"precision_config":{"operand_precision":["HIGHEST"]}}'
    assert last(f"{arguments('f32[64,64]', 'f32[64,64]')}y = f32[64,64] {cublas}").compute == approx(
        flops / VECTOR
    )


@pytest.mark.parametrize(
    ("channels", "more", "rate"), [(9, "", 0.5), (8, "", 1), (9, ", feature_group_count=2", 1)]
)
def test_a_convolution_wants_aligned_channels(channels, more, rate):
    shapes = arguments(f"f16[1,8,{channels}]", f"f16[1,{channels},8]")
    time = last(f"{shapes}y = f16[1,8,8] convolution(a, b), window={{size=1}}, dim_labels=b0f_0io->b0f{more}")
    assert time.compute == approx(time.flops / BF16 / rate)


@pytest.mark.parametrize(
    ("element_type", "labels", "header", "rate"),
    [
        ("f32", "b01f_01io->b01f", SCHEDULED, CPU_MATMUL),
        ("f16", "b01f_01io->b01f", SCHEDULED, CPU_MATMUL),
        ("f32", "bf01_oi01->bf01", SCHEDULED, 0.75),
        ("f64", "b01f_01io->b01f", SCHEDULED, 0.75),
        ("f32", "bf01_oi01->bf01", "", CPU_MATMUL),
    ],
    ids=["channels last", "half", "channels first", "double", "before layouts are assigned"],
)
def test_a_cpu_library_takes_only_some_convolutions(element_type, labels, header, rate):
    shape = f"{element_type}[4,4,4,4]"
    time = last(
        f"{arguments(shape, shape)}y = {shape} convolution(a, b), window={{size=4x4}}, dim_labels={labels}",
        device="cpu",
        header=header,
    )
    assert time.compute == approx(time.flops / rate)


def test_wide_and_costly_operations_count_for_more():
    def compute(operation, element_type="f32", device="h100"):
        shape = f"{element_type}[1000]"
        return last(f"{arguments(shape, shape)}y = {shape} {operation}(a, b)", device=device).compute

    assert [compute("add"), compute("divide"), compute("add", "f64"), compute("add", "c128")] == approx(
        [1000 / VECTOR * n for n in (1, 4, 2, 2)]
    )
    assert compute("add", "f64", "l4") == approx(1000 / (0.75 * 470))
    assert compute("add", device="cpu") == approx(1000 / CPU_VECTOR)


def test_below_a_broadcast_a_gpu_computes_a_value_for_each_copy():
    body = "e = f32[10] exponential(a)\nh = f32[10] abs(e)\nw = f32[10,1000] broadcast(h), dimensions={0}\ns = f32[] sine(b)\nt = f32[10,1000] broadcast(s)\nr = f32[10,1000] add(w, t)"
    gpu, cpu = (
        fusion(["f32[10]", "f32[]"], body, "f32[10,1000]", device=device) for device in ("h100", "cpu")
    )
    assert (gpu.compute, cpu.compute) == approx(
        ((14 * 10_000 + 12) / VECTOR, (130 + 10_000 + 12) / CPU_VECTOR)
    )


def test_one_thread_walks_a_reduction_in_a_gpus_loop_fusion():
    def compute(kind, device="h100"):
        return fusion(
            ["f32[4,1032]", "f32[]"],
            "r = f32[4] reduce(a, b), dimensions={1}, to_apply=sum",
            "f32[4]",
            kind,
            device,
        ).compute

    assert [compute("kind=kLoop"), compute("kind=kInput"), compute("kind=kLoop", "cpu")] == approx(
        [20_000 / 0.75, 4128 / VECTOR, 4128 / CPU_VECTOR]
    )


@pytest.mark.parametrize(("length", "passes"), [(100, 1), (2048, 1), (4096, 3), (8192, 6), (8193, 10)])
def test_a_gpu_sort_makes_passes_over_memory(length, passes):
    time = last(f"{arguments(f'f32[{length},2]')}y = f32[{length},2] sort(a), dimensions={{0}}, to_apply=sum")
    assert (time.launches, time.memory) == approx((passes, passes * 16 * length / HBM))


def test_other_sorts_and_scalar_loops():
    x = arguments("f32[2,1024]", "s32[8,1]", "f32[8]")
    assert last(x + 'y = f32[2,1024] custom-call(a), custom_call_target="cub_sort"').launches == 4
    assert last(x + "y = f32[2,1024] sort(a), dimensions={1}, to_apply=sum").compute == approx(
        2048 * 55 * 16 / VECTOR
    )

    def on_cpu(operation):
        return last(f"{x}y = {operation}", device="cpu")

    sort = on_cpu("f32[2,1024] sort(a), dimensions={1}, to_apply=sum")
    assert (sort.launch, sort.compute) == approx((100, 2048 * 10 * 8 / 0.75))
    assert on_cpu('f32[2,1024] custom-call(a), custom_call_target="my_sort"').compute == approx(sort.compute)
    assert on_cpu('f32[2,4] custom-call(a), custom_call_target="TopK"').compute == approx(2048 * 2 / 0.75)
    assert on_cpu("f32[6] gather(a, b)").compute == approx(3 / 0.75)
    assert on_cpu("f32[2,1024] scatter(a, b, c), to_apply=sum").compute == approx(4 / 0.75)


def test_where_an_array_lies_sets_its_rate():
    def copy(source, result, device):
        time = last(f"{arguments(source)}y = {result} copy(a)", device=device)
        return time.memory, time.host

    assert copy("f32[1024]{0}", "f32[1024]{0:S(5)}", "h100") == approx((4096 / HBM, 4096 / PCIE))
    assert copy("f32[1024]{0}", "f32[1024]{0:S(1)}", "h100") == approx((8192 / HBM, 0))
    assert copy("f32[1024]{0}", "f32[1024]{0:S(1)}", "v5e") == approx((4096 * 9 / 8 / (0.75 * 819), 0))
    assert copy("f32[16384]", "f32[16384]", "cpu") == approx((2 * 65536 / 8 / CPU_MEMORY, 0))
    assert copy("f32[512,512]{1,0}", "f32[512,512]{1,0}", "cpu") == approx((2 * MIB / CPU_MEMORY, 0))
    assert copy("f32[512,512]{1,0}", "f32[512,512]{0,1}", "cpu") == approx((2 * MIB / CPU_MEMORY, 0))
    assert copy("f32[1024,512]{1,0}", "f32[1024,512]{0,1}", "cpu") == approx((8 * MIB / CPU_MEMORY, 0))
    assert copy("f32[512,512]{1,0}", "f32[512,512]{0,1}", "h100") == approx((2 * MIB / HBM, 0))


@pytest.mark.parametrize(
    ("operation", "calls"),
    [
        ('f32[16] custom-call(a), custom_call_target="xla_ffi_python_gpu_callback"', 1),
        ("f32[16] outfeed(a)", 1),
        ("f32[16] infeed(a)", 1),
        ("f32[16] send(a), is_host_transfer=true", 1),
        ("f32[16] send(a)", 0),
        ('f32[16] custom-call(a), custom_call_target="mine"', 0),
    ],
)
def test_a_call_to_the_host_is_a_round_trip(operation, calls):
    time = last(f"{arguments('f32[16]')}y = {operation}")
    assert (time.host_calls, time.host) == approx((calls, calls * (300_000 + 128 / PCIE)))


@pytest.mark.parametrize(
    ("source", "operation", "moves"),
    [
        ("f32[4,8]{1,0}", "f32[8,4]{1,0} transpose(a), dimensions={1,0}", True),
        ("f32[4,8]{1,0}", "f32[8,4]{0,1} transpose(a), dimensions={1,0}", False),
        ("f32[1,8]{1,0}", "f32[8,1]{1,0} transpose(a), dimensions={1,0}", False),
        ("f32[4,8]{1,0}", "f32[32]{0} reshape(a)", False),
        ("f32[4,8]{0,1}", "f32[32]{0} reshape(a)", True),
    ],
)
def test_a_view_is_free(source, operation, moves):
    body = f"{arguments(source)}y = {operation}"
    assert reorders(module(body).entry.root) == moves
    assert (last(body).launches, last(body, header="").launches, last(body).bytes > 0) == (moves, 0, True)


@pytest.mark.parametrize(
    ("array", "operation", "window", "wasted"),
    [
        ("f32[1024,512]", "f32[3,512] gather(a, b), slice_sizes={1,512}", (512, 512, 524288), 0),
        ("f32[1024,512]", "f32[3,1024] gather(a, b), slice_sizes={1024,1}", (1024, 1, 512), 7 * 12288),
        ("f32[1024,512]{0,1}", "f32[3,1024] gather(a, b), slice_sizes={1024,1}", (1024, 1024, 524288), 0),
        ("f32[8,256,256]", "f32[3,8,2] gather(a, b), slice_sizes={8,1,2}", (16, 2, 65536), 3 * 192),
        ("f32[1024,8]", "f32[3,1024] gather(a, b), slice_sizes={1024,1}", (1024, 1, 8), 0),
        (
            "f32[1024,512]",
            "f32[1024,512] scatter(a, b, c), update_window_dims={1}, inserted_window_dims={1}, to_apply=sum",
            (1024, 1, 512),
            14 * 12288,
        ),
        (
            "f32[1024,512]",
            "f32[1024,512] scatter(a, b, c), update_window_dims={1}, input_batching_dims={1}, to_apply=sum",
            (1024, 1, 512),
            14 * 12288,
        ),
        (
            "f32[512,1024]",
            "f32[512,1024] scatter(a, b, c), update_window_dims={1}, inserted_window_dims={0}, to_apply=sum",
            (1024, 1024, 524288),
            0,
        ),
    ],
    ids=[
        "rows",
        "columns",
        "columns that are minor",
        "pairs",
        "in cache",
        "scattered columns",
        "batched",
        "scattered rows",
    ],
)
def test_a_strided_window_moves_whole_lines(array, operation, window, wasted):
    body = f"{arguments(array, 's32[3,1]', 'f32[3,1024]')}y = {operation}"
    assert window_of(module(body).entry.root)[1:4] == window
    assert last(body).memory == approx((last(body).bytes + wasted) / HBM)


def test_a_correction_replaces_the_estimate():
    priced = costs(
        arguments("f32[4]") + "y = f32[4] abs(a)",
        correct=lambda k, time: time._replace(compute=len(k.name) * 1e6),
    )
    assert priced.total.ns == 1e6 + 2200


@pytest.mark.parametrize(
    ("result", "device", "opaque"),
    [
        ('custom-call(a, b), custom_call_target="mine"', "h100", True),
        ('custom-call(a, b), custom_call_target="__cublas$gemm"', "h100", False),
        ("fusion(a, b), kind=kCustom, calls=two", "cpu", True),
        ("fusion(a, b), kind=kCustom, calls=two", "h100", False),
        ("fusion(a, b), kind=kCustom, calls=one", "cpu", False),
        ("fusion(a, b), kind=kLoop, calls=two", "cpu", False),
    ],
)
def test_what_hlo_leaves_open(result, device, opaque):
    inputs = arguments("f32[4,4]", "f32[4,4]")
    one = f"{inputs}s = f32[4,4] add(a, b)"
    priced = costs(
        f"{inputs}y = f32[4,4] {result}",
        fused("one", one) + fused("two", one + "\nt = f32[4,4] abs(s)"),
        device,
    )
    assert priced.is_opaque(priced.program.kernels[0]) == opaque


def test_kernels_are_counted_by_kind():
    body = arguments("f32[4]") + "n = f32[4] negate(a)"
    priced = costs(
        arguments("f32[4]")
        + "x = f32[4] abs(a)\ny = f32[4] abs(x)\nz = f32[4] fusion(y), kind=kLoop, calls=f",
        fused("f", body),
    )
    assert priced.kinds() == {"abs": 2, "fusion kLoop": 1}
    assert [k.name for k in priced.kernels_with("negate", "abs")] == ["x", "y", "z"]


def test_absurd_shapes_stay_finite():
    huge = "f32[999999999999,999999999999,999999999999]"
    assert math.isfinite(costs(f"{arguments(huge, huge)}y = {huge} {DOT}").total.ns)
