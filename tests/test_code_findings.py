"""Causes below HLO, on real dumps of tests/fixtures/code/programs.py."""

import re
import subprocess
import sys
import tarfile

import pytest

import hlodiff
from tests.paths import FIXTURES, SHARED


def archive(name):
    return FIXTURES / "code" / f"{name}.tar.xz"


def unpacked(name, folder, edit=lambda name, text: text):
    """`edit` gives each file's text, or None to leave the file out."""
    folder.mkdir()
    with tarfile.open(archive(name)) as files:
        for member in files:
            if (text := edit(member.name, files.extractfile(member).read().decode())) is not None:
                (folder / member.name).write_text(text)
    return folder


def warnings(diff):
    return [finding for finding in diff.findings if finding.is_new_warning]


def run(*arguments):
    command = [sys.executable, "-m", "hlodiff", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False)


SLOWER = {
    ("history_cpu-0.7.0", "history_cpu-0.7.1"): (
        "update-rewrites-buffer",
        "The emitted code of select_dynamic-update-slice_fusion loops over the whole buffer, all 50,000 "
        "elements, to update 1, 200 times a run.",
        "One run of it executes about 280,000 instructions in place of 18.",
        "Its code comes from the MLIR loop fusion emitter, in place of the legacy emitter.",
    ),
    ("rotations_cpu-0.6.2", "rotations_cpu-0.8.2"): (
        "code-recomputes",
        "The emitted code of add_concatenate_fusion computes the same values over and over: its 17 functions "
        "call each other about 70,000 times, for a result of 4 elements.",
        "One run of it executes about 8 million instructions in place of 1,500.",
        "Its code comes from the MLIR concatenate fusion emitter, in place of the legacy emitter.",
    ),
    ("polynomial_cpu-0.8.2", "polynomial_cpu-0.8.2_narrow"): (
        "not-vectorized",
        "The emitted loop of broadcast_add_fusion is not vectorized: it executes about 53 scalar "
        "instructions for each of 65,536 elements.",
        "The code that it replaces handles 8 elements at a time.",
    ),
    ("collatz_cpu-0.4.30", "collatz_cpu-0.4.38"): (
        "kernels-dispatched",
        "The thunk runtime dispatches 3 kernels one by one on each trip of the loop while.70, where the "
        "whole module was one native function.",
    ),
    ("collatz_cpu-0.8.2", "collatz_cpu-0.8.2_dispatched"): (
        "kernels-dispatched",
        "The runtime dispatches 3 kernels one by one on each trip of the loop while.5, where the loop was "
        "one native function.",
    ),
}


@pytest.mark.parametrize("pair", SLOWER, ids="-".join)
def test_one_warning_names_the_cause_and_the_way_back_resolves_it(pair):
    before, after = map(archive, pair)
    (finding,) = warnings(hlodiff.diff(before, after))
    assert (finding.rule, finding.message, *finding.effects) == SLOWER[pair]
    assert finding.locations[0].startswith("programs.py:")
    back = hlodiff.diff(after, before)
    assert not warnings(back)
    assert (finding.rule, "resolved") in [(f.rule, f.state) for f in back.findings]


@pytest.mark.parametrize(
    "pair",
    [
        ("polynomial_cpu-0.4.30", "polynomial_cpu-0.4.38"),
        ("polynomial_cpu-0.4.38", "polynomial_cpu-0.8.2"),
        ("polynomial_cpu-0.8.2_narrow", "polynomial_cpu-0.8.2_O0"),
        ("history_cpu-0.7.1", "history_cpu-0.7.1"),
        ("ranks_gpu-0.10.2", "ranks_gpu-0.12.1"),
    ],
    ids="-".join,
)
def test_other_code_of_like_cost_is_no_warning(pair):
    diff = hlodiff.diff(*map(archive, pair))
    assert not warnings(diff)
    assert diff.below_hlo.startswith("The cost of the emitted code was compared too.")


def test_a_kernel_that_is_lost_in_a_native_function_is_held_only_against_excessive_code():
    sound, excessive = (
        hlodiff.diff(archive("history_cpu-0.4.30"), archive(f"history_cpu-{release}"))
        for release in ("0.7.0", "0.7.1")
    )
    assert "could not be counted" in sound.below_hlo
    assert warnings(excessive)[0].rule == "update-rewrites-buffer"


def test_a_change_of_runtime_is_told_even_where_it_costs_little():
    diff = hlodiff.diff(archive("polynomial_cpu-0.4.30"), archive("polynomial_cpu-0.4.38"))
    assert diff.below_hlo.endswith(
        "The runtime went from one native function to one dispatch for each kernel."
    )


def test_no_dispatch_is_claimed_of_a_dump_whose_runtime_is_unknown(tmp_path):
    old = unpacked("collatz_cpu-0.4.30", tmp_path / "old", lambda n, text: None if ".ll" in n else text)
    assert "kernels-dispatched" not in [
        f.rule for f in hlodiff.diff(old, archive("collatz_cpu-0.8.2")).findings
    ]


def test_the_exit_status_is_a_matter_of_the_hlo_unless_warnings_are_asked_for():
    pair = archive("history_cpu-0.7.0"), archive("history_cpu-0.7.1")
    assert (run(*pair).returncode, run(*pair, "--fail-on", "warning").returncode) == (0, 1)


