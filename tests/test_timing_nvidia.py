"""The join on NVIDIA traces. All of them are simulated or constructed, except those of the corpus."""

import csv
import lzma
import shutil
import sys
import zipfile
from collections import Counter

import pytest

import hlodiff
from hlodiff._errors import HloDiffError
from hlodiff._timing.profile import read_profile
from tests.fixtures.traces import construct
from tests.fixtures.traces.construct import gpu, op
from tests.paths import FIXTURES

TRACES = FIXTURES / "traces"
STEP = TRACES / "step.hlo"
FSDP = TRACES / "simulated/autotune-in-names-only/module.txt.xz"


@pytest.fixture
def simulated(tmp_path):
    def unpacked(name):
        path = tmp_path / name.rpartition("/")[2]
        path.write_bytes(lzma.decompress((TRACES / f"simulated/{name}.xz").read_bytes()))
        return path

    return unpacked


@pytest.fixture
def times(cli):
    def of(trace, hlo):
        report = cli("top", trace, "--hlo", hlo, "--json").json
        assert report["unattributed_ns"] == 0
        return {row["instruction"]: row["total_ns"] for row in report["rows"]}

    return of


def warnings(result):
    return [finding for finding in result.findings if finding.is_new_warning]


@pytest.mark.parametrize(
    ("case", "instructions"),
    [("slice-as-memcpy", 8), ("sort-fusion-names", 14), ("cudnn-grad2d-is-copy", 22)],
)
def test_a_graph_gives_the_times_that_labels_give(simulated, times, case, instructions):
    hlo = simulated(f"{case}/module.txt")
    labelled = times(simulated(f"{case}/plain.sqlite"), hlo)
    assert times(simulated(f"{case}/graph.sqlite"), hlo) == labelled
    assert len(labelled) == instructions


@pytest.mark.parametrize("text", ["dump.txt", "from_proto.txt"])
def test_a_collective_is_found_although_the_text_has_lost_its_name(simulated, text):
    hlo, *traces = (simulated(f"async-wrapped-name/{name}") for name in (text, "trace.sqlite", "slow.sqlite"))
    result = hlodiff.diff(hlo, hlo, profiles=traces)
    assert result.attributed == (1, 1)
    assert [finding.message.partition(". ")[0] for finding in warnings(result)] == [
        "all-to-all-start has the same HLO but takes 150 us in place of 15.0 us",
        "reduce-scatter-start has the same HLO but takes 180 us in place of 18.0 us",
    ]


SUGAR = """HloModule m, is_scheduled=true
ENTRY main {
  x = f32[8] parameter(0)
  first-start = ((f32[8]), f32[8]) all-to-all-start(x), dimensions={0}
  first = f32[8] all-to-all-done(first-start)
  a = f32[8] negate(first)
  second-start = ((f32[8]), f32[8]) all-to-all-start(a), dimensions={0}
  second = f32[8] all-to-all-done(second-start)
  ROOT b = f32[8] tanh(second)
}"""


@pytest.mark.parametrize("missed", range(4))
def test_lost_names_are_paired_wherever_the_trace_begins(tmp_path, missed):
    run = [op("all-to-all.9", 1000), op("a", 50), op("all-to-all.2", 7000), op("b", 50)]
    trace = construct.xplane(tmp_path / "t.xplane.pb", gpu((run * 5)[missed:]))
    module = hlodiff.parse(SUGAR)
    groups = hlodiff.diff(module, module, profiles=(trace, trace)).modules[0].groups
    assert [g.after_ns for name in ("first", "second") for g in groups if name in g.after] == [1000, 7000]


def test_autotuning_is_set_aside(simulated, times):
    clean, tuned = (simulated(f"autotune-in-names-only/{name}.csv") for name in ("clean", "tuned"))
    assert times(tuned, FSDP) == times(clean, FSDP)
    result = hlodiff.diff(FSDP, FSDP, profiles=(clean, tuned))
    assert (warnings(result), result.modules[0].timing.total.delta_ns) == ([], 0)
    assert any("19.8 ms in 450 events are autotuning" in note for note in result.notes)


