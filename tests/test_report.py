"""The text reports: terminal, Markdown and JSON."""

import json
import os
import shlex
import shutil
from dataclasses import replace

import pytest

import hlodiff
from hlodiff._compare.verdict import verdicts
from hlodiff._explain.finding import Significance
from hlodiff._report.check import check_report
from hlodiff._report.diff import diff_report
from hlodiff._report.writers.markdown import markdown_text
from hlodiff._report.writers.terminal import terminal_text
from hlodiff._timing.result import ModuleTiming, Split, Times
from tests.paths import EXAMPLE, ROOT

FUSION = """HloModule jit_f
body {
  p = f32[64,32]{1,0} parameter(0)
  e = f32[64,32]{1,0} exponential(p)
  ROOT r = f32[64,32]{1,0} OPCODE(e)
}
ENTRY main {
  x = f32[64,32]{1,0} parameter(0)
  ROOT fusion = f32[64,32]{1,0} fusion(x), kind=kLoop, calls=body, metadata={op_name="jit(f)/act/op" source_file="model.py" source_line=7}
}
"""
HOSTILE = (
    '</script><img src=x onerror="alert(1)"> {{7*7}} a|b `c` [d](e) @all \\N &lt; ../../x \x1b[31m\u202e'
)


def small(before="tanh", after="negate"):
    return hlodiff.diff(*(hlodiff.parse(FUSION.replace("OPCODE", opcode)) for opcode in (before, after)))


def founding():
    return hlodiff.diff(EXAMPLE / "before", EXAMPLE / "after")


def with_module(diff, **changes):
    module = replace(diff.modules[0], **changes)
    return replace(diff, modules=(module,), findings=module.findings)


def timed(diff):
    """The costliest group of the first finding takes 3 ms more; every other wobbles by 10 us."""
    module = diff.modules[0]
    finding = replace(
        module.findings[0], measured_ns=3e6, real=True, significance=Significance("time", 0.75, 3 / 3.5)
    )
    slow, quiet = Times(1e6, 4e6, 2e4, 3e4, 3e6, True), Times(1e5, 1.1e5, 2e4, 2e4, 1e4)
    times = tuple(slow if finding.after[0] in group.after else quiet for group in module.groups)
    splits = {"before_split": Split(4e6, 2e5, 0, 1e5), "after_split": Split(7.5e6, 2e6, 0, 1e5)}
    timing = ModuleTiming(Times(4e6, 7.5e6, 1e5, 2e5, 3.5e6, True), times, 20, 25, 1.1, 0.99, 0.97, **splits)
    groups = tuple(replace(group, times=t) for group, t in zip(module.groups, times))
    changed = with_module(
        diff, timing=timing, measured=timing.total, groups=groups, findings=(finding,), explained_ns=3e6
    )
    return replace(changed, attributed=(0.99, 0.97), verdicts=verdicts(changed.modules))


def hostile():
    """Every text that a dump can supply, in the modules and in the result, is HOSTILE."""
    quoted = json.dumps(HOSTILE.replace("\x1b", "ESC"), ensure_ascii=False).replace("ESC", "\\033")
    call = f"custom-call(e), custom_call_target={quoted}"
    texts = (FUSION.replace("OPCODE(e)", root).replace('"model.py"', quoted) for root in ("tanh(e)", call))
    diff = hlodiff.diff(*map(hlodiff.parse, texts))
    module, many = diff.modules[0], (HOSTILE,)
    finding = replace(
        founding().findings[0],
        message=HOSTILE,
        advice=HOSTILE.replace("`", "'"),  # advice is a rule's own words, where backticks mark code
        effects=many,
        locations=many,
        after=many,
        groups=(0,),
    )
    groups = tuple(replace(g, before=many, after=many, scope=HOSTILE, changes=many) for g in module.groups)
    side = replace(module.after, name=HOSTILE)
    diff = with_module(
        diff, after=side, groups=groups, findings=(finding,), other_changes=many, model=HOSTILE
    )
    return replace(diff, before=HOSTILE, notes=many, errors=many)


def terminal(diff, show_all=False, width=110, color=False):
    return terminal_text(diff_report(diff), show_all, width, color)


def diff_markdown(diff, show_all):
    return markdown_text(diff_report(diff), show_all)


def flowing(diff):
    return " ".join(terminal(diff).split())


def crowded():
    diff = founding()
    return with_module(diff, findings=tuple(replace(diff.findings[0], after=(f"k.{n}",)) for n in range(300)))


