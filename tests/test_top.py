import json
import subprocess
import sys

import pytest

from tests.fixtures.traces import construct
from tests.fixtures.traces.construct import gpu, op
from tests.paths import FIXTURES

TRACES = FIXTURES / "traces"
STEPS = [op("loop_exp_fusion", 1024), op("copy.2", 4096, kernel="MemcpyD2D"), ("MemcpyH2D", 1280)] * 2


def test_rows_are_totals_with_the_slowest_first(cli, tmp_path):
    result = cli("top", construct.xplane(tmp_path / "t.xplane.pb", gpu(STEPS, STEPS)), "--json")
    rows = [
        (r["module"], r["program_id"], r["instruction"], r["count"], r["total_ns"])
        for r in result.json["rows"]
    ]
    assert rows == [("m", "1", "copy.2", 4, 16384), ("m", "1", "loop_exp_fusion", 4, 4096)]
    assert (result.status, result.json["unattributed_ns"]) == (0, 5120)


def test_hlo_adds_bandwidth_and_source_lines(cli, tmp_path):
    result = cli("top", construct.xplane(tmp_path / "t.xplane.pb", gpu(STEPS)), "--hlo", TRACES / "step.hlo")
    assert result.out.splitlines() == [
        "12.8 us of device time on 1 device, over all runs; 80.0% attributed, 80.0% found in the given HLO",
        "",
        "  a run  compute    idle  runs  module",
        "5.62 us  5.12 us  500 ns     2  m",
        "",
        "   time  share  events  GB/s  instruction      module  source",
        "8.19 us  64.0%       2   2.0  copy.2           m",
        "2.05 us  16.0%       2   8.0  loop_exp_fusion  m       step.py:4",
        "",
        "Not attributed: 2.56 us in MemcpyH2D",
        "GB/s is bytes estimated from shapes, over measured time.",
    ]


def test_kernels_of_a_graph_are_marked_as_inferred(cli, tmp_path):
    steps = [op("command_buffer_1", ns, kernel="loop_exp_fusion_1") for ns in (10, 20)]
    path = construct.xplane(tmp_path / "t.xplane.pb", gpu(steps))

    def rows(*options):
        return [
            (r["instruction"], r["total_ns"], r["inferred"])
            for r in cli("top", path, "--json", *options).json["rows"]
        ]

    assert rows() == [("loop_exp_fusion_1", 30, True)]
    assert rows("--hlo", TRACES / "step.hlo") == [
        ("loop_exp_fusion.1", 20, True),
        ("loop_exp_fusion", 10, True),
    ]


def test_a_long_list_fits_a_screen_and_names_stay_text(cli, tmp_path):
    steps = [op(f"fusion.{n}\x1b[2J", 100 + n) for n in range(200)]
    path = construct.xplane(tmp_path / "t.xplane.pb", gpu(steps))
    short = cli("top", path).out
    assert len(short.splitlines()) <= 50
    assert "170 more rows" in short
    assert "\x1b" not in short
    assert len(cli("top", path, "--all").out.splitlines()) > 200


def test_a_trace_without_ops_shows_no_zeros(cli):
    result = cli("top", TRACES / "no_ops.trace.json.gz", "--json")
    assert (result.status, result.json["rows"], result.json["unattributed_ns"]) == (0, [], None)
    assert "no per-op events" in result.err


def test_without_jax_top_still_works_and_a_diff_names_the_extra():
    code = "import sys; sys.modules.update(jax=None, jaxlib=None); from hlodiff._cli.main import main; main()"
    log = TRACES / "donation/after/profile"
    top, diff = (
        subprocess.run([sys.executable, "-c", code, first, log], capture_output=True, text=True, check=False)
        for first in ("top", log)
    )
    assert (top.returncode, diff.returncode) == (0, 2)
    assert "copy.7" in top.stdout
    assert "jax extra" in diff.stderr


def test_bad_input_is_an_error(cli, tmp_path):
    assert cli("top", tmp_path / "absent.xplane.pb").status == 2
    assert cli("top", TRACES / "step.hlo").status == 2


XPLANES = [
    "reactant/two_gpu",
    "xprof/tpu_v6e",
    *(f"tracelens/{n}" for n in ("conv_jax06", "conv_jax08", "fused_attn", "gemm")),
]


@pytest.mark.parametrize("case", [*XPLANES, "tpu-inference/variant_a", "tpu-inference/variant_b"])
def test_totals_equal_the_reference(cli, shared, case):
    folder = shared / "traces" / case
    expected = json.loads((folder / "expected.json").read_text())
    report = cli("top", folder / expected["file"], "--json").json
    rows = {(f"{r['module']}({r['program_id']})", r["instruction"]): r for r in report["rows"]}
    assert len(rows) == expected["distinct_ops"]
    for wanted in expected["per_hlo_op"]:
        module = f"{wanted['module']}({wanted['program_id']})" if "program_id" in wanted else wanted["module"]
        row = rows[module, wanted["hlo_op"]]
        assert (row["count"], row["total_ns"]) == (wanted["count"], within_2_ns(wanted["total_ns"]))
    for module, ns in expected.get("per_module_ns", {}).items():
        assert sum(r["total_ns"] for key, r in rows.items() if key[0] == module) == within_2_ns(ns)
    for path in folder.glob("trace.*") if case in XPLANES else ():
        assert_same_totals(cli("top", path, "--json").json, expected)
    for path in folder.glob("*.trace.json.gz"):
        assert_same_totals(cli("top", path, "--json").json, expected)


def assert_same_totals(report, expected):
    attributed = expected["direct_attributed"]
    assert sum(r["count"] for r in report["rows"]) == attributed["count"]
    assert sum(r["total_ns"] for r in report["rows"]) == within_2_ns(attributed["total_ns"])
    assert report["unattributed_ns"] == within_2_ns(expected["direct_unattributed"]["total_ns"])


def within_2_ns(ns):
    return pytest.approx(ns, abs=2, rel=0)


def test_real_nsight_reports(cli, shared):
    folder = shared / "traces/zisk-zorch/nsys"
    expected = json.loads((folder / "expected.json").read_text())
    report = cli("top", folder / "cuda_gpu_trace.excerpt.csv", "--json").json
    found = {
        r.get("instruction") or r["name"]: r["total_ns"] for r in report["rows"] + report["unattributed"]
    }
    assert found == {row["name"]: row["total_ns"] for row in expected["cuda_gpu_trace"]}
    largest = {
        row["kernel"]: row["total_ns"]
        for row in sorted(expected["nvtx_kern_sum"], key=lambda r: r["total_ns"])
    }
    report = cli("top", folder / "nvtx_kern_sum.excerpt.csv", "--json").json
    assert {r["instruction"]: r["total_ns"] for r in report["rows"]} == largest