def test_steps_between_two_rounds_of_autotuning_stay(tmp_path):
    trial = [("gemm_fusion", 900), ("DelayKernel", 5), ("gemm_fusion", 900), ("redzone_checker", 5)]
    steps = [("loop_fusion", 10), ("gemm_fusion", 20), ("input_fusion", 30)] * 8
    profile = read_profile(
        construct.gpu_trace_csv(tmp_path / "t.csv", [*trial * 3, *steps, *trial * 3, *steps])
    )
    assert {label.kernel: total.ps // 1000 for label, total in profile.totals.items()} == {
        "loop_fusion": 160,
        "gemm_fusion": 320,
        "input_fusion": 480,
    }


def test_a_summary_with_autotuning_proves_nothing(tmp_path):
    head = "Total Time (ns),Instances,Name\n400000,10,loop_tanh_fusion_1\n"
    (tmp_path / "a.csv").write_text(f"{head}400000,20,loop_exp_fusion\n")
    (tmp_path / "b.csv").write_text(f"{head}9000000,20,loop_exp_fusion\n50,9,redzone_checker\n")
    result = hlodiff.diff(STEP, STEP, profiles=(tmp_path / "a.csv", tmp_path / "b.csv"))
    assert (warnings(result), result.modules[0].timing.total.doubt) == ([], "a summary includes autotuning")


def test_events_that_the_profiler_added_up_count_by_their_number(simulated):
    traces = [simulated(f"xplane-aggregated/steps{steps}.xplane.pb") for steps in (10, 20)]
    timing = hlodiff.diff(FSDP, FSDP, profiles=traces).modules[0].timing
    assert (timing.before_runs, timing.after_runs, timing.total.delta_ns) == (10, 20, 0)


def test_a_graph_traced_as_a_whole_gives_its_time_and_advice(simulated, cli):
    result = cli("top", simulated("xplane-whole-graph/t.xplane.pb"), "--hlo", FSDP, "--json")
    assert (result.json["unattributed_ns"], result.json["modules"][0]["wall_ns"]) == (2_000_000, 400_000)
    assert "--xla_gpu_enable_command_buffer=" in result.err
    assert "cut off" not in result.err


def test_nsights_graph_nodes_make_the_join_exact(tmp_path, cli):
    """By schedule order, these two would be swapped."""
    nodes = [("loop_exp_fusion.1", "loop_exp_fusion", 700), ("loop_exp_fusion", "loop_exp_fusion", 30)]
    rows = cli("top", construct.nsys_graph_nodes(tmp_path / "t.sqlite", nodes, 3), "--hlo", STEP, "--json")
    assert [(row["instruction"], row["total_ns"], row["inferred"]) for row in rows.json["rows"]] == [
        ("loop_exp_fusion.1", 2100, False),
        ("loop_exp_fusion", 90, False),
    ]


def test_the_thunk_sequence_tells_which_instruction_has_which_kernel(tmp_path, times):
    """Neither kernel is named after its instruction."""
    stem = tmp_path / "dump/module_0001.m"
    stem.parent.mkdir()
    shutil.copy(STEP, f"{stem}.sm_9.0_gpu_after_optimizations.txt")
    thunks = [
        ("loop_exp_fusion", "kKernel alpha grid: [1, 1, 1]"),
        ("loop_exp_fusion.1", "kKernel beta grid: [1, 1, 1]"),
    ]
    sequence = "".join(f"00{n}: {text}\n" for n, (_, text) in enumerate(thunks, 1))
    names = "".join(f'profile_annotation: "{name}"\nthunk_id: {n}\n' for n, (name, _) in enumerate(thunks, 1))
    (stem.parent / f"{stem.name}.thunk_sequence.txt").write_text(sequence)
    (stem.parent / f"{stem.name}.thunk_metadata.txt").write_text(names)
    steps = [
        op("command_buffer", ns, kernel=name) for name, ns in (("alpha", 10), ("gemm", 20), ("beta", 30))
    ]
    trace = construct.xplane(tmp_path / "t.xplane.pb", gpu(steps))
    assert times(trace, stem.parent) == {"loop_exp_fusion": 10, "custom-call.1": 20, "loop_exp_fusion.1": 30}


