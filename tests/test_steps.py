import json
import lzma
import re
import shutil

import pytest

from tests.test_torch_dump import TORCH, dump_text

SAMPLER = TORCH / "sampler"
EVIDENCE = ("--log", SAMPLER / "debug.log.xz", "--metrics", SAMPLER / "metrics")
RULES = {
    "none": None,
    "graph_growth": "graph-growth",
    "input_shape": "shape-changed",
    "baked_value": "constant-baked-in",
    "special_scalar": "constant-baked-in",
    "scalar_alias": "constant-baked-in",
    "control_flow": "branch-changed",
    "value_read": "value-read",
    "sharding": "sharding-changed",
    "invisible": "below-hlo",
}


@pytest.fixture
def steps(cli, tmp_path):
    def call(text, *options):
        (tmp_path / "dump.hlo.0").write_text(text, encoding="utf-8")
        return cli("steps", tmp_path / "dump.hlo.0", *options)

    return call


def warnings(run):
    return [finding for finding in run.json["findings"] if finding["severity"] == "warning"]


def loop_text(case):
    return lzma.decompress((TORCH / "loops" / f"{case}.hlo.0.xz").read_bytes()).decode()


def split_records(text):
    return re.split(r"(?=\[ScheduleSyncTensorsGraph\])", text)[1:]


def causes(run):
    return [(finding["rule"], finding["locations"]) for finding in warnings(run)]


def tanh_chain(name, length, line=1, shape="f32[4]"):
    """A module whose every step reads the same weights, as an unrolled loop does."""
    body = [f"x0 = {shape} parameter(0)", f"w = {shape} parameter(1)"]
    place = f'metadata={{source_file="f.py" source_line={line}}}'
    for n in range(length):
        body.append(f"m{n} = {shape} multiply(x{n}, w), {place}")
        body.append(f"x{n + 1} = {shape} tanh(m{n}), {place}")
    return f"HloModule {name}\nENTRY main {{\n  " + "\n  ".join(body) + "\n}\n"


@pytest.fixture
def jax_steps(cli, tmp_path):
    def call(*modules):
        for n, text in enumerate(modules):
            name = text.split()[1]
            (tmp_path / f"module_{n:04}.{name}.before_optimizations.txt").write_text(text)
        return cli("steps", tmp_path, "--json")

    return call


@pytest.mark.parametrize(
    ("case", "rule", "line", "words"),
    [
        ("growing", "graph-growth", "growing.py:17", "1 to 9 copies"),
        ("last_batch", "shape-changed", "last_batch.py:19", "f32[8,16] became f32[4,16]"),
        ("text", "shape-changed", "last_batch.py:19", "f32[8,16] became f32[4,16]"),
        ("stablehlo", "shape-changed", "last_batch.py:24", "no line of yours"),
        ("dynamo", "shape-changed", "dynamo.py:17", "f32[8,16] became f32[5,16]"),
        ("sampler_barrier", "constant-baked-in", "sampler.py:46", "slice index"),
        ("special_scalar", "constant-baked-in", "special_scalar.py:18", "0 or 1"),
        ("scalar_alias", "constant-baked-in", "scalar_alias.py:16", "merged"),
        ("branch", "branch-changed", "branch.py:17", "drops tanh"),
        ("item", "value-read", "item.py:20", "middle of a step"),
        ("spmd", "sharding-changed", "spmd.py:14", "{devices=[1,2]0,1}"),
        ("big_const", "below-hlo", "big_const.py:13", "{...}"),
        ("same_hlo", "below-hlo", "same_hlo.py:29", "donates"),
    ],
)
def test_each_cause_is_the_only_warning(cli, case, rule, line, words):
    (finding,) = warnings(cli("steps", TORCH / case, "--json"))
    assert (finding["rule"], finding["locations"][0]) == (rule, f"src/{line}")
    assert words in finding["message"]


@pytest.mark.parametrize("case", ["steady", "sampler_fixed"])
@pytest.mark.parametrize("runs", [1, 2])
def test_a_steady_run_has_no_finding_even_with_a_rerun_appended(steps, case, runs):
    result = steps(dump_text(case) * runs, "--json").json
    assert result["findings"] == []
    assert [record["role"] for record in result["records"][:3]] == ["warm-up", "warm-up", "cached"]


