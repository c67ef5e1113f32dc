import json
import re
import shutil

import pytest

from hlodiff._inputs.torch_metrics import decode
from tests.paths import FIXTURES

TORCH = FIXTURES / "torch_xla"
FAST, SLOW = (TORCH / "sampler" / "metrics" / f"step_{n}.txt" for n in (11, 12))
BEFORE = """dev,name,batch_size,speedup,abs_latency,compilation_latency,eager_peak_mem
cuda,alexnet,128,1.10,10.0,20.5,1.5
cuda,Background_Matting,4,1.25,279.893412,30.0,2.0
cuda,resnet18,16,1.50,8.0,10.0,1.0
cuda,dropped,1,1.00,1.0,1.0,1.0
"""
AFTER = """dev,name,batch_size,speedup,abs_latency,compilation_latency,eager_peak_mem
xla,resnet18,32,3.00,4.0,10.0,1.0
xla,alexnet,128,1.10,10.0,41.0,1.5
xla,Background_Matting,4,0.98,356.164509,30.0,2.0
xla,added,1,1.00,1.0,1.0,1.0
"""


@pytest.fixture
def metrics(cli, tmp_path):
    def call(before, after, *options):
        for name, text in (("before", before), ("after", after)):
            (tmp_path / name).write_text(text, encoding="utf-8")
        return cli("metrics", tmp_path / "before", tmp_path / "after", *options)

    return call


@pytest.mark.parametrize(
    ("printed", "value"),
    [
        ("07m46s391ms626.443us", (406.390626443, "s")),
        ("20s711ms722.341us", (19.710722341, "s")),
        ("002ms992.370us", (0.00199237, "s")),
        ("1000ms936.804us", (0.999936804, "s")),
        ("02h45m00s000ms000.000us", (6300, "s")),
        ("1.50KB", (1536, "bytes")),
        ("104289.00", (104289, "count")),
        ("fast", None),
    ],
)
def test_printed_values_decode(printed, value):
    assert decode(printed) == value


def test_a_stalled_step_leads_with_its_compile_and_explains_the_trim(cli):
    names = [row["name"] for row in cli("metrics", FAST, SLOW, "--json").json["rows"]]
    assert set(names[:4]) == {"CompileTime", "LazyTracing", "TrimIrGraph", "TensorsGraphSize"}
    text = " ".join(cli("metrics", FAST, SLOW).out.split())
    assert "from 5 to 1,238 lazy IR nodes" in text
    assert "lacks a step barrier" in text


def test_a_renamed_metric_is_one_row(metrics):
    report = "Metric: TransferTo{}Time\n  TotalSamples: 9\n  Accumulator: {}\n"
    run = metrics(
        report.format("Server", "20s711ms722.341us"), report.format("Device", "193ms746.667us"), "--json"
    )
    assert [(r["name"], r["before"], r["after"]) for r in run.json["rows"]] == [
        ("TransferToDeviceTime", 19.710722341, 0.192746667)
    ]


def test_a_report_quoted_in_a_message_reads_the_same(cli, metrics):
    quoted = "".join(f"> 12:00:01 {line}\n" for line in SLOW.read_text().splitlines())
    pasted = f"Hi... which Metric: matters?\n...\n```\n{quoted}```\nValue: none to me.\n...\n"
    assert metrics(FAST.read_text(), pasted, "--json").json == cli("metrics", FAST, SLOW, "--json").json


@pytest.mark.parametrize(
    "paste",
    [
        repr,
        json.dumps,
        lambda text: text.replace(" ", "\u00a0"),
        lambda text: re.sub(r"(\w+:) ", r"**\1** ", text),
        lambda text: re.sub(r"(\w+:) ", "\x1b[1m\\1\x1b[0m ", text),
        lambda text: text.replace("Accumulator:", "Counter:"),
    ],
    ids=["notebook", "json", "web page", "markdown", "colours", "old release"],
)
def test_a_report_reads_the_same_however_it_was_copied(cli, metrics, paste):
    run = metrics(FAST.read_text(), paste(SLOW.read_text()), "--json")
    assert run.json == cli("metrics", FAST, SLOW, "--json").json


