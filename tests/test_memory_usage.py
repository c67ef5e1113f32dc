"""What one module holds at its peak: from the compiler's files, from its text, and from a Compiled."""

import lzma
import shutil
from dataclasses import replace
from types import SimpleNamespace

import pytest

import hlodiff
from hlodiff._cost.memory.buffer_groups import groups_at_peak
from hlodiff._cost.memory.usage import estimated_memory, memory_of
from hlodiff._inputs.jaxlib_memory import memory_file_of
from tests import hlo
from tests.paths import FIXTURES

MEMORY = FIXTURES / "memory"
DUMPS = sorted(MEMORY.glob("*/*/"))
KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30


def entry_of(source):
    return hlodiff.load(source).entries[-1]


def memory(source):
    return memory_of(entry_of(source))


def scheduled(body, helpers="", header=""):
    return memory(hlo.module(body, helpers, ", is_scheduled=true" + header))


def live(found):
    return {buffer.instruction.name: buffer.bytes for buffer in found.buffers}


def unpacked(source, folder):
    folder.mkdir(exist_ok=True)
    for file in source.glob("*.xz"):
        (folder / file.stem).write_bytes(lzma.decompress(file.read_bytes()))
    return folder


@pytest.mark.parametrize("dump", DUMPS, ids=lambda path: f"{path.parent.name}-{path.name}")
def test_what_is_live_fits_what_is_allocated(dump):
    entry = entry_of(dump)
    found = memory_of(entry)
    assert not found.estimated
    assert found.live_bytes == max(found.curve.live_bytes) == found.curve.live_bytes[found.curve.peak]
    assert 0.85 * found.peak < found.live_bytes <= found.peak
    assert (
        0.9 * found.peak
        < sum(holding.bytes for holding in groups_at_peak(found, entry.program))
        <= found.peak
    )


@pytest.mark.parametrize(
    ("variant", "jaxlib_says"), [("base", 59_793_620), ("nodonate", 63_971_536), ("none", 246_079_700)]
)
def test_live_bytes_are_what_jaxlib_reports(variant, jaxlib_says):
    entry = entry_of(MEMORY / "step" / variant)
    assert memory_of(entry).live_bytes == pytest.approx(jaxlib_says, rel=1e-3)
    assert estimated_memory(entry).live_bytes == pytest.approx(jaxlib_says, rel=1e-2)


def test_a_stack_goes_by_the_loop_that_fills_it_and_the_line_that_computes_it():
    entry = entry_of(MEMORY / "offload" / "after")
    found = memory_of(entry)
    stack = found.buffers[0]
    assert (stack.shape.logical, stack.bytes) == ("bf16[32,4,8192,2048]", 4 * GIB)
    assert stack.writer.parent.name == "while.22"
    assert stack.last_reader.parent.name == "while.23"
    largest = groups_at_peak(found, entry.program)[0]
    assert (largest.purpose, largest.location) == ("saved for backward", "program.py:20")


def test_host_memory_is_counted_apart():
    entry = entry_of(MEMORY / "offload" / "before")
    for found in (memory_of(entry), estimated_memory(entry)):
        assert found.host_bytes == 4 * GIB
        assert found.peak < 2 * GIB


