"""Timings through the real command. GPU traces are constructed, except where the corpus is used."""

import gzip
import json
import os
import random
import subprocess
import sys

import pytest

import hlodiff
from tests.fixtures.traces import construct
from tests.fixtures.traces.construct import gpu, op
from tests.paths import EXAMPLE, FIXTURES

TRACES = FIXTURES / "traces"
STEP = TRACES / "step.hlo"
TIMES = {
    "loop_exp_fusion": 40_000,
    "custom-call.1": 90_000,
    "loop_exp_fusion.1": 40_000,
    "copy.2": 20_000,
    "loop_tanh_fusion.1": 30_000,
}


def trace(path, times, runs=10, noise=0.02, module="m", writer=construct.xplane):
    chance = random.Random(path.name)
    steps = [
        op(name, round(ns * chance.uniform(1 - noise, 1 + noise)), module)
        for _ in range(runs)
        for name, ns in times.items()
    ]
    return writer(path, gpu(steps))


@pytest.fixture
def timed(tmp_path):
    """The same HLO on both sides, with these times after."""

    def compare(after, **options):
        profiles = (
            trace(tmp_path / "a.xplane.pb", TIMES, **options),
            trace(tmp_path / "b.xplane.pb", after, **options),
        )
        return hlodiff.diff(STEP, STEP, profiles=profiles).modules[0]

    return compare


def real(module):
    return [name for group in module.groups if group.times.real for name in group.after]


def warnings(result):
    return [finding.rule for finding in result.findings if finding.is_new_warning]


def test_the_founding_case_on_a_constructed_gpu_trace(cli, tmp_path):
    """Only the scatter group's two totals are those of the 2023 regression; the rest is made up."""
    shared = {"custom-call": 21_000, "fusion.18": 9_000, "custom-call.1": 24_000, "fusion.16": 60_000}
    tail = {"fusion.1": 45_000, "fusion": 52_000}
    before = {
        "reduce.41": 14_000,
        "fusion.17": 5_000,
        **shared,
        "fusion.14": 11_000,
        "fusion.13": 390_699,
        **tail,
    }
    after = {"wrapped_reduce.41": 14_000, **shared, "fusion.13": 3_769_591, **tail}
    traces = [
        trace(tmp_path / f"{n}.xplane.pb", times, 5, 0, "jit_lbm_step")
        for n, times in enumerate((before, after))
    ]
    arguments = (EXAMPLE / "before", EXAMPLE / "after", "--profile", *traces)
    module = cli(*arguments, "--json").json["modules"][0]
    group = next(group for group in module["groups"] if "fusion.13" in group["after"])
    assert sorted(group["before"]) == ["fusion.13", "fusion.14"]
    assert (group["before_ns"], group["after_ns"]) == (401_699, 3_769_591)
    first = module["findings"][0]
    assert (first["rule"], first["after"]) == ("scatter-operand-fused", ["fusion.13"])
    assert "+3.37 ms" in cli(*arguments).out


@pytest.mark.parametrize("runs", [1, 2, 10])
def test_one_kernel_that_is_clearly_slower_is_below_hlo(timed, runs):
    module = timed({**TIMES, "copy.2": 180_000}, runs=runs)
    assert real(module) == ["copy.2"]
    assert (module.findings[0].rule, module.findings[0].after) == ("below-hlo", ("copy.2",))
    assert (module.timing.total.before_spread_ns is None) == (runs < 4)


def test_a_change_within_the_noise_is_not_real(timed):
    module = timed({**TIMES, "copy.2": 25_000}, noise=0.5)
    assert (real(module), module.timing.total.real, warnings(module)) == ([], False, [])


def test_drift_excuses_each_kernel_but_not_the_module(timed):
    module = timed({name: 2 * ns for name, ns in TIMES.items()})
    assert module.timing.drift == pytest.approx(2, rel=0.03)
    assert (real(module), module.timing.total.real) == ([], True)
    assert [finding.rule for finding in module.findings] == ["below-hlo"]


def test_a_kernel_without_events_is_null_and_no_speed_up(timed):
    module = timed({name: ns for name, ns in TIMES.items() if name != "custom-call.1"})
    group = next(group for group in module.groups if "custom-call.1" in group.after)
    assert (group.after_ns, group.times.delta_ns, module.timing.total.real) == (None, None, False)


def test_a_recorded_rerun_is_noise_until_it_is_tripled(tmp_path):
    hlo, before, after = (
        TRACES / "rerun" / name for name in ("conv_step.hlo", "before.trace.json.gz", "after.trace.json.gz")
    )
    for profiles in ((before, after), (after, before)):
        result = hlodiff.diff(hlo, hlo, profiles=profiles)
        module = result.modules[0]
        assert (real(module), module.timing.total.real, warnings(result)) == ([], False, [])
    document = json.loads(gzip.decompress(before.read_bytes()))
    for event in document["traceEvents"]:
        event.update({key: 3 * event[key] for key in ("ts", "dur") if key in event})
    (tmp_path / "slow.trace.json").write_text(json.dumps(document))
    result = hlodiff.diff(hlo, hlo, profiles=(before, tmp_path / "slow.trace.json"))
    assert [finding.rule for finding in result.findings if finding.state == "new"] == ["below-hlo"]


