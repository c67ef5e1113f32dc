"""`hlodiff passes`: after which compiler pass two builds diverge."""

import shutil

import hlodiff
from tests.hlo import fused, text
from tests.hunting import AFTER, BAD, BEFORE, GOOD, HARMLESS, pipeline
from tests.paths import FIXTURES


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


def test_passes_pairs_a_renamed_module_as_a_diff_does(tmp_path, cli):
    helper = text("x = f32[4] parameter(0)\ny = f32[4] negate(x)")
    for side, file, name in (("a", GOOD, "jit_step"), ("b", BAD, "jit_train")):
        module = file.read_text().replace("jit_step", name)
        pipeline(tmp_path / side, ("cse", helper), module="0000.m", start=helper, final=helper)
        pipeline(tmp_path / side, ("cse", module), module=f"0001.{name}", start=module, final=module)
    sides = tmp_path / "a", tmp_path / "b"
    assert [m.status for m in hlodiff.diff(*sides).modules] == ["changed", "same"]
    assert [m["name"] for m in cli("passes", *sides, "--json").json["modules"]] == ["jit_train", "m"]
