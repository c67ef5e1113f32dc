"""Events to kernels. The GPU traces are constructed, except where the corpus is used."""

from dataclasses import replace
from statistics import median

import pytest

from hlodiff._ir.kernels import Program
from hlodiff._syntax.reader import read_module
from hlodiff._timing.embedded import embedded_build
from hlodiff._timing.events import GRAPH, NOWHERE, Label
from hlodiff._timing.joining.join import join
from hlodiff._timing.profile import read_profile
from hlodiff._timing.runs import split_runs, summed
from tests.fixtures.traces import construct
from tests.fixtures.traces.construct import gpu, op
from tests.paths import FIXTURES

TEXT = (FIXTURES / "traces/step.hlo").read_text()
# One run of step.hlo: instruction, kernel, nanoseconds. Twins share a kernel, and the library call has two.
RUN = [
    ("loop_exp_fusion", "loop_exp_fusion_1", 1000),
    ("custom-call.1", "ampere_sgemm_128x64_nn", 5000),
    ("custom-call.1", "splitKreduce_kernel", 600),
    ("loop_exp_fusion.1", "loop_exp_fusion_1", 2000),
    ("copy.2", "memcpy32_post", 300),
    *[("loop_tanh_fusion", "loop_tanh_fusion", 100)] * 3,
    ("loop_tanh_fusion.1", "loop_tanh_fusion", 7000),
]
EXPECTED = {
    "loop_exp_fusion": 1000,
    "custom-call.1": 5600,
    "loop_exp_fusion.1": 2000,
    "copy.2": 300,
    "loop_tanh_fusion": 300,
    "loop_tanh_fusion.1": 7000,
}
LABELLED = [op(name, ns, kernel=kernel) for name, kernel, ns in RUN]
NAMES = [(kernel, ns) for _, kernel, ns in RUN]


def program(text=TEXT):
    return Program(read_module(text))


def joined(path, *programs):
    return join(read_profile(path), programs or [program()])


def medians(result, of=None):
    of = of or program()
    return {of.kernels[index].name: median(runs) for index, runs in result.of(of).kernels.items()}


@pytest.fixture
def trace(tmp_path):
    return lambda *devices: construct.xplane(tmp_path / "t.xplane.pb", gpu(*devices))


def test_times_are_for_each_run_and_device(trace):
    result = joined(trace(LABELLED * 4, [*LABELLED * 4, ("MemcpyH2D", 14_400)]))
    assert medians(result) == EXPECTED
    assert result.of(program()).runs == 8
    assert not result.of(program()).inferred
    assert result.attributed == pytest.approx(0.9)
    assert result.notes == ()


@pytest.mark.parametrize("steps", [LABELLED * 3 + LABELLED[:4], LABELLED[4:] + LABELLED * 3])
def test_a_run_that_is_cut_off_is_left_out(trace, steps):
    result = joined(trace(steps))
    assert medians(result) == EXPECTED
    assert "1 of 4 runs of m, cut off" in result.notes[0]


def test_a_loop_may_take_another_number_of_trips_in_each_run(trace):
    unknown = program(TEXT.replace(', backend_config={"known_trip_count":{"n":"3"}}', ""))
    steps = [step for trips in (1, 2, 7) for step in (*LABELLED[:5], *LABELLED[5:6] * trips, LABELLED[-1])]
    loop = next(kernel for kernel in unknown.kernels if kernel.name == "loop_tanh_fusion")
    assert joined(trace(steps), unknown).of(unknown).kernels[loop.index] == [100, 200, 700]


def test_a_cuda_graph_is_joined_by_name_and_node_order(trace):
    steps = []
    for launch in (1, 2):
        nodes = [
            op(
                "command_buffer_1",
                ns,
                kernel=kernel,
                correlation_id=launch,
                cuda_graph_node_id=(9 << 32) + node,
            )
            for node, (kernel, ns) in enumerate(NAMES[:5])
        ]
        steps += [nodes[3], *nodes[:3], nodes[4], *LABELLED[5:]]  # a parallel branch got ahead
    result = joined(trace(steps))
    assert medians(result) == EXPECTED
    inferred = {program().kernels[index].name for index in result.of(program()).inferred}
    assert inferred == {"loop_exp_fusion", "custom-call.1", "loop_exp_fusion.1", "copy.2"}
    assert "inferred" in result.notes[0]


