"""Passes, history, suites, the gate, and the recipes for git."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import hlodiff
from benchmarks.accuracy import only
from tests.hlo import fused, text
from tests.paths import EXAMPLE, FIXTURES, ROOT
from tests.rewrite import scrambled

BEFORE, AFTER = EXAMPLE / "before", EXAMPLE / "after"
GOOD, BAD, HARMLESS = (
    FIXTURES / "rules/in-place-update-lost" / f"{v}.hlo" for v in ("base", "fires", "near")
)


def pipeline(folder, *steps, called="main", module="0001.jit_step", **others):
    """A dump with a file for each (pass, content). `others` are `start`, `final` and `options`."""
    folder.mkdir(exist_ok=True)
    ends = {
        "start": "before_optimizations.txt",
        "final": "gpu_after_optimizations.txt",
        "options": "debug_options",
    }
    files = {f"{n:04}.{called}.after_{name}.before_next.txt": file for n, (name, file) in enumerate(steps)}
    for end, file in {**files, **{ends[kind]: file for kind, file in others.items()}}.items():
        (folder / f"module_{module}.{end}").write_text(file if isinstance(file, str) else file.read_text())
    return folder


def first_pass(cli, old, new, which="first_divergence"):
    found = cli("passes", old, new, "--json").json["modules"][0][which]
    return found and found["pass"]


def test_passes_line_up_by_name_and_blame_the_pass_of_each_warning(tmp_path, cli):
    old = pipeline(tmp_path / "a", ("start", GOOD), ("cse", GOOD), ("dce", GOOD), ("end", GOOD))
    new = pipeline(
        tmp_path / "b",
        ("start", GOOD),
        ("algsimp", HARMLESS),
        ("cse", HARMLESS),
        ("fusion", BAD),
        ("end", BAD),
    )
    (module,) = cli("passes", old, new, "--json").json["modules"]
    assert (module["first_divergence"]["pass"], module["first_divergence"]["changed"]) == ("algsimp", "after")
    assert [(w["rule"], w["pass"]) for w in module["warnings"]] == [("in-place-update-lost", "fusion")]
    assert "first differ after algsimp" in cli("passes", old, new).out
    assert cli("passes", old, old, "--json").json["modules"][0]["first_divergence"] is None


def test_passes_reads_no_file_that_it_does_not_need(tmp_path, cli):
    old = pipeline(tmp_path / "a", ("cse", GOOD), ("dce", "garbage"), ("end", GOOD))
    new = pipeline(tmp_path / "b", ("cse", HARMLESS), ("dce", "rubbish"), ("end", HARMLESS))
    assert cli("passes", old, new)[::2] == (0, "")
    assert "xla_dump_hlo_pass_re" in cli("passes", BEFORE, AFTER).err


def test_a_renamed_pipeline_or_pass_is_no_divergence(tmp_path, cli):
    old = pipeline(tmp_path / "a", ("fuse", HARMLESS), ("cse", GOOD), ("dce", GOOD), start=GOOD)
    new = pipeline(
        tmp_path / "b", ("fusion", HARMLESS), ("cse", GOOD), ("dce", BAD), called="other", start=GOOD
    )
    assert first_pass(cli, old, new) == "dce"


def test_passes_goes_on_when_the_first_difference_spares_the_kernels_or_is_undone(tmp_path, cli):
    marked = GOOD.read_text().replace(", ", ', frontend_attributes={release="2"}, ', 1)
    old = pipeline(tmp_path / "a", ("cse", GOOD), ("fusion", GOOD), ("end", GOOD), start=GOOD)
    new = pipeline(tmp_path / "b", ("cse", marked), ("fusion", BAD), ("end", BAD), start=marked)
    assert first_pass(cli, old, new) == "before_optimizations"
    assert first_pass(cli, old, new, "kernel_divergence") == "fusion"
    assert "lies outside the kernels" in cli("passes", old, new).out
    new = pipeline(
        tmp_path / "c", ("expand", HARMLESS), ("cse", GOOD), ("fusion", GOOD), ("end", BAD), start=GOOD
    )
    assert (first_pass(cli, old, new), first_pass(cli, old, new, "kernel_divergence")) == ("expand", "end")


def test_two_warnings_of_one_rule_each_get_their_own_pass(tmp_path, cli):
    def updates(*lost):
        helpers, lines = "", ["i = s32[] parameter(0)"]
        for n, shape in enumerate(("f32[1000000]", "f32[3000000]"), 1):
            body = f"a = {shape} parameter(0)\nu = f32[8] parameter(1)\ni = s32[] parameter(2)\n"
            body += f"d = {shape} dynamic-update-slice(a, u, i)" + (
                f"\ne = {shape} abs(d)" if n in lost else ""
            )
            helpers += fused(f"body{n}", body)
            lines += [
                f"p{n} = {shape} parameter({2 * n - 1})\nu{n} = f32[8] parameter({2 * n})",
                f"s{n} = {shape} sine(p{n})\nf{n} = {shape} fusion(s{n}, u{n}, i), kind=kLoop, calls=body{n}",
            ]
        return text("\n".join([*lines, "r = tuple(f1, f2)"]), helpers, ", is_scheduled=true")

    old = pipeline(tmp_path / "a", *((name, updates()) for name in ("one", "two", "end")))
    new = pipeline(tmp_path / "b", ("one", updates(1)), ("two", updates(1, 2)), ("end", updates(1, 2)))
    (module,) = cli("passes", old, new, "--json").json["modules"]
    lost = [w for w in module["warnings"] if w["rule"] == "in-place-update-lost"]
    assert sorted((w["after"], w["pass"]) for w in lost) == [(["f1"], "one"), (["f2"], "two")]


def test_modules_of_one_name_pair_by_their_programs(tmp_path, cli):
    other = text("x = f32[4] parameter(0)\ny = f32[4] negate(x)")
    old = pipeline(tmp_path / "a", ("fusion", GOOD), start=GOOD)
    pipeline(tmp_path / "b", ("fusion", other), start=other)
    new = pipeline(tmp_path / "b", ("fusion", BAD), module="0002.jit_step", start=GOOD)
    assert first_pass(cli, old, new) == "fusion"


def test_files_that_are_missing_or_cut_blame_no_pass_and_prove_no_sameness(tmp_path, cli):
    steps = [("cse", GOOD), ("fusion", HARMLESS), ("dce", BAD)]
    whole = pipeline(tmp_path / "whole", *steps, start=GOOD, final=BAD)
    crashed = cli("passes", whole, pipeline(tmp_path / "crashed", steps[0], start=GOOD))
    assert (crashed.status, crashed.out) == (2, "")
    assert "breaks off" in crashed.err
    options = 'xla_dump_hlo_pass_re: "dce"\n'
    sparse = pipeline(tmp_path / "sparse", steps[2], start=GOOD, final=BAD, options=options)
    assert first_pass(cli, whole, sparse) is None
    sparse = pipeline(tmp_path / "changed", ("dce", GOOD), start=GOOD, final=GOOD, options=options)
    assert "Not every pass was dumped" in cli("passes", whole, sparse).out
    cut = pipeline(tmp_path / "cut", ("cse", GOOD.read_text()[:-200]))
    assert cli("passes", cut, cut).status == 2


def test_passes_reports_a_warning_that_the_hash_does_not_show(tmp_path, cli):
    sides = [
        shutil.copytree(FIXTURES / "rules/peak-memory-grew" / v, tmp_path / v) for v in ("base", "fires")
    ]
    for side in sides:
        pipeline(side, ("cse", GOOD), module="0000.jit_step")
    assert "peak-memory-grew" in cli("passes", *sides).out


def test_history_shows_when_a_warning_came_and_went(tmp_path, cli):
    page = tmp_path / "history.html"
    report = cli("history", GOOD, GOOD, BAD, BAD, HARMLESS, BAD, "--json", "--html", page).json
    assert [build["same_as"] for build in report["builds"]] == [None, 0, None, 2, None, 2]
    assert [(f["appeared"], f["resolved"]) for f in report["findings"] if f["severity"] == "warning"] == [
        (2, 4),
        (5, None),
    ]
    assert page.read_text().count('class="appears"') == 2
    assert "appears in build 1, gone in build 2" in " ".join(
        cli("history", BEFORE, AFTER, BEFORE).out.split()
    )


def test_history_follows_findings_across_a_partial_build_and_between_equal_hashes(tmp_path, cli):
    cut = tmp_path / "cut.hlo"
    cut.write_text(BAD.read_text()[:-200])

    def episodes(*builds):
        result = cli("history", *builds, "--json")
        return result.status, [
            (f["appeared"], f["resolved"]) for f in result.json["findings"] if f["severity"] == "warning"
        ]

    assert episodes(GOOD, cut, BAD, cut, BAD) == (2, [(2, None)])
    low, high = (FIXTURES / "rules/peak-memory-grew" / variant for variant in ("base", "fires"))
    assert episodes(low, high, low) == (0, [(1, 2)])


def test_history_shows_a_warning_that_only_its_cure_reveals(cli):
    good, bad = (FIXTURES / "rules/fusion-split" / f"{variant}.hlo" for variant in ("base", "fires"))
    out = cli("history", bad, bad, good).out
    assert re.search("fusion-split  jit_step.*: already in build 0, gone in build 2", out)
    assert "In the build before" not in out


def test_a_long_history_with_a_failed_build_keeps_its_turning_points_in_view(tmp_path, cli):
    status, out, err = cli("history", *[GOOD] * 40, tmp_path, *[BAD] * 40, GOOD)
    assert (status, err.count("the folder is empty")) == (2, 1)
    assert [line.split()[0] for line in out.splitlines()[1:5]] == ["0-39", "40", "41-80", "81"]
    assert "appears in one of builds 40 to 41, gone in build 81" in out
    assert cli("history", tmp_path, tmp_path)[:2] == (2, "")


def test_a_suite_compares_model_by_model_worst_first(tmp_path, cli):
    for model, sides in {
        "calm": (GOOD, GOOD),
        "sore": (GOOD, BAD),
        "also": (GOOD, BAD),
        "fresh": (None, GOOD),
    }.items():
        for side, file in zip("ab", sides):
            if file:
                (tmp_path / side / model).mkdir(parents=True)
                shutil.copy(
                    file, tmp_path / side / model / "module_0000.jit_step.gpu_after_optimizations.txt"
                )
    report = cli(tmp_path / "a", tmp_path / "b", "--json").json
    assert [(m["model"], m["status"]) for m in report["modules"]] == [
        ("also", "changed"),
        ("sore", "changed"),
        ("fresh", "added"),
        ("calm", "same"),
    ]
    assert "2 models" in cli(tmp_path / "a", tmp_path / "b").out


def test_exit_status_and_rule_selection(cli):
    gate = (GOOD, BAD, "--fail-on", "warning")
    assert [cli(GOOD, HARMLESS, "--fail-on", when).status for when in ("change", "warning", "never")] == [
        1,
        0,
        0,
    ]
    assert cli(*gate).status == 1
    assert cli(*gate, "--ignore", "in-place-update-lost").status == 0
    assert cli(*gate, "--select", "alias-lost,copy-inserted").status == 0
    assert "there is no rule called typo" in cli(*gate, "--ignore", "typo").err


def test_an_accepted_finding_stays_accepted_after_every_name_changes(tmp_path, cli):
    file = tmp_path / "accepted.json"
    gate = ("--fail-on", "warning", "--accepted", file)
    assert cli(BEFORE, AFTER, *gate).status == 2  # a missing file is not an empty one
    assert cli(BEFORE, AFTER, *gate, "--accept").status == 0
    renamed = [tmp_path / "a.hlo", tmp_path / "b.hlo"]
    for path, side in zip(renamed, (BEFORE, AFTER)):
        path.write_text(scrambled(only(side), seed=3)[0])
    assert cli(*renamed, "--fail-on", "warning").status == 1
    assert cli(*renamed, *gate).status == 0
    assert cli(GOOD, BAD, *gate).status == 1
    file.write_text(file.read_text().replace('"reason": ""', '"reason": "known"'))
    cli(GOOD, BAD, *gate, "--accept")
    assert [entry["reason"] for entry in json.loads(file.read_text())["accepted"]] == ["known", ""]


def test_a_finding_that_outgrows_its_count_fails_and_a_key_may_be_there_twice(tmp_path, cli):
    file = tmp_path / "accepted.json"
    cli(GOOD, BAD, "--accepted", file, "--accept")
    (entry,) = json.loads(file.read_text())["accepted"]
    file.write_text(
        json.dumps({"version": 1, "accepted": [entry, {**entry, "count": 0, "reason": "merged"}]})
    )
    assert cli(GOOD, BAD, "--accepted", file, "--fail-on", "warning").status == 0
    for side, dump in (("a", GOOD), ("b", BAD)):
        for model in ("one", "two"):
            (tmp_path / side / model).mkdir(parents=True)
            shutil.copy(dump, tmp_path / side / model)
    twice = (tmp_path / "a", tmp_path / "b", "--accepted", file, "--fail-on", "warning")
    status, _, err = cli(*twice)
    assert status == 1
    assert "is accepted 1 time, but now occurs 2 times" in err
    assert cli(*twice, "--accept").status == 0
    assert [e["reason"] for e in json.loads(file.read_text())["accepted"]] == ["", "merged"]


@pytest.mark.parametrize(
    "content", ["{", "[]", "9" * 5000, '{"version": 2}', '{"version": 1, "accepted": [3]}'], ids=range(5)
)
def test_a_bad_accepted_file_is_refused_and_left_alone(content, tmp_path, cli):
    file = tmp_path / "accepted.json"
    file.write_text(content)
    assert cli(GOOD, BAD, "--accepted", file, "--accept").status == 2
    assert file.read_text() == content


def test_the_assertion_prints_the_findings():
    hlodiff.assert_no_new_warnings(GOOD, HARMLESS)
    with pytest.raises(AssertionError, match=r"(?s)in-place-update-lost.*rewrites all of"):
        hlodiff.assert_no_new_warnings(GOOD, BAD)
    with pytest.raises(AssertionError, match="proves nothing"):
        hlodiff.assert_no_new_warnings(GOOD, hlodiff.parse(GOOD.read_text()[:-60]))


@pytest.fixture
def git(tmp_path):
    if not shutil.which("git"):
        pytest.skip("needs git")
    repository = tmp_path / "repository"
    repository.mkdir()
    path = f"{os.path.dirname(sys.executable)}{os.pathsep}{os.environ['PATH']}"
    environment = {**os.environ, "PATH": path, "GIT_CONFIG_GLOBAL": os.devnull}

    def run(*arguments):
        command = ["git", "-c", "user.name=t", "-c", "user.email=t@example.com", *map(str, arguments)]
        return subprocess.run(command, cwd=repository, env=environment, capture_output=True, text=True).stdout

    def commit(message, content):
        (repository / "model.hlo").write_text(content)
        run("add", ".")
        run("commit", "--allow-empty", "-m", message)

    run("init")
    return run, commit


def test_the_bisect_recipe_skips_broken_commits_and_finds_the_guilty_one(git):
    run, commit = git
    good, bad = GOOD.read_text(), BAD.read_text()
    for message, content in [
        ("1", good),
        ("2", good),
        ("3", "crash"),
        ("4", "not HLO"),
        ("5", "crash"),
        ("6", HARMLESS.read_text()),
        ("guilty", bad),
        ("8", bad),
    ]:
        commit(message, content)
    # Stands in for the user's program: it writes a dump where XLA_FLAGS says, or fails.
    program = '! grep -q crash model.hlo && cp model.hlo "${XLA_FLAGS##*=}/module_0000.f.gpu_after_optimizations.txt"'
    run("bisect", "start", "HEAD", "HEAD~7")
    run("bisect", "run", "sh", ROOT / "examples/bisect.sh", GOOD, "sh", "-c", program)
    assert run("log", "-1", "--format=%s", "refs/bisect/bad").strip() == "guilty"
    assert "git bisect skip" in run("bisect", "log")


def test_the_bisect_recipe_stops_without_a_baseline(git):
    run, commit = git
    for message in "1234":
        commit(message, BAD.read_text())
    run("bisect", "start", "HEAD", "HEAD~3")
    log = run("bisect", "log")
    run("bisect", "run", "sh", ROOT / "examples/bisect.sh", "absent", "true")
    assert run("bisect", "log") == log


def test_the_difftool_recipe(git):
    run, commit = git
    commit("1", GOOD.read_text())
    commit("2", BAD.read_text())
    tool = re.search(r"difftool\.hlodiff\.cmd '(.*)'", (ROOT / "docs/hunting.md").read_text())[1]
    run("config", "difftool.hlodiff.cmd", tool)
    assert "in-place-update-lost" in run("difftool", "-y", "-t", "hlodiff", "HEAD~1", "--", "*.hlo")


def test_extract_keeps_the_kernel_and_warns(cli, tmp_path):
    alone = cli("extract", AFTER, "--kernel", "fusion.13")
    assert "may not show the slowdown" in alone.err

    def kernels(hlo):
        return [i.name for i in hlodiff.parse(hlo).entry.instructions if i.opcode == "fusion"]

    assert kernels(alone.out) == ["fusion.13"]
    assert kernels(cli("extract", AFTER, "--kernel", "fusion.13", "--producers", "--consumers").out) == [
        "fusion.16",
        "fusion.13",
        "fusion.1",
        "fusion",
    ]
    (tmp_path / "k.hlo").write_text(alone.out)
    assert "bitcast.864" in cli("check", tmp_path / "k.hlo").out
    assert "It lies in fusion.13" in cli("extract", AFTER, "--kernel", "scatter.3").err
    assert "--depth needs" in cli("extract", AFTER, "--kernel", "fusion.13", "--depth", "2").err


def test_extract_refuses_a_kernel_that_a_trimmed_dump_holds_only_in_part(cli, tmp_path):
    trimmed = tmp_path / "trimmed.hlo"
    trimmed.write_text(text("x = f32[4] parameter(0)\ny = f32[4] sine(x)\nz = f32[4] fusion(y), calls=gone"))
    assert cli("extract", trimmed, "--kernel", "y").status == 0
    assert cli("extract", trimmed, "--kernel", "z")[:2] == (2, "")


def test_a_kernel_search_mentions_the_modules_that_it_could_not_read(cli, tmp_path):
    shutil.copy(GOOD, tmp_path)
    (tmp_path / "broken.hlo").write_text(text("y = f32[4] sine(x)"))
    assert "not searched: " in cli("show", tmp_path, "--kernel", "y").err


def test_a_suite_reads_nested_folders_and_archives_and_names_the_rest(tmp_path, cli):
    for side, file in (("a", GOOD), ("b", BAD)):
        for model in ("top", "vision/one", "vision/two", "packed"):
            (tmp_path / side / model).mkdir(parents=True)
            shutil.copy(GOOD if model == "top" else file, tmp_path / side / model / "step.hlo")
        shutil.make_archive(tmp_path / side / "packed", "gztar", tmp_path / side / "packed")
        (tmp_path / side / "packed/step.hlo").write_text("x")
        (tmp_path / side / "packed/step.hlo").rename(tmp_path / side / "packed/log")
    result = cli(tmp_path / "a", tmp_path / "b", "--json")
    changed = {m["model"] for m in result.json["modules"] if m["status"] == "changed"}
    assert changed == {"vision/one", "vision/two", "packed.tar.gz"}
    assert "no dump, so not read: packed." in result.err


def test_history_keeps_a_finding_while_its_module_is_absent(tmp_path, cli):
    helper = text("x = f32[4] parameter(0)\ny = f32[4] sine(x)")
    builds = [tmp_path / str(number) for number in range(4)]
    for build, file in zip(builds, (GOOD, BAD, None, BAD)):
        build.mkdir()
        (build / "helper.hlo").write_text(helper)
        if file:
            shutil.copy(file, build / "step.hlo")
    result = cli("history", *builds, "--json")
    warnings = [f for f in result.json["findings"] if f["severity"] == "warning"]
    assert [(f["appeared"], f["resolved"]) for f in warnings] == [(1, None)]
    assert "lacks jit_step" in result.err


def test_an_accepted_rise_in_memory_does_not_accept_a_far_larger_one(tmp_path, cli):
    for name, size in (("base", 10 << 20), ("more", 12 << 20), ("huge", 40 << 30)):
        (tmp_path / name).mkdir()
        stem = f"{tmp_path / name}/module_0000.m.cpu_after_optimizations"
        shutil.copy(GOOD, f"{stem}.txt")
        Path(f"{stem}-memory-usage-report.txt").write_text(f"Total bytes: {size} (some MiB)\n")
    gate = "--fail-on", "warning", "--accepted", tmp_path / "accepted.json"
    assert cli(tmp_path / "base", tmp_path / "more", *gate, "--accept").status == 0
    assert cli(tmp_path / "base", tmp_path / "huge", *gate).status == 1


def warnings_through(cli, tmp_path, *builds):
    """(module, appeared, resolved) for builds that are each a list of HLO texts."""
    folders = [tmp_path / str(number) for number in range(len(builds))]
    for folder, modules in zip(folders, builds):
        folder.mkdir()
        for number, module in enumerate(modules):
            (folder / f"{number}.hlo").write_text(module)
    findings = cli("history", *folders, "--json").json["findings"]
    return [(f["module"], f["appeared"], f["resolved"]) for f in findings if f["severity"] == "warning"]


def test_history_follows_a_finding_when_its_module_is_renamed(tmp_path, cli):
    good, bad = GOOD.read_text(), BAD.read_text()
    renamed = [[module.replace("jit_step", "jit_train")] for module in (bad, bad, good)]
    assert warnings_through(cli, tmp_path, [good], [bad], *renamed) == [("jit_step", 1, 4)]


def test_history_keeps_modules_of_one_name_apart(tmp_path, cli):
    def build(first, second):
        other = second.read_text().replace("f32[", "s32[")
        return [first.read_text(), other]

    builds = build(GOOD, GOOD), build(BAD, GOOD), build(BAD, BAD), build(GOOD, BAD)
    assert warnings_through(cli, tmp_path, *builds) == [("jit_step", 1, 3), ("jit_step", 2, None)]


def test_history_sees_a_cure_that_came_while_the_module_was_absent(tmp_path, cli):
    helper = text("x = f32[4] parameter(0)\ny = f32[4] sine(x)")
    good, bad = [helper, GOOD.read_text()], [helper, BAD.read_text()]
    assert warnings_through(cli, tmp_path, good, bad, [helper], [helper], good)[0] == ("jit_step", 1, 4)


def test_passes_pairs_a_renamed_module_as_a_diff_does(tmp_path, cli):
    helper = text("x = f32[4] parameter(0)\ny = f32[4] negate(x)")
    for side, file, name in (("a", GOOD, "jit_step"), ("b", BAD, "jit_train")):
        module = file.read_text().replace("jit_step", name)
        pipeline(tmp_path / side, ("cse", helper), module="0000.m", start=helper, final=helper)
        pipeline(tmp_path / side, ("cse", module), module=f"0001.{name}", start=module, final=module)
    sides = tmp_path / "a", tmp_path / "b"
    assert [m.status for m in hlodiff.diff(*sides).modules] == ["changed", "same"]
    assert [m["name"] for m in cli("passes", *sides, "--json").json["modules"]] == ["jit_train", "m"]


def test_history_sees_a_regression_in_a_module_that_the_first_build_repeats(tmp_path, cli, shared):
    """The good module has a small copy on the line where the bad one gets a large copy."""
    good, bad = ((shared / f"causes/02-copy-in-loop/{side}.hlo").read_text() for side in ("before", "after"))
    found = warnings_through(cli, tmp_path, [good, good], [bad, bad])
    assert [appeared for _, appeared, _ in found] == [1, 0]