def test_coloured_temporaries_are_device_memory_on_a_gpu():
    assert [memory(MEMORY / "colours" / side).peak // MIB for side in ("before", "after")] == [160, 160]


def test_a_tpu_pads_to_tiles_and_has_memory_on_the_chip():
    entry = entry_of(MEMORY / "padding" / "after")
    for found in (memory_of(entry), estimated_memory(entry)):
        assert found.peak == pytest.approx(4_370_502_656, rel=1e-4)  # without 96 MiB of vmem
        assert (found.buffers[0].bytes, found.buffers[0].padding) == (3 * GIB, 3 * GIB - 192 * MIB)
    assert groups_at_peak(found, entry.program)[0].shapes == "s32[3,2097152,8] (2.81 GiB of it tile padding)"


def test_only_tiles_are_padding():
    buffer = memory(MEMORY / "offload" / "after").buffers[0]
    assert replace(buffer, bytes=2 * buffer.bytes).padding == 0


def test_a_usage_report_gives_the_total_and_the_text_the_buffers(tmp_path):
    for pattern in ("*report.txt", "*optimizations.txt.xz"):
        shutil.copy(next((MEMORY / "padding" / "after").glob(pattern)), tmp_path)
    found = memory(tmp_path)
    assert (found.peak, found.estimated, found.temp) == (4_370_505_728, False, None)
    assert found.buffers[0].instruction.name == "add_select_fusion"


def test_our_live_ranges_serve_where_the_dump_has_none(tmp_path):
    whole = memory(MEMORY / "colours" / "after")
    next(unpacked(MEMORY / "step" / "none", tmp_path).glob("*live-range.txt")).unlink()
    assert memory(tmp_path).live_bytes == pytest.approx(memory(MEMORY / "step" / "none").live_bytes, rel=1e-3)
    assert "all-gather-start" in " ".join(live(whole))  # the file names the operation inside it


def test_outputs_count_before_they_are_written():
    entry = entry_of(MEMORY / "step" / "nodonate")
    for found in (memory_of(entry), estimated_memory(entry)):
        assert any(
            b.kind == "output" and b.storage.start > found.curve.peak for b in found.buffers if b.storage
        )
        assert found.peak > memory(MEMORY / "step" / "base").peak + MIB


@pytest.mark.parametrize(
    ("file", "kept", "reason"),
    [
        ("buffer-assignment", 0, "is empty"),
        ("buffer-assignment", 0.5, "cut short"),
        ("buffer-assignment", 0.8, "cut short"),
        ("live-range", 0, "cut short"),
        ("live-range", 0.3, "cut short"),
    ],
)
def test_a_cut_memory_file_is_refused(tmp_path, file, kept, reason):
    path = next(unpacked(MEMORY / "step" / "base", tmp_path).glob(f"*{file}.txt"))
    lines = path.read_text().splitlines(keepends=True)
    path.write_text("".join(lines[: int(kept * len(lines))]))
    with pytest.raises(hlodiff.HloDiffError, match=f"{file}.txt.*{reason}.*dump it again"):
        memory(tmp_path)


CHAIN = """
    %x = f32[16,16] parameter(0)
    %a = f32[16,16] dot(%x, %x), lhs_contracting_dims={1}, rhs_contracting_dims={0}
    %b = f32[16,16] OPERATION
    ROOT %c = f32[2] slice(%b), slice={[0:2]}
"""


def test_an_elementwise_result_takes_its_operands_place_and_a_transpose_does_not():
    assert scheduled(CHAIN.replace("OPERATION", "negate(%a)")).live_bytes == 2 * KIB + 8
    transposed = scheduled(CHAIN.replace("OPERATION", "transpose(%a), dimensions={1,0}"))
    assert live(transposed) == {"x": KIB, "a": KIB, "b": KIB, "c": 8}


def test_a_loops_state_counts_once_and_what_it_reads_stays_live():
    state = "(f32[256], f32[512])"
    helpers = hlo.fused("test", f"%s = {state} parameter(0)\nROOT %p = pred[] constant(true)") + hlo.fused(
        "body",
        f"""%t = {state} parameter(0)
        %u = f32[256] get-tuple-element(%t), index=0
        %w = f32[512] get-tuple-element(%t), index=1
        %part = f32[8] slice(%w), slice={{[0:8]}}
        %big = f32[1024] broadcast(%part), dimensions={{}}
        %at = s32[] slice(%big), slice={{[0:1]}}
        %v = f32[256] dynamic-update-slice(%u, %part, %at)
        ROOT %r = {state} tuple(%v, %w)""",
    )
    found = scheduled(
        f"""%zero = f32[] constant(0)
        %stack = f32[256] broadcast(%zero), dimensions={{}}
        %table = f32[512] iota(), iota_dimension=0
        %start = {state} tuple(%stack, %table)
        %loop = {state} while(%start), condition=%test, body=%body
        ROOT %out = f32[256] get-tuple-element(%loop), index=0""",
        helpers,
    )
    assert live(found) == {"big": 4 * KIB, "table": 2 * KIB, "v": KIB, "part": 32, "zero": 4, "at": 4, "p": 1}


def test_a_temporary_borrows_a_donated_argument_that_is_idle():
    body = """%x = f32[256] parameter(0)
        %s = f32[1] slice(%x), slice={[0:1]}
        %t = f32[256] broadcast(%s), dimensions={}
        %u = f32[1] slice(%t), slice={[0:1]}
        ROOT %y = f32[256] broadcast(%u), dimensions={}"""
    assert scheduled(body, header=", input_output_alias={ {}: (0, {}, may-alias) }").peak < 1.1 * KIB
    assert scheduled(body).peak >= 2 * KIB


@pytest.mark.parametrize(
    ("header", "held"),
    [
        ("", "xy"),
        (", input_output_alias={ {}: (0, {}, may-alias) }", "x"),
        (", buffer_donor={ (0, {}) }", "x"),
    ],
)
def test_without_a_schedule_only_what_is_certain_counts(header, held):
    body = (
        "%x = f32[256] parameter(0)\n%t = f32[256] sine(%x)\nROOT %y = f32[256] dynamic-update-slice(%x, %t)"
    )
    found = memory(hlo.module(body, header=header))
    assert (found.estimated, live(found)) == (True, dict.fromkeys(held, KIB))


def test_a_compiled_gives_its_buffer_assignment():
    jax = pytest.importorskip("jax")
    array = jax.ShapeDtypeStruct((128, 128), "float32")
    compiled = jax.jit(lambda x: jax.numpy.sort(x @ x).sum(0)).lower(array).compile()
    found, stats = memory(compiled), compiled.memory_analysis()
    assert (found.basis, found.temp) == ("assignment", stats.temp_size_in_bytes)
    assert found.live_bytes >= 2 * 128 * 128 * 4


def test_a_compiled_that_gives_only_totals():
    sizes = {"argument": 100, "output": 60, "alias": 40, "temp": 7, "host_temp": 9}
    stats = SimpleNamespace(**{f"{part}_size_in_bytes": size for part, size in sizes.items()})
    file = memory_file_of(SimpleNamespace(memory_analysis=lambda: stats))
    found = memory_of(replace(entry_of(hlo.module("ROOT %x = f32[2] parameter(0)")), memory_file=file))
    assert (found.peak, found.host_bytes, found.estimated) == (127, 9, False)
    assert memory_file_of(SimpleNamespace(memory_analysis=lambda: None)) is None
