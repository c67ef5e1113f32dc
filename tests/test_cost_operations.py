"""Single operations at the edges of the cost model: other ranks, library calls and small sizes."""

import pytest
from pytest import approx

from hlodiff._cost.flops import contracting_dimensions, convolution_roles, flops
from hlodiff._cost.kernel_time import serial_length, sorted_length
from hlodiff._cost.matmuls import channels, library_of, precision_of
from hlodiff._cost.strides import window_of
from hlodiff._cost.wire import device_count, group_size, wire_bytes
from tests.costing import BF16, DOT, LOOP, arguments, costs, last, loop
from tests.hlo import ADD, fused, module


def operation(shapes, text):
    return module(f"{arguments(*shapes)}y = {text}", ADD).entry.root


def call(target, config="", operands="a, b"):
    return f'custom-call({operands}), custom_call_target="{target}"' + (
        config and f", backend_config={{{config}}}"
    )


@pytest.mark.parametrize(
    ("text", "precision"),
    [
        (DOT, "default"),
        (f"{DOT}, operand_precision={{default,high}}", "high"),
        (f"{DOT}, algorithm=dot_bf16_bf16_f32_x6", "highest"),
        (f"{DOT}, algorithm=dot_bf16_bf16_f32_x9", "highest"),
        (call("__cublas$gemm", '"precision_config":{"algorithm":"ALG_DOT_F32_F32_F32"}'), "highest"),
        (call("__cublas$gemm", '"precision_config":{"algorithm":"ALG_DOT_TF32_TF32_F32_X3"}'), "high"),
        (call("__cublas$gemm", '"precision_config":{"algorithm":"ALG_UNSET"}'), "default"),
    ],
)
def test_precision_is_stated_or_follows_from_the_algorithm(text, precision):
    assert precision_of(operation(["f32[4,4]"] * 2, f"f32[4,4] {text}")) == precision


@pytest.mark.parametrize(
    ("kind", "library"),
    [
        ("__triton_nested_gemm_fusion", "Triton"),
        ("__cudnn$fusion", "cuDNN"),
        ("__ynn_fusion", "YNNPACK"),
        ("__own$a$b", "own"),
        ("", "custom"),
    ],
)
def test_a_custom_fusion_names_its_library(kind, library):
    config = kind and f', backend_config={{"fusion_config":{{"kind":"{kind}"}}}}'
    body = f"{arguments('f32[4]')}y = f32[4] fusion(a), kind=kCustom, calls=f{config}"
    (kernel,) = costs(body, fused("f", f"{arguments('f32[4]')}r = f32[4] abs(a)")).program.kernels
    assert library_of(kernel) == library


@pytest.mark.parametrize(
    ("shapes", "text", "sizes"),
    [
        (
            ["f16[2,3,5]", "f16[5,7]"],
            "f16[2,3,7] dot(a, b), lhs_contracting_dims={2}",
            {"contracted features": 5, "output features": 7},
        ),
        (
            ["f16[1,8,3]", "f16[1,3,5]"],
            "f16[1,8,5] convolution(a, b), dim_labels=b0f_0io->b0f",
            {"input channels": 3, "output channels": 5},
        ),
        (["f16[1,8,3]", "f16[1,3,5]"], "f16[1,8,5] convolution(a, b)", {}),
        (["f16[5]", "f16[5]"], "f16[] dot(a, b), lhs_contracting_dims={0}", {}),
        (["f16[5]", "f16[5]"], "f16[5] add(a, b)", {}),
    ],
)
def test_the_sizes_that_tensor_cores_want_aligned(shapes, text, sizes):
    assert channels(operation(shapes, text)) == sizes


@pytest.mark.parametrize(
    ("left", "right", "device", "tflops"),
    [
        ("s8", "bf16", "h100", 989),
        ("bf16", "s8", "h100", 989),
        ("c128", "c128", "h100", 67 / 4),
        ("bf16", "bf16", "v5e", 197),
    ],
)
def test_the_wider_operand_sets_the_rate_of_a_matmul(left, right, device, tflops):
    time = last(f"{arguments(f'{left}[64,64]', f'{right}[64,64]')}y = f32[64,64] {DOT}", device=device)
    assert time.compute == approx(2 * 64**3 / (750 * tflops))


