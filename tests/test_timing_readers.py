"""Each trace format, on constructed traces unless a test says otherwise."""

import gzip
import os
import shutil
import subprocess
import sys

import pytest

from hlodiff._errors import HloDiffError
from hlodiff._timing.profile import is_trace, read_profile
from tests.fixtures.traces import construct
from tests.fixtures.traces.construct import Event, gpu, op
from tests.paths import EXAMPLE, FIXTURES

TRACES = FIXTURES / "traces"
RECORDED = TRACES / "donation/after/profile/plugins/profile/2026_01_01_00_00_00"


def totals(path):
    """`{instruction or kernel: (events, ns)}`"""
    found = {}
    for label, (events, ps) in read_profile(path).totals.items():
        old = found.get(name := label.op if label.exact else label.kernel, (0, 0))
        found[name] = (old[0] + events, old[1] + ps / 1000)
    return found


@pytest.fixture(
    params=[("t.xplane.pb", construct.xplane), ("t.trace.json", construct.trace_json)], ids=["xplane", "json"]
)
def write(request, tmp_path):
    name, writer = request.param
    return lambda planes: writer(tmp_path / name, planes)


def test_a_gpu_counts_its_streams_and_nothing_that_repeats_them(write):
    planes = gpu([op("fusion.1", 700), op("fusion.1", 0), ("MemcpyH2D", 50)])
    planes["/device:GPU:0"]["XLA Ops - from #7"] = construct.in_turn([op("fusion.1", 700)])
    planes["/host:CPU"] = {
        "thread": construct.in_turn([op("fusion.1", 9000, kernel="cuLaunchKernel", correlation_id=1)])
    }
    assert totals(write(planes)) == {"fusion.1": (2, 700), "MemcpyH2D": (1, 50)}


def test_a_cpu_loop_keeps_only_its_own_time(write):
    def event(name, start, ns):
        return Event(name, start, ns, op(name, ns)[2])

    thread = [
        event("while", 100, 1000),
        event("call", 100, 400),
        event("add", 150, 300),
        event("add", 600, 300),
    ]
    planes = {"/host:CPU": {"a": [*thread, Event("Wait", 0, 5000, {})], "b": [event("dot", 200, 70)]}}
    assert totals(write(planes)) == {"while": (1, 300), "call": (1, 100), "add": (2, 600), "dot": (1, 70)}


def test_a_tpu_op_has_the_device_duration_and_the_module_around_it(write):
    ops = [
        Event("%fusion.2 = f32[8] fusion(%p)", start, 90, {"device_duration_ps": 80_500})
        for start in (100, 1100)
    ]
    modules = [Event("jit_f(18446744073709551615)", 100, 500, {}), Event("jit_g(7)", 1000, 500, {})]
    profile = read_profile(
        write({"/device:TPU:0": {"XLA Modules": modules, "XLA Ops": ops, "Async XLA Ops": ops}})
    )
    assert {(str(label.origin), label.op): total.ps for label, total in profile.totals.items()} == {
        ("jit_f(18446744073709551615)", "fusion.2"): 80_500,
        ("jit_g(7)", "fusion.2"): 80_500,
    }


def test_xplane_ids_may_start_at_zero_and_stats_may_sit_on_the_event_type(tmp_path):
    planes = gpu([op("fusion.1", 700), ("kernel", 30)] * 3000)  # more than one batch
    path = construct.xplane(
        tmp_path / "t.xplane.pb", planes, first_id=0, type_stats={"kernel": {"hlo_op": "dot.3"}}
    )
    assert totals(path) == {"fusion.1": (3000, 2_100_000), "dot.3": (3000, 90_000)}


def test_the_recorded_xplane_and_its_json_agree():
    assert totals(RECORDED / "host.xplane.pb") == totals(RECORDED / "host.trace.json.gz")


