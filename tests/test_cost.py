"""The cost model, on kernels small enough to work out on paper."""

import math

import pytest
from pytest import approx

import hlodiff
from hlodiff._cost.devices import DEVICES
from hlodiff._cost.kernel_time import KernelTime
from hlodiff._cost.program import Costs
from hlodiff._cost.runs import Known
from hlodiff._cost.strides import reorders, window_of
from hlodiff._cost.traffic import result_bytes
from hlodiff._ir.kernels import Program
from tests.hlo import ADD, fused, module, text
from tests.pairs import COSTS

MIB = 1 << 20
SCHEDULED = ", is_scheduled=true"
# Three quarters of the peaks, for each nanosecond.
HBM, LINK, PCIE, VECTOR, BF16 = (0.75 * peak for peak in (3352, 450, 64, 67e3, 989e3))
CPU_MEMORY, CPU_VECTOR, CPU_MATMUL = (0.75 * peak for peak in (12, 50, 80))


def costs(body, helpers="", device="h100", header=SCHEDULED, **more):
    return Costs(Program(module(body, ADD + helpers, header)), DEVICES[device], **more)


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


DOT = "dot(a, b), lhs_contracting_dims={1}"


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


def test_wide_and_dear_operations_count_for_more():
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


@pytest.mark.parametrize(
    ("operation", "header", "sent"),
    [
        ("f32[1000] all-reduce(a), replica_groups={{0,1,2,3}}, to_apply=sum", "", 6000),
        ("f32[2000] all-gather(a), replica_groups={{0,1},{2,3}}, dimensions={0}", "", 4000),
        (
            "f32[250] reduce-scatter(a), replica_groups={}, to_apply=sum",
            ", num_partitions=2, replica_count=2",
            3000,
        ),
        ("f32[1000] all-to-all(a), replica_groups={}", ", num_partitions=2", 2000),
        ("f32[1000] all-to-all(a)", "", 3500),
        ("f32[1000] collective-permute(a), source_target_pairs={{0,1}}", "", 4000),
        ("f32[1000] collective-broadcast(a)", "", 4000),
    ],
)
def test_a_collective_is_priced_on_the_wire(operation, header, sent):
    priced = costs(f"{arguments('f32[1000]')}y = {operation}", header=header)
    assert priced.total.ns == approx(12_000 + sent / LINK)
    assert [size for _, _, size in priced.collectives] == [8000 if "gather" in operation else 4000]


START = "all-reduce-start(a), replica_groups={{0,1}}, to_apply=sum"
BIG = "f32[1000000]"
WIRE, WORK = 4e6 / LINK, 2200 + 8e6 / HBM


@pytest.mark.parametrize(
    ("between", "start", "header", "exposed"),
    [
        (0, START, SCHEDULED, WIRE),
        (1, START, SCHEDULED, WIRE - WORK),
        (3, START, SCHEDULED, WIRE / 5),
        (3, START + ', backend_config={"collective_backend_config":{"is_sync":true}}', SCHEDULED, WIRE),
        (3, START, "", WIRE),
    ],
    ids=["nothing beside it", "partly hidden", "hidden", "marked sync", "not scheduled"],
)
def test_only_the_exposed_part_of_a_collective_counts(between, start, header, exposed):
    work = "".join(f"w{n} = {BIG} abs(a)\n" for n in range(between))
    priced = costs(f"{arguments(BIG)}s = {BIG} {start}\n{work}y = {BIG} all-reduce-done(s)", header=header)
    assert priced.ns(priced.program.kernels[0]) == approx(12_000 + exposed)


def test_collectives_queue_for_the_links_and_copies_do_not():
    both = f"s = {BIG} {START}\nt = {BIG} {START}\nc = ({BIG}, {BIG}, u32[]) copy-start(a)\n"
    ends = f"w = {BIG} abs(a)\nx = {BIG} all-reduce-done(s)\ny = {BIG} all-reduce-done(t)\nz = {BIG} copy-done(c)"
    priced = costs(arguments(BIG) + both + ends)
    assert list(priced.exposed.values()) == approx([1 - WORK / WIRE, 1, 0.2])


def test_a_loop_hides_a_wrapped_collective_for_all_of_its_trips():
    inner = fused("inner", f"{arguments(BIG)}r = {BIG} all-to-all(a), replica_groups={{{{0,1}}}}")
    start = f"s = (({BIG}), {BIG}) async-start(a), calls=inner\nu = (({BIG}), {BIG}) async-update(s)\n"
    priced = costs(
        f"{arguments(BIG, 'f32[4]')}{start}w = f32[4] {loop(1)}\ny = {BIG} async-done(u)", inner + LOOP
    )
    hidden = 2200 + 32 / HBM
    assert priced.of(priced.program.kernels[:2]).busy_ns == approx(WIRE / 2 - hidden)