def test_an_excerpt_without_counters_does_not_set_them_to_zero(metrics):
    run = metrics(SLOW.read_text().partition("Counter:")[0], SLOW.read_text(), "--json")
    assert [row["before"] for row in run.json["rows"] if row["name"] == "TrimIrGraph"] == [None]


def test_a_trim_is_explained_even_if_the_other_side_is_unknown(cli):
    assert "lacks a step barrier" in " ".join(
        cli("metrics", TORCH / "steady" / "short_report.txt", SLOW).out.split()
    )


def test_a_report_that_starts_with_a_new_name_keeps_it_after_another_report(cli, metrics):
    first = "Metric: " + FAST.read_text().split("Metric: ", 2)[2]
    run = metrics(FAST.read_text(), first + SLOW.read_text(), "--json")
    assert run.json == cli("metrics", FAST, SLOW, "--json").json


def test_absent_is_zero_in_a_whole_report_and_unknown_in_a_short_one(cli):
    def trims(before):
        rows = cli("metrics", before, SLOW, "--json").json["rows"]
        return next(row["before"] for row in rows if row["name"] == "TrimIrGraph")

    assert trims(FAST) == 0
    assert trims(TORCH / "steady" / "short_report.txt") is None


def test_a_new_fallback_is_explained(metrics):
    run = metrics(FAST.read_text(), FAST.read_text() + "Counter: aten::nonzero\n  Value: 3\n")
    assert "aten::nonzero: A CPU fallback" in run.out


def test_of_several_reports_the_last_is_compared(cli):
    run = cli("metrics", TORCH / "steady" / "metrics_file.txt.xz", FAST)
    assert "holds 8 reports; the last is compared" in run.err


def test_tables_join_by_model_with_the_worst_first(metrics):
    result = metrics(BEFORE, AFTER, "--json").json
    assert [row["name"] for row in result["rows"][:3]] == ["Background_Matting", "alexnet", "resnet18"]
    assert (result["rows"][0]["before"], result["rows"][0]["after"]) == (0.279893412, 0.356164509)
    assert result["columns"][0]["geometric_mean"] == pytest.approx((356.164509 / 279.893412 / 2) ** (1 / 3))
    assert next(r["name"] for r in result["rows"] if r["column"] == "speedup") == "Background_Matting"
    assert (result["only_before"], result["only_after"]) == (["dropped"], ["added"])
    text = metrics(BEFORE, AFTER).out
    assert "alexnet 2.000x" in text
    assert "batch_size differs for resnet18 (16 -> 32)" in text


@pytest.mark.parametrize("cell", ["{};", '"{}",', "{}\t"])
def test_a_table_saved_by_a_spreadsheet_reads_the_same(metrics, cell):
    rows = ["".join(cell.format(c.replace(".", ",")) for c in line.split(",")) for line in AFTER.splitlines()]
    saved = "\r\n".join(["\ufeffNightly run" + cell[-1] * 6, *rows[:3], "", rows[0], *rows[3:]])
    assert metrics(BEFORE, saved, "--json").json == metrics(BEFORE, AFTER, "--json").json


@pytest.mark.parametrize(
    "edit",
    [
        lambda text: text + ",geomean,,1.3,9.5,18.0,1.2\n",
        lambda text: text.replace("abs_latency", "Abs Latency (ms)").replace("356.164509", "356.164509 ms"),
        lambda text: text.replace("0.98", "\uff10\uff0e\uff19\uff18").replace(",32,", ",32.0,"),
        lambda text: "Nightly, model, run;;\n" + text.replace(",", ";"),
        lambda text: re.sub(
            r"(?m)^(.+)$", r"| \1 |", text.replace("\n", "\n---,--:\n", 1).replace(",", " | ")
        ),
    ],
    ids=["summary row", "units", "other digits", "commas in the title", "markdown"],
)
def test_a_table_that_someone_edited_reads_the_same(metrics, edit):
    assert metrics(BEFORE, edit(AFTER), "--json").json == metrics(BEFORE, AFTER, "--json").json


def test_a_summary_row_on_both_sides_is_no_model(metrics):
    run = metrics(BEFORE + ",Average,,1,10,1,1\n", AFTER + ",Average,,1,90,1,1\n", "--json")
    assert "after:6: the row 'Average' is no model" in run.err
    assert run.json == metrics(BEFORE, AFTER, "--json").json