def test_a_report_is_followed_in_launch_order(tmp_path, times):
    """The library call runs on a stream of its own, and starts after the kernel that was launched next."""
    (tmp_path / "t.csv").write_text(
        "Start (ns),Duration (ns),CorrId,Strm,Name\n"
        "0,10,1,7,loop_exp_fusion\n20,30,3,7,loop_exp_fusion_1\n25,500,2,9,gemm\n"
    )
    assert times(tmp_path / "t.csv", STEP)["custom-call.1"] == 500


@pytest.mark.skipif(sys.version_info < (3, 11), reason="sqlite3 cannot open bytes")
def test_a_compressed_export_is_read(simulated):
    packed = read_profile(TRACES / "simulated/slice-as-memcpy/plain.sqlite.xz")
    assert packed.totals == read_profile(simulated("slice-as-memcpy/plain.sqlite")).totals


RUN = [("loop_exp_fusion", 40_000), ("custom-call.1", 90_000), ("loop_exp_fusion.1", 40_000)]


@pytest.mark.parametrize("other_columns", [False, True])
def test_two_nsys_jax_archives_bring_their_own_dumps(tmp_path, other_columns):
    slower = [(name, 5 * ns if name == "custom-call.1" else ns) for name, ns in RUN]
    before = construct.nsys_jax(tmp_path / "a.zip", STEP.read_text(), [[RUN] * 5], other_columns)
    after = construct.nsys_jax(tmp_path / "b.zip", STEP.read_text(), [[slower] * 5] * 2, other_columns)
    shutil.unpack_archive(after, tmp_path / "b")
    for second in (after, tmp_path / "b"):
        result = hlodiff.diff(before, second)
        assert [(f.rule, f.after, f.measured_ns) for f in warnings(result)] == [
            ("below-hlo", ("custom-call.1",), 360_000)
        ]
        assert (result.modules[0].timing.after_runs, result.attributed) == (10, (1, 1))


def test_a_damaged_nsys_jax_archive_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("nvtx_gpu_proj_trace/trace.parquet", b"PAR1 cut off")
    with pytest.raises(
        HloDiffError, match=r"a\.zip/nvtx_gpu_proj_trace/trace\.parquet: cannot be read as Parquet"
    ):
        read_profile(tmp_path / "a.zip")


@pytest.mark.parametrize("hlo", ["dump", "module_*.hlo.pb.xz"])
def test_every_instruction_of_a_real_a100_step_gets_its_exact_time(shared, tmp_path, cli, hlo):
    folder = shared / "public/a100_pax"
    if hlo != "dump":
        pytest.importorskip("jaxlib")
    truth, spans = Counter(), []
    with lzma.open(folder / "rank0.csv.xz", "rt") as table:
        for row in csv.DictReader(table):
            truth[row["Truth"]] += int(row["Duration (ns)"])
            spans.append((int(row["Start (ns)"]), int(row["Start (ns)"]) + int(row["Duration (ns)"])))
    (tmp_path / "t.sqlite").write_bytes(lzma.decompress((folder / "rank0.sqlite.xz").read_bytes()))
    report = cli("top", tmp_path / "t.sqlite", "--hlo", next(folder.glob(hlo)), "--json").json
    rows = [row for row in report["rows"] if row["module"] == "pjit__wrapped_step_fn"]
    assert {row["instruction"]: row["total_ns"] for row in rows} == truth
    assert all(row["estimated_bytes_per_second"] for row in rows if "reduce-scatter" in row["instruction"])
    size = len(spans) // 5
    walls = sorted(
        max(end for _, end in spans[n : n + size]) - spans[n][0] for n in range(0, len(spans), size)
    )
    split = report["modules"][0]["split"]
    assert sum(split[f"{part}_ns"] for part in ("compute", "communication", "transfer", "idle")) == walls[2]