@pytest.mark.parametrize(
    ("case", "rule", "line"),
    [
        ("accumulate", "branch-changed", 48),
        ("branch_host", "branch-changed", 136),
        ("branch_late", "branch-changed", 145),
        ("dtype", "dtype-changed", 81),
        ("dtype_autocast", "dtype-changed", 89),
        ("growth_epoch", "graph-growth", 69),
        ("growth_list", "graph-growth", 77),
        ("growth_rare", "graph-growth", 62),
        ("growth_silent", "graph-growth", 57),
        ("growth_training", "graph-growth", 52),
        ("read_after_backward", "value-read", 158),
        ("read_fallback", "value-read", 150),
        ("scalar_lr", "constant-baked-in", 126),
        ("shape_cache", "shape-changed", 93),
        ("shape_early", "shape-changed", 7),
        ("shape_inner", "shape-changed", 109),
        ("shape_one", "shape-changed", 7),
        ("slice_assign", "constant-baked-in", 114),
        ("slice_prefix", "constant-baked-in", 119),
    ],
)
def test_everyday_loops_that_recompile(cli, case, rule, line):
    (finding,) = warnings(cli("steps", TORCH / "loops" / f"{case}.hlo.0.xz", "--json"))
    assert (finding["rule"], finding["locations"]) == (rule, [f"src/cases.py:{line}"])


@pytest.mark.parametrize(
    "case", ["steady_adam", "steady_dynamo", "steady_inference", "steady_total", "scalar_first"]
)
def test_everyday_loops_that_settle(cli, case):
    assert warnings(cli("steps", TORCH / "loops" / f"{case}.hlo.0.xz", "--json")) == []


def test_the_sampler_leads_with_growth_and_not_with_the_lines_that_the_log_blames(cli):
    result = cli("steps", SAMPLER, *EVIDENCE, "--json").json
    growth, index = result["findings"]
    assert (growth["rule"], growth["records"], growth["locations"]) == (
        "graph-growth",
        [26, 39, 50],
        ["src/sampler.py:50"],
    )
    for words in ("12, 18, 24 copies", "though the log blames", "TrimIrGraph fired", "53.8 s"):
        assert words in growth["message"]
    assert (index["rule"], index["locations"]) == ("constant-baked-in", ["src/sampler.py:46"])
    assert result["steps_from"] == "stacks"
    assert [record["step"] for record in result["records"][22:29]] == [11, 11, 12, 12, 12, 13, 13]


@pytest.mark.parametrize("case", ["sampler", "growing"])
def test_growth_is_found_without_metadata(steps, case):
    bare = re.sub(r", metadata=\{.*\}", "", dump_text(case))
    assert warnings(steps(bare, "--json"))[0]["rule"] == "graph-growth"


def test_a_loop_in_one_graph_is_found_without_metadata(steps):
    bare = re.sub(r", metadata=\{.*\}", "", loop_text("growth_silent"))
    assert causes(steps(bare, "--json")) == [("graph-growth", ["src/cases.py:58"])]


def test_a_read_in_the_first_step_is_not_taken_for_a_branch(steps):
    from_the_read = "".join(split_records(loop_text("read_after_backward"))[3:])
    assert causes(steps(from_the_read, "--json")) == [("value-read", ["src/cases.py:158"])]


def test_two_reads_on_one_line_are_not_taken_for_a_branch(steps):
    from_a_barrier = "".join(split_records(dump_text("sampler_barrier"))[2:])
    assert [rule for rule, _ in causes(steps(from_a_barrier, "--json"))] == ["constant-baked-in"]


def test_a_read_after_the_loop_is_no_warning_when_a_rerun_follows(steps):
    assert warnings(steps(loop_text("steady_adam") * 2, "--json")) == []


@pytest.mark.parametrize("packing", ["zip", "gztar"])
def test_a_dump_in_an_archive_reads_the_same(cli, tmp_path, packing):
    archive = shutil.make_archive(tmp_path / "run", packing, TORCH, "last_batch")
    assert cli("steps", archive, "--json").json == cli("steps", TORCH / "last_batch", "--json").json