def test_a_cut_off_trace_is_noted(tmp_path, monkeypatch):
    planes = gpu([op("fusion", 5)] * 3)
    warned = construct.xplane(tmp_path / "t.xplane.pb", planes, warning="12 events were dropped")
    assert "12 events were dropped" in read_profile(warned).notes[0]
    capped = construct.trace_json(tmp_path / "t.trace.json", planes)
    assert read_profile(capped).notes == ()
    monkeypatch.setenv("TF_PROFILER_TRACE_VIEWER_MAX_EVENTS", "3")
    assert "cut off" in read_profile(capped).notes[0]


def test_a_log_folder_gives_its_newest_run_with_all_hosts(tmp_path):
    runs = tmp_path / "plugins/profile"
    for host in ("a", "b"):
        construct.xplane(runs / f"2026_02_01_00_00_00/{host}.xplane.pb", gpu([op("new", 10)]))
        construct.trace_json(runs / f"2026_02_01_00_00_00/{host}.trace.json", gpu([op("new", 10)]))
    construct.xplane(runs / "2026_01_01_00_00_00/a.xplane.pb", gpu([op("old", 10)]))
    profile = read_profile(tmp_path)
    assert totals(tmp_path) == {"new": (2, 20)}
    assert len(profile.timeline) == 2
    assert "2 profile runs; using the newest" in profile.notes[0]


def test_the_perfetto_file_is_not_a_second_host(tmp_path):
    for name in ("host.trace.json", "perfetto_trace.json"):
        construct.trace_json(tmp_path / name, gpu([op("fusion", 10)]))
    assert totals(tmp_path) == totals(tmp_path / "perfetto_trace.json") == {"fusion": (1, 10)}


def test_formats_are_told_by_content_and_may_be_packed(tmp_path):
    expected = totals(RECORDED)
    (tmp_path / "nameless").write_bytes(gzip.compress((RECORDED / "host.xplane.pb").read_bytes()))
    assert is_trace(tmp_path / "nameless")
    assert totals(tmp_path / "nameless") == expected
    assert totals(shutil.make_archive(tmp_path / "log", "zip", TRACES / "donation/after")) == expected


def test_what_is_a_trace(tmp_path):
    assert is_trace(RECORDED / "host.xplane.pb")
    assert is_trace(RECORDED / "host.trace.json.gz")
    assert is_trace(TRACES / "donation/after/profile")
    assert is_trace(construct.gpu_trace_csv(tmp_path / "report.txt", [("fusion", 5)]))
    for other in (
        TRACES / "donation/after",
        TRACES / "donation",
        TRACES / "step.hlo",
        EXAMPLE,
        tmp_path / "absent",
        "-",
    ):
        assert not is_trace(other), other


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_not_opened(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    assert not is_trace(tmp_path / "pipe")


def test_telling_a_trace_imports_no_reader():
    code = (
        "import sys; from hlodiff._timing.profile import is_trace; is_trace(sys.argv[1]);"
        "sys.exit(bool({'google.protobuf', 'numpy', 'sqlite3', 'jax'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", code, RECORDED], check=False).returncode == 0


def test_csv_units_come_from_the_header(tmp_path):
    path = tmp_path / "r.csv"
    path.write_text(
        'Time (%),Total Time (ms),Instances,Name\n90.0,"1,200.5",4,"gemm<1, 2>"\n10.0,0.25,2,fusion_1\n'
    )
    assert totals(path) == {"gemm<1, 2>": (4, 1_200_500_000), "fusion_1": (2, 250_000)}


def test_a_kernel_under_nested_ranges_counts_once(tmp_path):
    path = tmp_path / "r.csv"
    path.write_text(
        "NVTX Range,Kern Inst,Total Time (ns),Kernel Name\n"
        ":train,5,900,fusion\n"
        '"TSL:XlaModule:#hlo_module=m,program_id=3#",5,900,fusion\n'
        "TSL:Thunk:#hlo_op=while.3#,4,700,fusion\n"
        '"TSL:Thunk:#name=a[b=1,c=2],hlo_op=fusion.1#",4,700,fusion\n'
        '"TSL:Thunk:#hlo_op=fusion,unique_hlo_op_id=9#",1,200,fusion\n'
    )
    assert totals(path) == {"fusion.1": (4, 700), "fusion": (1, 200)}
    assert {str(label.origin) for label in read_profile(path).totals} == {"m(3)"}