def test_check_finds_wasteful_code_in_one_build_and_passes_sound_code():
    assert "update-rewrites-buffer" in run("check", archive("history_cpu-0.7.1")).stdout
    assert "not-vectorized" in run("check", archive("whole_cpu-0.4.38_narrow")).stdout
    assert "not-vectorized" not in run("check", archive("stages_cpu-0.4.38")).stdout


def test_code_on_one_side_only_changes_no_estimate_and_the_flag_is_given(tmp_path):
    bare = unpacked("history_cpu-0.7.1", tmp_path / "bare", lambda n, text: None if ".ll" in n else text)
    diff = hlodiff.diff(bare, archive("history_cpu-0.7.1"))
    (module,) = diff.modules
    assert module.before.totals.estimated_ns == module.after.totals.estimated_ns
    assert not warnings(diff)
    assert diff.below_hlo.startswith("Emitted code was not compared: before has none.")
    assert "--xla_dump_emitter_re" in diff.below_hlo


@pytest.mark.parametrize("damage", [lambda _: None, lambda text: text[: len(text) // 3]], ids=["gone", "cut"])
def test_a_kernel_without_its_file_is_left_out_on_both_sides(tmp_path, damage):
    before = unpacked(
        "history_cpu-0.7.1", tmp_path / "b", lambda n, t: damage(t) if "update-slice" in n else t
    )
    diff = hlodiff.diff(before, archive("history_cpu-0.7.1"))
    assert not warnings(diff)
    assert "except for 1 kernel whose code is missing" in diff.below_hlo


def test_the_code_of_a_new_module_counts_only_if_the_other_build_has_code(tmp_path):
    def with_second_module(folder, keeps):
        build = unpacked("collatz_cpu-0.8.2", tmp_path / folder, keeps)
        for file in unpacked("history_cpu-0.7.1", tmp_path / f"{folder}2").iterdir():
            file.rename(build / re.sub(r"module_\d+", "module_0900", file.name))
        return build

    after = with_second_module("after", lambda _, text: text)
    bare = unpacked("collatz_cpu-0.8.2", tmp_path / "bare", lambda n, text: None if ".ll" in n else text)
    rules = [{f.rule for f in hlodiff.diff(b, after).findings} for b in (archive("collatz_cpu-0.8.2"), bare)]
    assert ["update-rewrites-buffer" in found for found in rules] == [True, False]


def test_more_instructions_for_the_same_hlo(tmp_path):
    def with_sines(_, text):
        return re.sub(r"fmul (<8 x float>) (%[\w.]+), .*", r"call \1 @llvm.sin.v8f32(\1 \2)", text)

    after = unpacked("polynomial_cpu-0.8.2", tmp_path / "after", with_sines)
    (finding,) = warnings(hlodiff.diff(archive("polynomial_cpu-0.8.2"), after))
    assert (finding.rule, finding.message) == (
        "slower-code",
        "The emitted code of broadcast_add_fusion executes about 63 million instructions in place of "
        "440,000, for the same HLO: it calls the C math library 1.6 million times, one element at a time.",
    )


def test_a_sort_in_more_launches():
    (finding,) = warnings(hlodiff.diff(archive("ranks_gpu-0.10.2"), archive("ranks_gpu-0.6.2")))
    assert (finding.rule, finding.message) == ("more-launches", "sort.1.0 takes 6 launches in place of 4.")


@pytest.mark.parametrize(("size", "rules"), [(28, []), (65536, ["local-memory"])])
def test_local_memory_beyond_the_tables_of_sine(tmp_path, size, rules):
    def with_local_array(name, text):
        declared = f"\n{{\n\t.local .align 4 .b8 \t__local_depot0[{size}];\n"
        return text.replace("\n{\n", declared) if name.endswith(".ptx") and "tanh" in text else text

    after = unpacked("ranks_gpu-0.10.2", tmp_path / "after", with_local_array)
    assert [f.rule for f in warnings(hlodiff.diff(archive("ranks_gpu-0.10.2"), after))] == rules


def test_the_same_work_in_one_thread(tmp_path):
    def serial(name, text):
        if "thunk_sequence" in name:
            return re.sub(r"(tanh\w* grid: )\[32, 1, 1\] threads: \[128", r"\1[1, 1, 1] threads: [1", text)
        if name.endswith(".ll") and "tanh" in text:
            start = "entry:\n  br label %loop\nloop:\n  %i = phi i64 [ 0, %entry ], [ %next, %loop ]\n"
            end = "  %next = add i64 %i, 1\n  %last = icmp eq i64 %next, 4096\n"
            end += "  br i1 %last, label %done, label %loop\ndone:\n  ret void"
            return re.sub(r"(?m)^(define .*\n)", rf"\1{start}", text).replace("  ret void", end)
        return text

    after = unpacked("ranks_gpu-0.10.2", tmp_path / "after", serial)
    (finding,) = warnings(hlodiff.diff(archive("ranks_gpu-0.10.2"), after))
    assert finding.message.endswith("it runs as 1 block of 1 thread, in place of 32 blocks of 128 threads.")


@pytest.mark.skipif(not SHARED.is_dir(), reason="needs the corpus of real dumps")
@pytest.mark.parametrize(
    ("case", "rule"),
    [
        ("quadratic-while", "update-rewrites-buffer"),
        ("mjx-chain", "code-recomputes"),
        ("roll-stencil", "not-vectorized"),
        ("thunk-scalar-while", "kernels-dispatched"),
    ],
)
def test_reported_regressions_lead_with_their_cause(case, rule):
    folder = SHARED / "regressions" / case
    assert warnings(hlodiff.diff(folder / "before", folder / "after"))[0].rule == rule