def test_an_older_graph_is_labelled_with_its_call(trace):
    outer = """
    ENTRY outer {
      a = f32[1024]{0} parameter(0)
      b = pred[] parameter(1)
      ROOT call.5 = f32[1024]{0} call(a, b), to_apply=main
    }"""
    called = program(TEXT.replace("ENTRY ", "") + outer)
    result = joined(trace([op("call.5", ns, kernel=kernel) for kernel, ns in NAMES] * 2), called)
    assert medians(result, called) == EXPECTED


def test_a_heavy_instruction_that_the_dump_lacks_casts_doubt(trace):
    result = joined(trace([*LABELLED, op("fusion.77", 16_200)]))
    assert (result.attributed, result.of(program()).doubtful) == (0.5, True)
    assert "may not belong to this dump" in result.notes[0]


def test_kernel_names_alone_follow_the_schedule(tmp_path):
    steps = [("[CUDA memcpy Host-to-Device]", 50), *NAMES] * 3
    result = joined(construct.gpu_trace_csv(tmp_path / "t.csv", steps))
    assert medians(result) == EXPECTED
    assert result.of(program()).runs == 3
    assert result.attributed == pytest.approx(16_200 / 16_250)


def test_a_kernel_name_in_two_modules_goes_by_its_neighbours(tmp_path):
    other = program(
        TEXT.replace("HloModule m", "HloModule n").replace("loop_exp_fusion", "loop_other_fusion")
    )
    slower = [(kernel.replace("exp", "other"), 2 * ns) for kernel, ns in NAMES]
    result = joined(construct.gpu_trace_csv(tmp_path / "t.csv", NAMES * 3 + slower * 3), program(), other)
    assert medians(result) == EXPECTED
    assert medians(result, other)["loop_tanh_fusion.1"] == 14_000


def test_a_summary_splits_a_shared_kernel_and_leaves_library_kernels_alone(tmp_path):
    path = tmp_path / "t.csv"
    path.write_text(
        "Total Time (ns),Instances,Name\n30000,20,loop_exp_fusion_1\n4000,40,loop_tanh_fusion\n34000,10,sgemm\n"
    )
    result = joined(path)
    assert medians(result) == {
        "loop_exp_fusion": 1500,
        "loop_exp_fusion.1": 1500,
        "loop_tanh_fusion": 300,
        "loop_tanh_fusion.1": 100,
    }
    assert (result.of(program()).runs, result.attributed) == (10, 0.5)


def test_nsight_ranges_join_exactly(tmp_path):
    result = joined(construct.nsys_sqlite(tmp_path / "t.sqlite", [RUN] * 2))
    assert medians(result) == EXPECTED
    assert (result.of(program()).runs, result.notes) == (2, ())


def test_namesakes_are_told_apart_by_program_id_or_not_at_all(tmp_path):
    programs = [program(), program(TEXT.replace("1024", "4096"))]
    planes = gpu([*LABELLED, *(op(name, 4 * ns, program=12, kernel=kernel) for name, kernel, ns in RUN)])
    result = joined(construct.xplane(tmp_path / "t.xplane.pb", planes), *programs)
    assert [medians(result, each)["copy.2"] for each in programs] == [300, 1200]
    assert "inferred" in result.notes[0]
    mixed = joined(construct.trace_json(tmp_path / "t.trace.json", planes), *programs)
    assert (mixed.of(programs[0]), mixed.attributed) == (None, 0)
    assert "which of 2 modules called m" in mixed.notes[0]


@pytest.mark.parametrize(
    "steps",
    [
        [op("copy.2", 5), op("fusion.8", 5), op("fusion.9", 5)],
        [op("copy.2", 5, module="n")],
        [("fusion_9", 5)],
    ],
)
def test_a_trace_of_something_else_gives_no_times(trace, steps):
    result = joined(trace(steps))
    assert (result.of(program()), result.attributed) == (None, 0)
    assert "does not belong to this dump" in result.notes[0]