def test_projected_ranges_count_once(tmp_path):
    path = tmp_path / "r.csv"
    path.write_text(
        "Range,Total Proj Time (ns),Range Instances\n"
        '"TSL:XlaModule:#hlo_module=m,program_id=3#",1000,1\nTSL:Thunk:#hlo_op=while.3#,950,1\nTSL:Thunk:#hlo_op=fusion#,900,3\n'
    )
    assert totals(path) == {"fusion": (3, 900), "[between instructions]": (1, 100)}


def test_of_several_reports_one_is_used(tmp_path):
    construct.gpu_trace_csv(tmp_path / "r_cuda_gpu_trace.csv", [("fusion", 5), ("fusion", 6)])
    (tmp_path / "r_cuda_gpu_kern_sum.csv").write_text(
        "Time (%),Total Time (ns),Instances,Name\n100,11,2,fusion\n"
    )
    assert totals(tmp_path) == {"fusion": (2, 11)}
    assert "cuda_gpu_trace" in read_profile(tmp_path).notes[0]


def test_sqlite_follows_the_launch_call_and_leaves_the_environment_alone(tmp_path, cli):
    run = [("fusion.1", "fusion", 700), ("custom-call.1", "gemm", 90), ("command_buffer_1", None, 40)]
    path = construct.nsys_sqlite(tmp_path / "odd name?.sqlite", [run, run])
    content = path.read_bytes()
    assert totals(path) == {"fusion.1": (2, 1400), "custom-call.1": (2, 180), "[CUDA graph]": (2, 80)}
    result = cli("top", path, "--json")
    assert result.json["unattributed_ns"] == 80
    assert "--cuda-graph-trace=node" in result.err
    assert "secret" not in result.out + result.err
    assert path.read_bytes() == content
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("t.xplane.pb", (RECORDED / "host.xplane.pb").read_bytes()[:9000], "cut off"),
        ("t.xplane.pb", b"", "cannot be read as an xplane"),
        ("t.trace.json", b'{"traceEvents": [{"ph": "X"', r"t.trace.json:1:\d+: the JSON is cut off"),
        ("t.trace.json", b'{"traceEvents": [3]}', "expected a `traceEvents` list"),
        ("t.csv", b"a,b\n1,2\n", "no Nsight Systems report"),
        ("t.csv", b"Total Time (ns),Instances,Name\n5,1,k\nnan,1,k\n", "t.csv:3: this row"),
        ("t.sqlite", b"SQLite format 3\0" + b"x" * 200, "nsys export"),
        ("t.nsys-rep", b"NVIDIA", "nsys export --type sqlite"),
        ("t.hlo", b"HloModule m\n", "not a profiler trace"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_says_what_to_try(tmp_path, name, content, expected):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(HloDiffError, match=expected):
        read_profile(tmp_path / name)


def test_a_folder_without_traces_is_refused():
    with pytest.raises(HloDiffError, match="no profiler trace"):
        read_profile(EXAMPLE)


SUMMARY = 'Time (%),Total Time (us),Instances,Name\n60,1234.5,1200,fusion_1\n40,800,2,"gemm<a, b>"\n'


@pytest.mark.parametrize(
    "content",
    [
        b"Time (%)\tTotal Time (us)\tInstances\tName\n60\t1234.5\t1200\tfusion_1\n40\t800\t2\tgemm<a, b>\n",
        b"Time (%);Total Time (us);Instances;Name\n60;1234,5;1200;fusion_1\n;;;\n40;800;2;gemm<a, b>\n",
        SUMMARY.replace("1234.5,1200", '"1,234.5","1,200"').encode(),
        SUMMARY.replace(",fusion_1", ", fusion_1 ").encode(),
        f"```\n{SUMMARY}```\n".encode(),
        SUMMARY.encode("utf-16"),
    ],
    ids=["tabs", "semicolons", "thousands", "spaces", "fence", "utf-16"],
)
def test_a_report_reads_the_same_however_it_was_saved(tmp_path, content):
    (path := tmp_path / "report.txt").write_bytes(content)
    assert is_trace(path)
    assert totals(path) == {"fusion_1": (1200, 1_234_500), "gemm<a, b>": (2, 800_000)}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Total Time (ns);Instances;Name\n1.234;2;fusion\n", r"r\.csv:2: .* plain numbers"),
        (SUMMARY.replace("1234.5", '"1234,5"'), r"r\.csv:2: .* plain numbers"),
        (SUMMARY.replace("(us)", "(min)"), "Total Time is in min"),
    ],
)
def test_a_number_in_doubt_is_refused(tmp_path, text, expected):
    (path := tmp_path / "r.csv").write_text(text)
    with pytest.raises(HloDiffError, match=expected):
        read_profile(path)