@pytest.mark.parametrize("alone", [False, True], ids=["with dumps", "traces alone"])
def test_a_lost_donation_puts_its_time_on_the_new_copy(cli, alone):
    if alone:
        pytest.importorskip("jaxlib")
    sides = [TRACES / "donation" / side for side in ("before", "after")]
    dumps = [] if alone else [*sides, "--profile"]
    report = cli(*dumps, *(side / "profile" for side in sides), "--json").json
    group = next(group for group in report["modules"][0]["groups"] if group["after"] == ["copy.7"])
    assert (group["status"], group["before_ns"]) == ("added", None)
    assert group["after_ns"] == pytest.approx(102_642, abs=1)


def test_one_side_without_events_is_said_and_null(cli):
    hlo = TRACES / "rerun/conv_step.hlo"
    result = cli(
        hlo, hlo, "--profile", TRACES / "no_ops.trace.json.gz", TRACES / "rerun/after.trace.json.gz", "--json"
    )
    groups = result.json["modules"][0]["groups"]
    assert {group["before_ns"] for group in groups} == {None}
    assert any(group["after_ns"] for group in groups)
    assert "no per-op events" in result.err


def test_traces_without_hlo_are_compared_by_name(cli, tmp_path):
    after = {**TIMES, "custom-call.1": 900_000, "fusion.9": 7_000}
    del after["copy.2"]
    traces = [
        trace(tmp_path / f"{runs}.trace.json", times, runs, 0, writer=construct.trace_json)
        for runs, times in ((5, TIMES), (8, after))
    ]
    result = cli(*traces, "--json")
    groups = [
        (g["status"], g["before"], g["after"], g["before_ns"], g["after_ns"])
        for g in result.json["modules"][0]["groups"]
    ]
    assert groups[:3] == [
        ("changed", ["custom-call.1"], ["custom-call.1"], 90_000, 900_000),
        ("removed", ["copy.2"], [], 20_000, None),
        ("added", [], ["fusion.9"], None, 7_000),
    ]
    assert (result.json["identical"], "same" in {group[0] for group in groups}) == (False, False)
    assert "by name" in result.err
    assert "custom-call.1" in cli(*traces, "--html", tmp_path / "page.html").out


def test_an_nsight_report_compares_with_a_trace_by_kernel_name(tmp_path):
    before = construct.trace_json(
        tmp_path / "a.trace.json", gpu([op("fusion.1", 4000), op("fusion.2", 6000)] * 5)
    )
    after = construct.gpu_trace_csv(tmp_path / "b.csv", [("fusion_1", 4000), ("fusion_2", 60_000)] * 7)
    module = hlodiff.diff(before, after).modules[0]
    assert real(module) == ["fusion_2"]
    assert (module.timing.total.before_ns, module.timing.total.after_ns) == (10_000, 64_000)


RECORD = """
import sys, jax, jax.numpy as jnp

def build(scale):
    def step(x):
        return jax.lax.fori_loop(0, 4, lambda _, y: jnp.tanh(y @ y) * scale, x).sum()
    return jax.jit(step)

x, steps = jnp.ones((64, 64)), {build(2.0): 3, build(3.0): 5}
jax.block_until_ready([step(x) for step in steps])
with jax.profiler.trace(sys.argv[1]):
    for step, runs in steps.items():
        for _ in range(runs):
            step(x).block_until_ready()
"""


def test_a_live_cpu_profile_joins_to_its_dump(cli, tmp_path):
    """Its two modules share a name and differ only in one constant."""
    pytest.importorskip("jax")
    dump, log = tmp_path / "dump", tmp_path / "log"
    environment = {**os.environ, "JAX_PLATFORMS": "cpu", "XLA_FLAGS": f"--xla_dump_to={dump}"}
    subprocess.run([sys.executable, "-c", RECORD, log], env=environment, check=True, capture_output=True)
    if not cli("top", log, "--json").json["rows"]:
        pytest.skip("this jax records no per-op events on CPU")
    for result in (hlodiff.diff(dump, dump, profiles=(log, log)), hlodiff.diff(log, log)):
        assert result.attributed == (1, 1)
        steps = [module for module in result.modules if module.name == "jit_step"]
        assert sorted(module.timing.before_runs for module in steps) == [3, 5]
        assert all(module.timing.total.delta_ns == 0 < module.timing.total.after_ns for module in steps)


def test_one_gpu_against_eight_is_near_one_to_one(shared):
    pytest.importorskip("jaxlib")
    result = hlodiff.diff(
        *(shared / "traces/tracelens" / name / "trace.xplane.pb" for name in ("conv_jax06", "conv_jax08"))
    )
    total = result.modules[0].timing.total
    assert total.after_ns / total.before_ns == pytest.approx(1, abs=0.1)


