"""The policy's bars, the limits on totals, and accepted findings."""

import json
import os
import subprocess
import sys

import pytest
from pytest import approx

import hlodiff
from hlodiff._explain.finding import Finding, Impact, Significance, same_finding
from hlodiff._explain.policy import judged, ranked, rises
from hlodiff._ledger.figures import Accounts, Figures
from hlodiff._ledger.job import Job, MeasuredStep
from tests.pairs import COSTS, PAIRS
from tests.paths import FIXTURES, ROOT
from tests.test_ledger import STEP, chain, job

MIB = 1 << 20
BASE = Figures(ns=1000, busy_ns=500, memory_bytes=100 * MIB, compile_size=1000)


def finding(state="new", **impact):
    more = {name: impact.pop(name) for name in Impact._fields if name in impact}
    return Finding("rule", "hint", state, "m", (), (), (), "", "", impact=Impact(Figures(**impact), **more))


def a_job(error=None, measured=None, base=BASE, two_builds=True, one_off_ns=0, **rise):
    accounts = Accounts(base, base.plus(Figures(**rise)), Figures(**(error or {})))
    return Job(accounts, Accounts(Figures(one_off_ns)), measured and MeasuredStep(*measured), two_builds)


def severities(job, *findings, main=True):
    return "".join(f.severity[0] for f in judged([(f, main) for f in findings], job))


@pytest.mark.parametrize(
    ("metric", "bar"),
    [("ns", 20), ("busy_ns", 10), ("memory_bytes", 3 * MIB), ("compile_size", 250), ("host_calls", 1)],
)
def test_each_account_has_its_bar(metric, bar):
    assert severities(a_job(**{metric: bar}), finding(**{metric: bar})) == "w"
    assert severities(a_job(**{metric: bar - 1}), finding(**{metric: bar - 1})) == "h"
    assert severities(a_job(**{metric: bar - 1}), finding(**{metric: 5 * bar})) == "h", "a trade"
    assert severities(a_job(**{metric: 5 * bar}), finding()) == "h", "a bystander"
    assert severities(a_job(**{metric: -bar}), finding("resolved", **{metric: bar})) == "w"
    assert severities(a_job(**{metric: bar}), finding("resolved", **{metric: bar})) == "h"
    assert len(rises(a_job(**{metric: bar}))) == 1
    assert rises(a_job(**{metric: bar - 1})) == set()


@pytest.mark.parametrize(("metric", "floor"), [("memory_bytes", MIB), ("compile_size", 20)])
def test_a_tiny_program_has_floors(metric, floor):
    for amount, severity in ((floor, "w"), (floor - 1, "h")):
        assert (
            severities(a_job(base=Figures(**{metric: 10}), **{metric: amount}), finding(**{metric: amount}))
            == severity
        )
        alone = a_job(base=Figures(), two_builds=False, **{metric: amount})
        assert severities(alone, finding(**{metric: amount})) == severity


@pytest.mark.parametrize(
    ("impact", "bar"),
    [({}, 120), ({"error": Figures(ns=100)}, 70), ({"error": Figures(ns=100), "explained": False}, 220)],
    ids=["others' error", "its own error", "no cause"],
)
def test_the_models_error_raises_the_bar(impact, bar):
    for rise, severity in ((bar, "w"), (bar - 1, "h")):
        assert severities(a_job({"ns": 100}, ns=rise), finding(ns=rise, **impact)) == severity
        shift = {"memory_bytes": 4 * MIB}
        assert (
            severities(a_job(shift, memory_bytes=7 * MIB - bar + rise), finding(memory_bytes=9 * MIB))
            == severity
        )


def test_a_cause_need_only_clear_its_own_error():
    impacts = (finding(ns=ns, error=Figures(ns=60)) for ns in (120, 50, 49))
    assert severities(a_job({"ns": 100}, ns=150), *impacts) == "wwh"
    impacts = (finding(ns=ns, error=Figures(ns=40), explained=False) for ns in (300, 100, 99))
    assert severities(a_job({"ns": 100}, ns=300), *impacts) == "wwh"


def test_a_rise_in_many_small_places_is_told_by_the_largest():
    small = finding(ns=10), finding(ns=15), finding("resolved", ns=18)
    assert severities(a_job(ns=20), *small) == "hwh"
    assert severities(a_job({"ns": 50}, ns=120), *small) == "hwh"
    assert severities(a_job({"ns": 50}, ns=119), *small) == "hhh"