@pytest.mark.parametrize(
    ("name", "problem"),
    [
        ("debug.log.xz", "pass the log with --log"),
        ("dump.hlo.0.xz@d97b0a", "a whole"),
        ("metrics/final.txt", "XLA_SAVE_TENSORS_FILE"),
    ],
)
def test_what_is_not_a_whole_dump_is_an_error(cli, name, problem):
    run = cli("steps", SAMPLER / name)
    assert (run.status, run.out) == (2, "")
    assert problem in run.err


def test_a_torch_compile_record_is_not_a_step(cli):
    records = cli("steps", TORCH / "dynamo", "--json").json["records"]
    assert [record["step"] for record in records] == [0, 0, 1, 2, 3, 4, 4, 5, 6, 7]


def test_metrics_that_add_up_are_split_by_step(cli):
    run = cli("steps", TORCH / "steady", "--metrics", TORCH / "steady" / "metrics_file.txt.xz", "--json")
    assert [time["seconds"] > 0 for time in run.json["compile_times"]] == [True, True] + [False] * 6


def test_a_barrier_with_nothing_to_run_does_not_shift_the_metrics(cli, tmp_path):
    plain = TORCH / "steady" / "metrics_file.txt.xz"
    reports = re.split(r"\[MetricsData; step=\d+\]", lzma.decompress(plain.read_bytes()).decode())[1:]
    each_twice = [report for report in reports for _ in range(2)]
    text = "".join(f"[MetricsData; step={n}]{report}" for n, report in enumerate(each_twice))
    (tmp_path / "metrics.txt").write_text(text)
    found = cli("steps", TORCH / "steady", "--metrics", tmp_path / "metrics.txt", "--json").json
    assert found == cli("steps", TORCH / "steady", "--metrics", plain, "--json").json


def test_the_step_in_a_file_name_need_not_be_its_last_number(cli, tmp_path):
    shutil.copy(SAMPLER / "metrics" / "step_12.txt", tmp_path / "step12_rank0.txt")
    (time,) = cli("steps", SAMPLER, "--metrics", tmp_path, "--json").json["compile_times"]
    assert (time["step"], round(time["seconds"], 2)) == (12, 4.47)


def test_the_table_keeps_the_line_number_of_a_long_path(steps):
    run = steps(dump_text("last_batch").replace("src/", "/a/very/long/path" * 5 + "/"))
    assert re.search(r"last_batch.py:24 +shape-changed", run.out)


def test_the_page_gives_the_cause_in_the_log(cli, tmp_path):
    cli("steps", SAMPLER, *EVIDENCE, "--html", tmp_path / "out.html")
    assert (tmp_path / "out.html").read_text().count("access tensor value") == 51


def test_evidence_from_another_run_is_not_joined(cli):
    result = cli("steps", TORCH / "last_batch", *EVIDENCE, "--json").json
    assert result["compile_times"] == []
    assert "Take both from one run" in result["remarks"][0]


def test_a_record_that_is_cut_off_gets_no_cause(steps):
    text = dump_text("steady")
    run = steps(text[:-3000], "--json")
    assert warnings(run) == []
    assert "cut off" in run.err


def test_the_terminal_gets_one_screen(cli):
    assert len(cli("steps", SAMPLER, *EVIDENCE).out.splitlines()) <= 50
    assert len(cli("steps", SAMPLER, "--all").out.splitlines()) > 51


def test_the_page_draws_each_record_and_keeps_dump_text_as_text(steps, tmp_path):
    run = steps(dump_text("item").replace("src/item.py", "<b>\x1b[2J.py"), "--html", tmp_path / "out.html")
    page = (tmp_path / "out.html").read_text()
    assert page.count('<a class="bar') == 13
    assert "<b>" not in page
    assert "\x1b" not in page + run.out


def test_a_jax_folder_with_many_modules_of_one_name(jax_steps):
    traces = [("jit_f", "f32[4]"), ("jit_g", "f32[9]"), ("jit_f", "f32[5]"), ("jit_g", "bf16[9]")]
    run = jax_steps(*(tanh_chain(name, 1, shape=shape) for name, shape in traces))
    assert [(f["rule"], f["records"]) for f in warnings(run)] == [
        ("shape-changed", [2]),
        ("dtype-changed", [3]),
    ]