GOLDEN = {
    "scatter_2023.txt": lambda: terminal(founding()),
    "scatter_2023_all.txt": lambda: terminal(founding(), show_all=True),
    "scatter_2023_reversed.txt": lambda: terminal(hlodiff.diff(EXAMPLE / "after", EXAMPLE / "before")),
    "scatter_2023_timed.txt": lambda: terminal(timed(founding())),
    "scatter_2023.md": lambda: diff_markdown(founding(), False),
    "one_operation.txt": lambda: terminal(small()),
    "same.txt": lambda: terminal(small("tanh", "tanh")),
}


@pytest.mark.parametrize("name", GOLDEN)
def test_report_reads_as_expected(name):
    """After a deliberate change, run with UPDATE_EXPECTED=1 and review the files."""
    path, text = ROOT / "tests" / "expected" / name, GOLDEN[name]() + "\n"
    text = text.replace(f"{ROOT}{os.sep}", "")  # a suggested command holds the inputs' paths
    if os.environ.get("UPDATE_EXPECTED"):
        path.write_text(text, encoding="utf-8")
    assert text == path.read_text(encoding="utf-8")


def test_same_hlo_promises_nothing_about_speed():
    text = flowing(hlodiff.diff(EXAMPLE / "after", EXAMPLE / "after"))
    assert text.startswith("Verdict: same HLO.")
    assert "Equal HLO does not mean equal speed" in text
    assert "elided constants" in text
    assert "no regression" not in text.lower()


def test_unread_and_partial_modules_never_read_as_same():
    same = small("tanh", "tanh")
    unread = flowing(replace(same, identical=False, errors=("a.txt:3:1: expected a shape",)))
    cut = replace(same.modules[0].after, damage=("the text stops at line 9",))
    partial = flowing(replace(with_module(same, after=cut), identical=False))
    assert "1 module could not be read" in unread
    assert "Only part of jit_f was read (the text stops at line 9)" in partial
    assert "same HLO" not in unread + partial


@pytest.mark.parametrize("width", [20, 40, 80, 140])
def test_one_screen_in_any_window(width):
    for diff in (crowded(), timed(founding()), hostile()):
        assert len(terminal(diff, width=width).splitlines()) <= 50
    wrapped = [line for line in terminal(crowded(), width=width).splitlines() if "hlodiff cure" not in line]
    assert max(map(len, wrapped)) <= width