def test_alignment_matters_only_at_16_bits_and_a_bias_does_not_set_the_rate():
    assert last(f"{arguments('f32[9,9]', 'f32[9,9]')}y = f32[9,9] {DOT}").compute == approx(
        2 * 9**3 / (750 * 494)
    )
    biased = f"{arguments('bf16[8,8]', 'bf16[8,8]', 'f32[8]')}y = bf16[8,8] {call('__cublas$lt$matmul', operands='a, b, c')}"
    assert last(biased).compute == approx(2 * 8**3 / BF16)


@pytest.mark.parametrize(
    ("text", "dimensions"),
    [
        ("dot(a, b), lhs_contracting_dims={0,2}", [0, 2]),
        ("dot(a, b), lhs_contracting_dims={3}", []),
        (call("__onednn$matmul"), [2]),
        (call("__onednn$matmul", '"transpose_a":true'), [1]),
        (call("__cublas$gemm", '"lhs_contracting_dimensions":["0","3"]'), [0]),
    ],
)
def test_what_a_matmul_contracts(text, dimensions):
    assert contracting_dimensions(operation(["f32[2,3,5]"] * 2, f"f32[2,2] {text}")) == dimensions


@pytest.mark.parametrize(
    ("direction", "roles"), [("Forward", "aby"), ("BackwardInput", "yba"), ("BackwardFilter", "ayb")]
)
def test_the_input_filter_and_output_of_a_convolution(direction, roles):
    found = convolution_roles(
        operation(["f32[1]"] * 3, f"f32[1] {call('__cudnn$conv' + direction, operands='a, b, c')}")
    )
    assert "".join(instruction.name for instruction in found) == roles


@pytest.mark.parametrize(
    ("shapes", "text", "count"),
    [
        (
            ["f32[5,6,6]", "f32[5,6,3]", "f32[]"],
            f"f32[5,6,3] {call('blas_strsm', operands='a, b, c')}",
            5 * 6 * 6 * 3,
        ),
        (["f32[6,6]", "f32[6,3]"], "f32[6,3] triangular-solve(a, b)", 6 * 6 * 3),
        (["f32[2,6,6]"], f"f32[2,6,6] {call('lapack_ssyevd', operands='a')}", 2 * 10 * 6**3),
        (["f32[]"], f"f32[] {call('lapack_ssyevd', operands='a')}", 0),
        (["f32[6,6]"], f"f32[6,6] {call('__cublas$gemm', operands='a')}", 0),
        (["c64[4,1]"], "c64[4,1] fft(a), fft_type=FFT, fft_length={1}", 0),
        (["c64[4,9]"], "f32[4,16] fft(a), fft_type=IRFFT, fft_length={16}", 5 * 64 * 4),
        (
            ["f32[1,8,3]", "f32[4,3,5]"],
            "f32[1,12,5] convolution(a, b), window={size=4 lhs_dilate=2}, dim_labels=b0f_0io->b0f",
            2 * 60 * 3 * 2,
        ),
        (
            ["f32[1,8,8,3]", "f32[4,6,3,5]"],
            "f32[1,2,2,5] convolution(a, b), window={size=4x6 lhs_dilate=1x3}, dim_labels=b01f_01io->b01f",
            2 * 20 * 3 * 4 * 2,
        ),
        (["f32[1,8,3]", "f32[4,3,5]"], "f32[1,5,5] convolution(a, b)", 0),
        (
            ["f16[1,4,2,64]", "f16[1,8,2,64]", "f16[1,8,2,64]"],
            f"f16[1,4,2,64] {call('flash_attn_bwd', operands='a, b, c')}",
            10 * 512 * 8,
        ),
    ],
    ids=[
        "library solve",
        "solve",
        "eigenvalues",
        "of a scalar",
        "gemm of one operand",
        "fft of one point",
        "inverse fft",
        "dilated",
        "dilated one way",
        "unlabelled",
        "attention backward",
    ],
)
def test_flops(shapes, text, count):
    assert flops(operation(shapes, text)) == count