def test_a_longer_python_loop_under_jit_is_growth(jax_steps):
    assert causes(jax_steps(tanh_chain("jit_f", 4), tanh_chain("jit_f", 16))) == [
        ("graph-growth", ["f.py:1"])
    ]


def test_lambdas_on_different_lines_are_different_functions(jax_steps):
    name = "jit__lambda"
    run = jax_steps(tanh_chain(name, 1), tanh_chain(name, 2, line=7), tanh_chain(name, 1, shape="f32[5]"))
    assert [(f["rule"], f["records"]) for f in warnings(run)] == [("shape-changed", [2])]


@pytest.mark.parametrize(("function", "severity"), [("main", "hint"), ("add", "warning")])
def test_an_operation_outside_jit_is_a_hint_but_a_function_of_that_name_is_not(jax_steps, function, severity):
    tables = f'FileNames\n1 "f.py"\n\nFunctionNames\n1 "{function}"\n\nFileLocations\n\nStackFrames\n\nENTRY'
    modules = [tanh_chain("jit_add", 1, shape=shape) for shape in ("f32[4]", "f32[5]")]
    run = jax_steps(*(module.replace("ENTRY", tables) for module in modules))
    assert [finding["severity"] for finding in run.json["findings"]] == [severity]


def test_a_missing_device_number_is_pointed_out(steps, cli, tmp_path):
    steps(dump_text("spmd"))
    run = cli("steps", tmp_path / "dump.hlo")
    assert run.status == 2
    assert "dump.hlo.0" in run.err


def test_every_recorded_case_agrees_with_what_is_known(cli, shared):
    for path in sorted((shared / "torch_xla").glob("*/expect.json")):
        known = json.loads(path.read_text())
        if "records" not in known:
            continue
        run = cli("steps", path.parent / known["dump"], "--json")
        fields = ("index", "line", "new", "instructions")
        for found, wanted in zip(run.json["records"], known["records"], strict=True):
            assert [found[f] for f in fields] == [wanted[f] for f in fields], path
            assert (found["graph_hash"], found["frame"]) == (wanted["hash"], wanted["trigger"]), path
            assert found["step"] == (known["steps"] if wanted["step"] == "final" else wanted["step"]), path
        first_rule = next((finding["rule"] for finding in warnings(run)), None)
        assert first_rule == RULES[known["cause"]], path
        if known["responsible_line_appears_in_dump"]:
            assert set(known["responsible_lines"]) <= set(warnings(run)[0]["locations"]), path


def test_each_device_has_its_own_dump(cli, shared):
    folder = shared / "torch_xla" / "i_two_devices_2.9"
    assert warnings(cli("steps", folder / "dump.hlo.0", "--json")) == []
    (finding,) = warnings(cli("steps", folder / "dump.hlo.1", "--log", folder / "debug.log", "--json"))
    assert (finding["records"], finding["locations"]) == ([3], ["src/two_devices.py:13"])
    assert "several dumps" in cli("steps", folder).err


@pytest.mark.parametrize("columns", [20, 40, 80])
def test_a_narrow_window_still_gets_one_screen(cli, monkeypatch, columns):
    monkeypatch.setenv("COLUMNS", str(columns))
    lines = cli("steps", SAMPLER / "dump.hlo.0.xz", *EVIDENCE).out.splitlines()
    assert (len(lines) <= 50, max(map(len, lines)) <= columns) == (True, True)
    assert "graph-growth" in "".join(lines)


def test_a_dump_copied_from_a_terminal_keeps_its_stacks(steps):
    text = dump_text("last_batch")
    assert steps(text.replace("\n", "  \n"), "--json").json == steps(text, "--json").json


def test_a_dump_in_the_dot_format_says_how_to_get_hlo(steps):
    record = (
        "[ScheduleSyncTensorsGraph]\nTensorsGraphInfo:\n  f (a.py:3)\n\nHashes: ({0})\n\n## BEGIN_GRAPH\n"
    )
    record += 'digraph G {{\n  node0 [label="op{0}"]\n}}\n\n## END_GRAPH\n\n'
    result = steps("".join(map(record.format, range(3))))
    assert "3 compiles" in result.out
    assert "holds DOT" in result.err and "XLA_SAVE_TENSORS_FMT=hlo" in result.err