def test_every_format_keeps_to_the_size_limit(tmp_path, monkeypatch):
    steps = [op("fusion", 100)] * 200
    paths = [
        construct.xplane(tmp_path / "t.xplane.pb", gpu(steps)),
        construct.trace_json(tmp_path / "t.trace.json", gpu(steps)),
        construct.gpu_trace_csv(tmp_path / "t.csv", steps),
        construct.nsys_sqlite(tmp_path / "t.sqlite", [[("fusion", "fusion", 100)]] * 30_000),
    ]
    for path in paths:
        monkeypatch.setenv("HLODIFF_MAX_BYTES", str(path.stat().st_size - 1))
        with pytest.raises(HloDiffError, match="HLODIFF_MAX_BYTES"):
            read_profile(path)


def test_an_archive_is_a_trace_unless_it_holds_hlo(tmp_path):
    dump = TRACES / "donation/after"
    assert is_trace(shutil.make_archive(str(tmp_path / "profile"), "gztar", dump / "profile"))
    assert not is_trace(shutil.make_archive(str(tmp_path / "dump"), "zip", dump))


def test_an_unpacked_copy_is_not_a_second_host(tmp_path):
    path = construct.trace_json(tmp_path / "host.trace.json", gpu([op("fusion", 10)]))
    (tmp_path / "host.trace.json.gz").write_bytes(gzip.compress(path.read_bytes()))
    assert totals(tmp_path) == {"fusion": (1, 10)}


def test_one_report_from_each_host_is_one_profile(tmp_path):
    for host, ns in (("a", 5), ("b", 7)):
        construct.gpu_trace_csv(tmp_path / f"traces/{host}.csv", [("fusion", ns)])
        (tmp_path / f"{host}.csv").write_text(f"Total Time (ns),Instances,Name\n{ns},1,fusion\n")
    assert totals(tmp_path / "traces") == {"fusion": (2, 12)}
    assert len(read_profile(tmp_path / "traces").timeline) == 2
    shutil.rmtree(tmp_path / "traces")
    assert totals(tmp_path) == {"fusion": (2, 12)}
    assert "hosts of one profile" in read_profile(tmp_path).notes[0]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "latin-1"])
def test_json_reads_the_same_in_any_encoding(tmp_path, encoding):
    path = construct.trace_json(tmp_path / "t.trace.json", gpu([op("fusion", 10, source="SOURCE")]))
    path.write_bytes(path.read_text().replace("SOURCE", "caf\xe9.py").encode(encoding))
    assert totals(path) == {"fusion": (1, 10)}


def test_a_report_in_microseconds_reads_as_excel_saves_it(tmp_path):
    path = tmp_path / "r.csv"
    path.write_text("Total Time (\xb5s),Instances,Name\n2.5,2,fusion_1\n", encoding="cp1252")
    assert totals(path) == {"fusion_1": (2, 2500)}


def test_a_plain_diff_loads_no_code_for_traces_emitted_code_or_edits():
    code = "import sys, hlodiff; hlodiff.diff(*sys.argv[1:]); print(*sys.modules)"
    command = [sys.executable, "-c", code, EXAMPLE / "before", EXAMPLE / "after"]
    loaded = subprocess.run(command, check=True, capture_output=True, text=True).stdout.split()
    late = ["_timing.events", "_cost.code.llvm", "_cost.code.thunks", "_edits.graph", "_experiments"]
    assert not {f"hlodiff.{name}" for name in late} & set(loaded)