@pytest.mark.parametrize(
    ("shape", "more", "length"),
    [
        ("f32[3,5,7]", ", dimensions={0}", 3),
        ("f32[3,5,7]", ", dimensions={1}", 5),
        ("f32[3,5,7]", "", 7),
        ("f32[3]", ", dimensions={1}", 1),
        ("f32[0]", "", 1),
        ("f32[]", "", 1),
    ],
)
def test_the_length_of_a_sort(shape, more, length):
    assert sorted_length(operation([shape], f"{shape} sort(a){more}")) == length


@pytest.mark.parametrize(
    ("body", "length"),
    [
        ("r = f32[] reduce(a, b), dimensions={0,1}, to_apply=sum", 60),
        (
            "s = f32[6] reduce(a, b), dimensions={1}, to_apply=sum\nr = f32[] reduce(s, b), dimensions={0}, to_apply=sum",
            10,
        ),
        ("s = f32[7] reduce(a, b), dimensions={1}, to_apply=sum\nr = f32[] abs(b)", 8),
        ("r = f32[] abs(b)", 0),
    ],
)
def test_a_thread_walks_the_longest_reduction_of_its_fusion(body, length):
    start = arguments("f32[6,10]", "f32[]")
    priced = costs(f"{start}y = f32[] fusion(a, b), kind=kLoop, calls=f", fused("f", start + body))
    assert serial_length(priced.program.kernels[0]) == length


def test_the_host_waits_on_each_trip_of_an_inner_loop():
    outer = fused("outer", f"b = f32[4] parameter(0)\ninner = f32[4] {loop(None)}")
    for trips in (3, 0):
        counted = f'backend_config={{"known_trip_count":{{"n":"{trips}"}}}}'
        priced = costs(
            f"{arguments('f32[4]')}w = f32[4] while(a), condition=end, body=outer, {counted}",
            LOOP + outer + fused("end", "p = f32[4] parameter(0)\nq = pred[] constant(true)"),
        )
        assert [priced.ns(kernel) for kernel in priced.kernels_with("while")] == [0, trips * 10 * 8000]


@pytest.mark.parametrize(
    ("header", "groups", "devices", "size"),
    [
        ("", "{}", 1, 8),
        (", num_partitions=2", "{}", 2, 2),
        (", replica_count=3, num_partitions=2", "{}", 6, 6),
        (", num_partitions=6", "{{0,1,2},{3,4,5}}", 6, 3),
        (", num_partitions=2", "{{0},{1}}", 2, 1),
    ],
)
def test_the_devices_in_a_collective(header, groups, devices, size):
    parsed = module(
        f"{arguments('f32[6]')}y = f32[6] all-reduce(a), replica_groups={groups}, to_apply=sum", ADD, header
    )
    assert (device_count(parsed), group_size(parsed.entry.root, parsed)) == (devices, size)
    assert wire_bytes(parsed.entry.root, parsed) == approx(2 * 24 * (size - 1) / size)


def test_a_broadcast_between_devices_sends_its_array_once():
    parsed = module(f"{arguments('f32[6]')}y = f32[6] collective-broadcast(a), replica_groups={{{{0,1}}}}")
    assert wire_bytes(parsed.entry.root, parsed) == 24


@pytest.mark.parametrize(
    ("sizes", "elements", "contiguous", "stride"),
    [
        ("1,1,7", 7, 7, 105),
        ("1,2,7", 14, 14, 105),
        ("2,2,7", 28, 14, 35),
        ("1,2,2", 4, 2, 7),
        ("3,1,1", 3, 1, 35),
        ("3,5,7", 105, 105, 105),
    ],
)
def test_the_window_of_a_gather(sizes, elements, contiguous, stride):
    gather = operation(["f32[3,5,7]", "s32[1,3]"], f"f32[{sizes}] gather(a, b), slice_sizes={{{sizes}}}")
    assert window_of(gather)[1:] == (elements, contiguous, stride, gather.shape)


@pytest.mark.parametrize("single", ["inserted_window_dims", "input_batching_dims"])
def test_the_window_of_a_scatter(single):
    text = f"f32[3,5,7] scatter(a, b, c), update_window_dims={{1,2}}, {single}={{1}}, to_apply=sum"
    scatter = operation(["f32[3,5,7]", "s32[9,1]", "f32[9,2,7]"], text)
    assert window_of(scatter)[1:] == (14, 7, 35, scatter.operands[2].shape)