def test_a_cell_that_is_no_number_is_pointed_out(metrics):
    run = metrics(BEFORE, AFTER.replace("356.164509", "0.356 s"))
    assert "after:4: '0.356 s' in abs_latency is no number" in run.err


def test_a_rate_is_better_when_higher_and_a_timestamp_ranks_nothing(metrics):
    table = "timestamp,model_name,dynamo,tokens_per_s\n{0},m,openxla,{1}\n{0},m,inductor,{2}\n"
    result = metrics(table.format(1, 100, 100), table.format(2, 200, 50), "--json").json
    assert [(c["name"], c["better"]) for c in result["columns"]] == [
        ("tokens_per_s", "higher"),
        ("timestamp", None),
    ]
    assert [row["name"] for row in result["rows"][:2]] == ["m (inductor)", "m (openxla)"]


def test_a_folder_or_a_workbook_is_an_error(cli, tmp_path):
    workbook = shutil.make_archive(tmp_path / "sheet", "zip", FAST.parent)
    assert "save the sheet as CSV" in cli("metrics", workbook, FAST).err
    assert "is a folder" in cli("metrics", FAST.parent, FAST).err


def test_a_model_that_failed_comes_first_and_stays_out_of_the_mean(metrics):
    failed = BEFORE.replace("1.50,8.0,10.0,1.0", "0.0000")
    result = metrics(BEFORE, failed, "--json").json
    assert (result["rows"][0]["name"], result["rows"][0]["ratio"]) == ("resnet18", None)
    assert result["columns"][0]["geometric_mean"] == 1


@pytest.mark.parametrize(
    ("after", "problem"),
    [
        ("", "holds neither"),
        (BEFORE, "two of one kind"),
        ("Metric: CompileTime\n  Accumulator: soon\n", "after:2:1: cannot read"),
        ("Counter: CachedCompile\n  Value: 1,234\n", "after:2:1: cannot read"),
    ],
)
def test_bad_input_is_an_error(metrics, after, problem):
    run = metrics(FAST.read_text(), after)
    assert (run.status, run.out) == (2, "")
    assert problem in run.err


def test_every_recorded_value_decodes(shared):
    for line in (shared / "torch_xla" / "metric_values" / "values.jsonl").read_text().splitlines():
        known = json.loads(line)
        value, unit = decode(known["printed"])
        exact = known["exact"]
        assert value == (exact / 1e9 if unit == "s" else pytest.approx(exact, rel=0.005))


def test_published_reports(cli, shared):
    folder = shared / "torch_xla" / "reported"
    sampling = ("metrics", folder / "sampling_fast_step.txt", folder / "sampling_slow_step.txt")
    first = cli(*sampling, "--json").json["rows"][0]
    assert (first["name"], round(first["before"], 3), round(first["after"], 2)) == (
        "CompileTime",
        0.063,
        403.97,
    )
    assert "to 104,279 lazy IR nodes" in cli(*sampling).out
    transfer = ("metrics", folder / "transfer_before.txt", folder / "transfer_after.txt")
    first = cli(*transfer, "--json").json["rows"][0]
    assert (round(first["before"], 2), round(first["after"], 3)) == (19.71, 0.193)


@pytest.mark.parametrize("delimiter", ["\t", "|"])
def test_a_thousands_comma_does_not_turn_the_points_into_separators(delimiter, tmp_path, cli):
    (tmp_path / "a").write_text("name;batch_size;abs_latency\nm;1,024;12.345\n".replace(";", delimiter))
    (tmp_path / "b").write_text("name,batch_size,abs_latency\nm,1024,12.345\n")
    result = cli("metrics", tmp_path / "a", tmp_path / "b", "--json")
    assert {row["ratio"] for row in result.json["rows"]} == {1}
    assert "taken for a thousands separator" in result.err


@pytest.mark.parametrize("delimiter", [";", "\t", "|"])
def test_commas_in_a_title_or_a_heading_do_not_decide_the_delimiter(metrics, delimiter):
    table = AFTER.replace(",", delimiter).replace("eager_peak_mem", "peak (GB, eager)")
    result = metrics(BEFORE, "Nightly, model, run\n" + table, "--json").json
    assert (result["rows"][0]["name"], result["rows"][0]["after"]) == ("Background_Matting", 0.356164509)