def test_the_embedded_hlo_exposes_a_trace_of_the_other_build():
    folder = FIXTURES / "traces/donation"
    text = next((folder / "after").glob("*.txt")).read_text()
    assert joined(folder / "after", program(text)).notes == ()
    assert "the trace's own HLO has no copy.7" in joined(folder / "before", program(text)).notes[0]
    assert "other shapes" in joined(folder / "after", program(text.replace("f32[", "f64["))).notes[0]


def test_no_events_is_not_zero():
    result = joined(FIXTURES / "traces/no_ops.trace.json.gz")
    assert (result.of(program()), result.attributed) == (None, None)
    assert "no per-op events" in result.notes[0]


@pytest.mark.parametrize("hidden", ["in a graph", "names only"])
@pytest.mark.parametrize("case", ["fused_attn", "conv_jax06"])
def test_inference_on_real_gpu_traces_with_their_labels_withheld(shared, case, hidden):
    folder = shared / "traces/tracelens" / case
    profile, real = read_profile(folder), program(next(folder.glob("hlo/*")).read_text())

    def withheld(label):
        return (
            Label(NOWHERE, "", label.kernel)
            if hidden == "names only"
            else label._replace(op=label.op and GRAPH)
        )

    timeline = {
        d: [(s, ps, withheld(label), r) for s, ps, label, r in e] for d, e in profile.timeline.items()
    }
    truth = medians(join(profile, [real]), real)
    inferred = medians(join(replace(profile, timeline=timeline), [real]), real)
    assert inferred.items() <= truth.items()
    # Three library calls in a row, with several kernels each, cannot be told apart.
    assert len(truth) - len(inferred) == (3 if case == "fused_attn" else 0)


def test_embedded_namesakes_join_by_their_own_ids(shared):
    pytest.importorskip("jaxlib")
    profile = read_profile(shared / "traces/tracelens/gemm")
    programs = {
        entry.source.rpartition(" ")[2]: Program(entry.module)
        for entry in reversed(embedded_build(profile).entries)
    }
    result = join(profile, list(programs.values()))
    assert [sum(result.of(programs[f"jit_dot({n})"]).totals) for n in (49, 79, 34, 64)] == [
        1833003,
        552961,
        449280,
        352280,
    ]
    assert result.notes == ()


@pytest.mark.parametrize("graph_runs", [1, 2, 5])
def test_a_graph_may_take_over_after_the_first_run(trace, graph_runs):
    in_graph = [op("command_buffer_1", ns, kernel=kernel) for kernel, ns in NAMES]
    result = joined(trace(LABELLED + in_graph * graph_runs))
    assert medians(result) == EXPECTED
    assert list(result.of(program()).totals) == [sum(EXPECTED.values())] * (1 + graph_runs)


def test_a_module_that_was_compiled_twice_has_the_runs_of_both(trace):
    again = [op(name, ns, program=2, kernel=kernel) for name, kernel, ns in RUN]
    result = joined(trace(LABELLED + again))
    assert (medians(result), result.of(program()).runs) == (EXPECTED, 2)


def test_a_trace_with_other_trip_counts_is_doubted(trace):
    longer = [*LABELLED[:5], *[LABELLED[5]] * 6, LABELLED[-1]]
    result = joined(trace(longer * 4))
    assert result.of(program()).doubtful
    assert "loop_tanh_fusion of m has 6 launches a run there, but 3 in the dump" in result.notes[0]
    assert not joined(trace(LABELLED * 4)).of(program()).doubtful


@pytest.mark.parametrize("marked", [True, False])
def test_a_kernel_with_two_events_a_launch_does_not_halve_the_runs(marked):
    samples = [(key, 10, run if marked else None, 0) for run in range(5) for key in "assb"]
    runs, incomplete = split_runs(samples, set("asb"), set("asb"))
    assert (list(map(summed, runs)), incomplete) == ([{"a": 10, "s": 20, "b": 10}] * 5, 0)