def test_beside_a_large_finding_a_second_must_matter_too():
    assert severities(a_job(ns=200), finding(ns=150), finding(ns=50), finding(ns=49)) == "wwh"
    assert severities(a_job(ns=9000), finding(ns=7000), finding(ns=1000), finding(ns=999)) == "wwh"


def test_a_module_that_runs_once_must_outweigh_the_job():
    for impact, severity in (
        ({"ns": 1300}, "w"),
        ({"ns": 1299}, "h"),
        ({"memory_bytes": 100 * MIB}, "w"),
        ({"memory_bytes": 99 * MIB}, "h"),
    ):
        assert severities(a_job(one_off_ns=300), finding(**impact), main=False) == severity
    assert severities(a_job(ns=100), finding(ns=50), main=False) == "h"


@pytest.mark.parametrize(
    ("measured", "impact", "severity"),
    [
        ((1000, 1050, True), {"measured_ns": 50, "beyond_noise": True}, "w"),
        ((1000, 1049, True), {"measured_ns": 49, "beyond_noise": True}, "h"),
        ((1000, 1500, False), {"measured_ns": 500, "beyond_noise": True}, "h"),
        ((1000, 1500, True), {"measured_ns": 500}, "h"),
        ((1000, 1020, False), {"measured_ns": 20, "ns": 300}, "w"),
        ((1000, 1019, False), {"measured_ns": 90, "ns": 300}, "h"),
        ((1000, 1090, False), {"measured_ns": 19, "ns": 300}, "h"),
        ((1000, 900, True), {"ns": 300}, "h"),
        ((1000, 900, False), {"ns": 300}, "w"),
        ((1000, 1000, True), {"ns": 300}, "w"),
        ((1000, 900, True), {"measured_ns": -100, "memory_bytes": 50 * MIB}, "w"),
    ],
)
def test_a_measurement_replaces_the_estimate(measured, impact, severity):
    assert severities(a_job(measured=measured, ns=300, memory_bytes=50 * MIB), finding(**impact)) == severity


def test_a_measured_gain_resolves_a_warning():
    gain = finding("resolved", measured_ns=100, beyond_noise=True)
    assert severities(a_job(measured=(1100, 1000, True)), gain) == "w"
    assert (rises(a_job(measured=(1000, 1100, True))), rises(a_job(measured=(1000, 900, True), ns=300))) == (
        {"measured"},
        {"ns"},
    )


@pytest.mark.parametrize(
    ("metric", "bar"), [("ns", 50), ("busy_ns", 25), ("memory_bytes", 5 * MIB), ("compile_size", 250)]
)
def test_waste_in_one_build_is_judged_by_its_share(metric, bar):
    alone = a_job(base=Figures(), two_builds=False, **BASE._asdict())
    for job_, state in ((alone, "new"), (a_job(), "existing")):
        assert severities(job_, finding(state, **{metric: bar}), finding(state, **{metric: bar - 1})) == "wh"
    assert severities(alone, finding(**{metric: bar - 1})) == "h"
    assert severities(alone, finding(ns=1, host_calls=1)) == "w"
    timed = a_job(base=Figures(), two_builds=False, measured=(0, 2000, False), **BASE._asdict())
    assert (
        severities(timed, finding(measured_ns=100), finding(measured_ns=99, ns=900), finding(ns=900)) == "whw"
    )


def test_a_finding_is_weighed_in_the_account_where_it_matters_most():
    job_ = a_job(ns=400, busy_ns=400, memory_bytes=10 * MIB)
    impacts = (
        finding(ns=100, busy_ns=200, memory_bytes=10 * MIB),
        finding(ns=1, memory_bytes=MIB),
        finding(),
        finding(stated="warning"),
    )
    weights = [f.significance for f in judged([(f, True) for f in impacts], job_)]
    assert weights == [
        Significance("time", 0.4, 0.25, ("ns", "busy_ns", "memory")),
        Significance("memory", 0.01, 0.1),
        Significance(),
        Significance(),
    ]
    assert severities(job_, impacts[3], finding(ns=400, stated="hint")) == "wh"
    assert judged([(finding(ns=5), True)], a_job())[0].significance == Significance("time", 0.005, None)
    assert judged([(finding(ns=5), True)], a_job(base=Figures(), ns=5))[0].significance.share == 1