def test_loops_and_calls_do_not_count_twice(shared):
    sides = [shared / "builds/prof_transformer_batch" / side for side in ("before", "after")]
    module = hlodiff.diff(*sides, profiles=tuple(sides)).modules[0]
    times = {name: group.after_ns for group in module.groups for name in group.after}
    assert module.timing.after_runs == 10
    assert times["while"] < 60_000  # with its body, 90 us
    assert sum(group.after_ns or 0 for group in module.groups) < module.timing.total.after_ns * 1.05


def test_a_name_that_only_one_trace_has_is_shown(cli, tmp_path):
    traces = [
        trace(tmp_path / f"{n}.trace.json", times, writer=construct.trace_json)
        for n, times in enumerate((TIMES, {**TIMES, "fusion.9": 700_000}))
    ]
    assert "added, perhaps renamed  fusion.9" in cli(*traces).out
    for options in (["--all"], ["--all", "--markdown"]):
        assert "estimated traffic" not in cli(*traces, *options).out


@pytest.mark.parametrize(
    ("after", "runs", "reason"),
    [
        ({**TIMES, "fusion.77": 900_000}, 10, "but the trace may be of another build"),
        ({**TIMES, "custom-call.1": None}, 10, "but one trace lacks kernels"),
        (TIMES, 2, "too few runs"),
        (TIMES, 10, "within noise"),
    ],
)
def test_a_change_that_does_not_count_says_why(cli, tmp_path, after, runs, reason):
    after = {name: ns for name, ns in after.items() if ns}
    traces = trace(tmp_path / "a.xplane.pb", TIMES), trace(tmp_path / "b.xplane.pb", after, runs)
    assert f"), {reason}. Medians" in " ".join(cli(STEP, STEP, "--profile", *traces).out.split())


def summary(path, times):
    rows = "".join(f"{10 * ns},10,{kernel}\n" for kernel, ns in times.items())
    path.write_text(f"Total Time (ns),Instances,Name\n{rows}")
    return path


MATMUL = """HloModule m, is_scheduled=true
body {
  a = f32[64,64] parameter(0)
  b = f32[64,64] parameter(1)
  d = f32[64,64] dot(a, b), lhs_contracting_dims={1}, rhs_contracting_dims={0}
  ROOT t = f32[64,64] tanh(d)
}
tail {
  p = f32[64,64] parameter(0)
  ROOT u = f32[64,64] tanh(p)
}
ENTRY main {
  x = f32[64,64] parameter(0)
  y = f32[64,64] parameter(1)
  %s
}"""
FUSED = MATMUL % "ROOT gemm_fusion = f32[64,64] fusion(x, y), kind=kCustom, calls=body"
LIBRARY = MATMUL % (
    'gemm = f32[64,64] custom-call(x, y), custom_call_target="__cublas$gemm"\n'
    "  ROOT loop_tanh_fusion = f32[64,64] fusion(gemm), kind=kLoop, calls=tail"
)


def test_work_that_moves_into_an_unattributed_library_call_is_no_speed_up(tmp_path):
    profiles = (
        summary(tmp_path / "a.csv", {"gemm_fusion": 100_000}),
        summary(tmp_path / "b.csv", {"sgemm_nn": 400_000, "loop_tanh_fusion": 5_000}),
    )
    module = hlodiff.diff(hlodiff.parse(FUSED), hlodiff.parse(LIBRARY), profiles=profiles).modules[0]
    assert (real(module), module.timing.total.real) == ([], False)
    assert "not attributed" in module.timing.total.doubt
    assert {group.times.delta_ns for group in module.groups if "gemm" in group.after} == {None}


@pytest.mark.parametrize(("slower", "counts"), [("sgemm_nn", False), ("loop_tanh_fusion", True)])
def test_a_total_without_its_library_calls_can_show_a_change_but_not_rule_one_out(tmp_path, slower, counts):
    times = {"sgemm_nn": 400_000, "loop_tanh_fusion": 5_000}
    profiles = summary(tmp_path / "a.csv", times), summary(tmp_path / "b.csv", {**times, slower: 4_000_000})
    module = hlodiff.parse(LIBRARY)
    total = hlodiff.diff(module, module, profiles=profiles).modules[0].timing.total
    assert (total.real, bool(total.doubt)) == (counts, not counts)


def test_renumbered_kernels_are_summed_by_their_common_name(cli, tmp_path):
    before = {"fusion.1": 10_000, "fusion.2": 20_000, "copy.3": 5_000}
    after = {"fusion.7": 40_000, "fusion.8.clone": 50_000, "copy.4": 5_000}
    traces = [
        trace(tmp_path / f"{n}.trace.json", {**times, "dot": 9_000}, noise=0, writer=construct.trace_json)
        for n, times in enumerate((before, after))
    ]
    assert "only in their numbers: fusion +60.0 us." in " ".join(cli(*traces).out.split())


def test_the_side_without_hlo_is_named(cli):
    run = "profile/plugins/profile/2026_01_01_00_00_00"
    pytest.importorskip("jaxlib")
    result = cli(TRACES / "donation/before" / run, TRACES / "donation/after" / run / "host.trace.json.gz")
    assert "host.trace.json.gz does not" in result.err