LOOP = fused("body", "p = f32[4] parameter(0)\nn = f32[4] negate(p)") + fused(
    "test", "p = f32[4] parameter(0)\nq = pred[] is-finite(p)"
)


def loop(trips):
    counted = f', backend_config={{"known_trip_count":{{"n":"{trips}"}}}}' if trips else ""
    return f"while(b), condition=test, body=body{counted}"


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
        return Costs(program, DEVICES["cpu"], known(program.kernels[0])).runs[1:]

    assert runs(None, lambda w: Known({w: 3})) == [3, 3]
    assert runs(None, lambda w: Known({}, {2: 5})) == [10, 5]
    assert runs(7, lambda w: Known({w: 3}, {2: 5})) == [7, 7]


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
    assert costs(body, LOOP + other, known=Known({}, {1: 0.9, 2: 0.1})).runs == [1, 0.9, 0.1]


def test_a_small_loop_on_cpu_is_one_launch():
    whole = fused("whole", f"{arguments('f32[]', 'f32[4]')}w = f32[4] {loop(7)}")
    call = f"{arguments('f32[]', 'f32[4]')}y = f32[4] call(a, b), to_apply=whole"
    small = costs(call + ', frontend_attributes={xla_cpu_small_call="true"}', LOOP + whole, "cpu").total
    assert (small.launches, small.ns - small.busy_ns) == approx((1, 100))
    assert costs(call, LOOP + whole, "cpu").total.launches == 14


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
    assert [k.name for k in priced.holding("negate", "abs")] == ["x", "y", "z"]


CONFIG = 'gpu_device_info {\n  memory_bandwidth: 2039000000000\n  device_memory_size: 85899345920\n}\ndevice_description_str: "NVIDIA A100-SXM4-80GB"\n'


def dump(folder, target, config=None):
    folder.mkdir()
    (folder / f"module_0000.m.{target}after_optimizations.txt").write_text(
        text(arguments(BIG) + f"y = {BIG} abs(a)")
    )
    if config:
        (folder / "module_0000.m.gpu_target_config.pbtxt").write_text(config)
    return folder


@pytest.mark.parametrize(
    ("before", "after", "asked", "chosen", "bandwidths"),
    [
        (("sm_8.0_gpu_", CONFIG), ("sm_8.0_gpu_",), None, ["a100 dump"] * 2, [2039] * 2),
        (("sm_8.0_gpu_", CONFIG), ("sm_8.0_gpu_", CONFIG), "h200", ["a100 dump"] * 2, [2039] * 2),
        (
            ("sm_8.0_gpu_", 'device_description_str: "NVIDIA A100"'),
            ("",),
            None,
            ["a100 dump"] * 2,
            [1555] * 2,
        ),
        (("sm_8.0_gpu_",), ("sm_9.0a_gpu_",), None, ["a100 architecture", "h100 architecture"], [1555, 3352]),
        (("sm_9.0_gpu_",), ("sm_9.0a_gpu_",), "H200", ["h200 option"] * 2, [4800] * 2),
        (("gfx942_",), ("gfx942_",), "v5e", ["mi300x architecture"] * 2, [5300] * 2),
        (("",), ("",), None, ["h100 default"] * 2, [3352] * 2),
        (("",), ("",), "v5p", ["v5p option"] * 2, [2765] * 2),
        (("cpu_",), ("",), None, ["cpu dump"] * 2, [12] * 2),
        (("cpu_",), ("gpu_",), None, ["cpu dump", "h100 default"], [12, 3352]),
    ],
)
def test_the_chip_comes_from_the_best_evidence(before, after, asked, chosen, bandwidths, tmp_path):
    result = hlodiff.diff(dump(tmp_path / "a", *before), dump(tmp_path / "b", *after), device=asked)
    (step,) = result.modules
    assert [f"{side.device} {side.device_evidence}" for side in (step.before, step.after)] == chosen
    assert [8e6 / 0.75 / figures.busy_ns for figures in step.accounts[:2]] == approx(bandwidths)
    assert any("and not" in note for note in result.notes) == bool(asked and "option" not in chosen[1])
    assert ("device-changed" in [f.rule for f in result.findings]) == (bandwidths[0] != bandwidths[1])
    assert step.before.capacity_bytes == {2039: 80 << 30, 1555: 40 << 30}.get(
        bandwidths[0], step.before.capacity_bytes
    )


def test_an_unknown_device_is_refused_with_the_known_ones(cli):
    result = cli(COSTS / "sort_before.hlo", COSTS / "sort_after.hlo", "--device", "h9000")
    assert (result.status, result.out) == (2, "")
    assert "no device called h9000. They are: v100," in result.err


def test_absurd_shapes_stay_finite():
    huge = "f32[999999999999,999999999999,999999999999]"
    assert math.isfinite(costs(f"{arguments(huge, huge)}y = {huge} {DOT}").total.ns)