def test_the_order_of_findings():
    def one(name, severity="warning", state="new", share=0.0, explained=True, **more):
        return Finding(
            name,
            severity,
            state,
            "m",
            (),
            (),
            (),
            "",
            "",
            impact=Impact(explained=explained),
            significance=Significance("time", share),
            **more,
        )

    order = [
        one("far larger, without a cause", share=1.0, explained=False),
        one("large", share=0.3),
        one("larger, without a cause", share=0.8, explained=False),
        one("small", share=0.1),
        one("resolved", state="resolved", share=9),
        one("hint with time", "hint", estimated_ns=-9),
        one("hint with less time", "hint", estimated_ns=1),
        one("hint with traffic", "hint", estimated_bytes=-9),
        one("hint with less traffic", "hint", estimated_bytes=1),
        one("frequent hint", "hint", count=2),
        one("hint", "hint"),
        one("existing", state="existing", share=9),
        one("existing hint", "hint", "existing", share=99),
        one("accepted", share=9, accepted=True),
    ]
    assert [f.rule for f in ranked(reversed(order))] == [f.rule for f in order]


def test_the_same_finding_has_one_key_or_one_line():
    def at(key, *lines, rule="r", module="m.1"):
        return Finding(rule, "hint", "new", module, (), (), lines, "", "", key=key)

    assert same_finding(at("a", "f:1"), at("a", "f:9", module="m.2"))
    assert same_finding(at("a", "f:1"), at("b", "f:2", "f:1"))
    assert not any(
        same_finding(at("a", "f:1"), o) for o in (at("b", "f:2"), at("a", rule="s"), at("a", module="n"))
    )


SLOWER = chain("step", "abs", "sine", "negate", "cosine", "tanh")  # by a quarter


@pytest.mark.parametrize(
    ("options", "status"),
    [
        (["--max-slowdown", "24"], 1),
        (["--max-slowdown", "26%"], 0),
        (["--max-slowdown", "24", "--fail-on", "never", "--select", "alias-lost"], 1),
        (["--max-slowdown", "26", "--fail-on", "warning"], 1),
        (["--max-slowdown", "26", "--fail-on", "change"], 1),
        (["--max-slowdown", "nan"], 2),
        (["--max-slowdown", "-1"], 2),
        (["--max-memory-growth", "5"], 2),
    ],
)
def test_a_limit_on_time(options, status, cli, tmp_path):
    result = cli(job(tmp_path / "a", STEP), job(tmp_path / "b", SLOWER), *options)
    assert result.status == status
    assert ("the estimated time rises by 25.0%, which is past --max-slowdown 24" in result.err) == (
        "24" in options
    )


@pytest.mark.parametrize(("limit", "status"), [("49", 1), ("51", 0)])
def test_a_limit_on_memory(limit, status, cli):
    assert (
        cli(*PAIRS["peak-memory-grew"], "--max-memory-growth", limit, "--max-slowdown", "0").status == status
    )


def test_a_limit_holds_for_each_model_of_a_suite(cli, tmp_path):
    large = chain("step", "abs", "sine", size=1 << 30)
    for side, small in (("a", STEP), ("b", SLOWER)):
        job(tmp_path / side / "large", large)
        job(tmp_path / side / "small", small)
    result = cli(tmp_path / "a", tmp_path / "b", "--max-slowdown", "10", "--json")
    assert (result.status, result.json["totals"]["slowdown"]) == (1, approx(0.25))
    assert "small: the estimated time" in result.err


@pytest.mark.parametrize("gate", [["--fail-on", "warning"], ["--max-slowdown", "500"]])
@pytest.mark.parametrize(
    ("after", "reason"),
    [
        ([chain("other", *["floor"] * 9, size=8)], "nothing was compared"),
        ([chain("loss", "abs", "sine", size=8)], "jit_step held most of the cost and is gone"),
    ],
)
def test_passing_must_prove_something(after, reason, gate, cli, tmp_path):
    before = job(tmp_path / "a", STEP, chain("loss", "abs", "sine", size=8))
    result = cli(before, job(tmp_path / "b", *after), *gate)
    assert (result.status, reason in result.err) == (2, True)