@pytest.mark.parametrize("name", ["it's $new `b`", "-b", "long" * 40, "b@jit_lbm_step"])
def test_the_suggested_command_can_be_pasted_into_a_shell(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(EXAMPLE / "before", "a")
    shutil.copytree(EXAMPLE / "after", name.partition("@")[0])
    diff = hlodiff.diff("a", name)
    for report in (terminal(diff, width=60), diff_markdown(diff, False)):
        (line,) = (line for line in report.splitlines() if "hlodiff cure" in line)
        path = f"./{name}" if name.startswith("-") else name
        assert shlex.split(line) == ["hlodiff", "cure", "a", path, "--jax", "RELEASE"]


def test_the_suggested_command_has_a_placeholder_for_an_input_that_cannot_be_read_again():
    assert "hlodiff cure BEFORE AFTER" in terminal(replace(founding(), before="<stdin>", after=os.devnull))


def test_the_verdict_says_which_side_has_which_chip(tmp_path):
    for target in ("sm_8.0", "sm_9.0a"):
        (tmp_path / target).mkdir()
        file = tmp_path / target / f"module_0000.jit_f.{target}_gpu_after_optimizations.txt"
        file.write_text(FUSION.replace("OPCODE", "tanh"))
    a100, h100 = tmp_path / "sm_8.0", tmp_path / "sm_9.0a"
    assert "on an assumed A100 before and an assumed H100 after" in flowing(hlodiff.diff(a100, h100))
    assert "on an assumed H100 before and an assumed A100 after" in flowing(hlodiff.diff(h100, a100))
    assert "on an assumed H100." in flowing(hlodiff.diff(h100, h100))


def test_traces_without_hlo_get_no_estimates_or_drawings():
    diff = timed(founding())
    before, after = (replace(side, hash="") for side in (diff.modules[0].before, diff.modules[0].after))
    diff = replace(with_module(diff, before=before, after=after, findings=(), memory_rows=()), verdicts=())
    text = terminal(diff)
    assert text.startswith("Verdict: HLO not compared")
    assert "within noise" in text and "est." not in text
    assert "<svg" not in diff.to_html()


def test_what_does_not_fit_is_counted():
    text = terminal(crowded())
    assert f"{300 - text.count('scatter-operand-fused')} warnings" in text.splitlines()[-1]
    assert terminal(crowded(), show_all=True).count(". warning  scatter-operand-fused") == 300


def test_colour_only_when_asked():
    assert "\x1b" not in terminal(founding())
    assert "\x1b[1;31m1. warning" in terminal(founding(), color=True)


def test_findings_of_one_build_are_not_called_existing():
    warning = replace(founding().findings[0], state="existing")
    text = terminal_text(
        check_report(with_module(founding(), findings=(warning, replace(warning, severity="hint"))))
    )
    assert "1. warning  scatter-operand-fused" in text
    assert text.splitlines()[-1].startswith("1 hint")


def test_suite_gathers_warnings_by_rule(tmp_path):
    for side in ("before", "after"):
        for model, source in (("wind", side), ("water", side), ("calm", "before")):
            shutil.copytree(EXAMPLE / source, tmp_path / side / model)
    diff = hlodiff.diff(tmp_path / "before", tmp_path / "after")
    text = terminal(diff)
    assert text.count("1. warning  scatter-operand-fused") == 1
    assert "2. warning  scatter-operand-fused" not in text
    assert "same HLO" in next(line for line in text.splitlines() if line.startswith("calm"))
    for report in (text, diff_markdown(diff, False), diff.to_html()):
        assert "in 2 models: water, wind" in report


def test_the_edits_of_a_suite_name_their_model(shared, tmp_path):
    for side in ("before", "after"):
        for model in ("wind", "water"):
            shutil.copytree(shared / "regressions/debug-print-in-layer" / side, tmp_path / side / model)
    text = " ".join(terminal(hlodiff.diff(tmp_path / "before", tmp_path / "after"), show_all=True).split())
    assert "(in wind)" in text and "(in water)" in text


def test_a_gain_in_time_does_not_head_a_warning_about_size(shared):
    case = shared / "regressions/python-loop-false-remat"
    lines = terminal(hlodiff.diff(case / "before", case / "after")).splitlines()
    assert next(line for line in lines if "graph-growth" in line).endswith("+30.3 MiB at the peak")


def test_hostile_text_cannot_steer_a_terminal():
    text = terminal(hostile(), show_all=True)
    assert "\x1b" not in text and "\u202e" not in text
    assert "\\x1b[31m" in text


def test_hostile_text_stays_text_in_markdown():
    parser = pytest.importorskip("markdown_it").MarkdownIt().enable("table")
    html = parser.render(diff_markdown(hostile(), True))
    for markup in ("<img", "</script", "<a ", "<code>c", "@all", "\x1b"):
        assert markup not in html
    assert html.count("a|b `c` [d](e)") >= 7


def test_markdown_fits_a_comment():
    diff = crowded()
    wordy = tuple(replace(f, effects=("x" * 900,) * 30) for f in diff.findings)
    text = diff_markdown(with_module(diff, findings=wordy), False)
    assert len(text) < 65_536
    assert text.endswith("and details not shown (`--all`)")


def test_json_has_the_promised_fields():
    report = founding().to_dict()
    assert json.loads(json.dumps(report)) == report
    (module,) = report["modules"]
    assert (report["schema"], report["identical"]) == (1, False)
    assert (module["status"], module["origin"], module["after"]["name"]) == (
        "changed",
        "compiler",
        "jit_lbm_step",
    )
    merged = next(group for group in module["groups"] if "fusion.14" in group["before"])
    assert (merged["status"], merged["after"], merged["after_ns"]) == ("merged", ["fusion.13"], None)
    assert module["findings"][0]["rule"] == "scatter-operand-fused"
    assert module["timing"] is None


def test_json_documents_every_field():
    manual, pending = (ROOT / "docs" / "json.md").read_text(encoding="utf-8"), [timed(founding()).to_dict()]
    for value in pending:
        if isinstance(value, dict):
            assert [key for key in value if f"`{key}`" not in manual] == []
            pending += [inner for key, inner in value.items() if key != "kernels_by_kind"]
        elif isinstance(value, list):
            pending += value


def test_records_make_a_data_frame():
    frame = pytest.importorskip("pandas").DataFrame(timed(founding()).to_records())
    slowest = frame.sort_values("delta_ns").iloc[-1]
    assert (slowest.delta_ns, slowest.real, slowest.rules) == (3e6, True, "scatter-operand-fused")