@pytest.mark.parametrize("fault", ["absent", "empty", "cut"])
def test_a_damaged_memory_file_does_not_pass(fault, cli, tmp_path):
    before, after = PAIRS["peak-memory-grew"]
    for file in after.iterdir():
        content = file.read_text()
        if "assignment" in file.name:
            content = {"absent": None, "empty": "", "cut": content[: len(content) // 8]}[fault]
        if content is not None:
            (tmp_path / file.name).write_text(content)
    result = cli(before, tmp_path, "--fail-on", "warning")
    assert (result.status, "buffer" in result.err, "resolved" in result.out) == (2, True, False)


def longer(tmp_path, count):
    return job(tmp_path / f"longer{count}", chain("step", *["abs", "sine"] * count))


def test_accepting_a_finding_accepts_its_size(cli, tmp_path):
    base, file = longer(tmp_path, 10), tmp_path / "accepted.json"
    gate = ["--accepted", file, "--fail-on", "warning"]
    assert cli(base, longer(tmp_path, 30), *gate, "--accept").status == 0
    assert json.loads(file.read_text())["version"] == 2
    assert cli(base, longer(tmp_path, 34), *gate).status == 0
    grown = cli(base, longer(tmp_path, 36), *gate)
    assert (grown.status, "and 25% more" in grown.err) == (1, True)
    assert cli(base, tmp_path / "longer36", *gate, "--accept").status == 0


@pytest.mark.parametrize(
    "name",
    ["alias-lost", "copy-inserted", "host-callback", "large-constant", "peak-memory-grew", "scatter_2023"],
)
def test_every_account_has_a_size(name, cli, tmp_path):
    file = tmp_path / "accepted.json"
    gate = [*PAIRS[name], "--accepted", file, "--fail-on", "warning"]
    assert cli(*gate, "--accept").status == 0
    content = json.loads(file.read_text())
    for entry in content["accepted"]:
        entry["accepted_size"] = {key: amount / 2 for key, amount in entry["accepted_size"].items()}
    file.write_text(json.dumps(content))
    assert cli(*gate).status == 1


def test_a_file_of_version_1_gains_sizes_and_keeps_what_people_wrote(cli, tmp_path):
    content = json.loads((FIXTURES / "formats/accepted-1.json").read_text())
    content["accepted"][0]["reason"], content["owner"] = "known", "compilers"
    file = tmp_path / "accepted.json"
    file.write_text(json.dumps(content))
    gate = [*PAIRS["scatter_2023"], "--accepted", file, "--fail-on", "warning"]
    assert "accepted at any size" in cli(*gate).err
    cli(*gate, "--accept")
    migrated = json.loads(file.read_text())
    assert (migrated["version"], migrated["owner"]) == (2, "compilers")
    assert [{k: v for k, v in e.items() if k != "accepted_size"} for e in migrated["accepted"]] == content[
        "accepted"
    ]
    assert (cli(*gate).status, cli(*gate).err) == (0, "")
    assert cli(*PAIRS["fusion-split"], *gate[2:]).status == 0


def test_the_accepted_file_is_never_another_output(cli, tmp_path):
    file = tmp_path / "accepted.json"
    sides = [*PAIRS["sort"], "--accepted", file]
    assert (cli(*sides, "--accept", f"--html={file}").status, file.exists()) == (2, False)
    cli(*sides, "--accept")
    file.chmod(0o600)
    content = file.read_text()
    (tmp_path / "link.html").hardlink_to(file)
    assert [cli(*sides, f"--html={page}").status for page in (file, tmp_path / "link.html")] == [2, 2]
    cli(*sides, "--accept")
    assert (file.read_text(), file.stat().st_mode & 0o777) == (content, 0o600)


def test_runs_that_accept_at_once_keep_all_keys(tmp_path):
    file, names = tmp_path / "accepted.json", ("sort", "convolution", "copy-inserted", "fusion-split")
    command = [sys.executable, "-m", "hlodiff", "--accepted", file, "--accept", "--fail-on", "warning"]
    environment = {**os.environ, "PYTHONPATH": str(ROOT)}
    runs = [
        subprocess.Popen([*command, *PAIRS[name]], env=environment, stdout=subprocess.DEVNULL)
        for name in names
    ]
    assert [run.wait() for run in runs] == [0] * 4
    for name in names:
        hlodiff.assert_no_new_warnings(*PAIRS[name], accepted=file)


def test_check_finds_waste_in_one_build(cli):
    for name, rule in (
        ("scan-cond-copy", "copy-inserted"),
        ("ragged-backward-dense", "ragged-made-dense"),
        ("conv-in-loop", "naive-convolution"),
        ("vmapped-segment-sum", "strided-window"),
        ("deterministic-scatter", "op-expanded-to-loop"),
    ):
        good, bad = (cli("check", side, "--json") for side in PAIRS[name])
        assert (good.status, bad.status, bad.json["findings"][0]["rule"]) == (0, 1, rule), name
    assert cli("check", COSTS / "sort_before.hlo").status == 0
