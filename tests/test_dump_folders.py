"""Dump folders that lack something, were used twice, or were written by several processes."""

import json
import lzma
import os
import shutil

import pytest

import hlodiff
from hlodiff._compare.paired_builds import PairedBuilds
from tests.hlo import text
from tests.paths import FIXTURES

INPUTS = FIXTURES / "inputs"
GATE = "--fail-on", "warning"
GOOD, BAD = (path.read_text() for path in sorted((INPUTS / "reused/dump").glob("*after_optimizations.txt")))
FINAL, FIRST = "cpu_after_optimizations.txt", "before_optimizations.txt"


def small(name, operation="f32[4] sine(x)"):
    return text(f"x = f32[4] parameter(0)\ny = {operation}").replace("HloModule m", f"HloModule {name}")


def dump(folder, step=GOOD, files=()):
    """A helper module, the step unless it is None, and any other files."""
    contents = {f"module_0000.jit_sin.{FINAL}": small("jit_sin"), f"module_0004.jit_step.{FINAL}": step}
    for name, content in {**contents, **dict(files)}.items():
        if content is not None:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(content)
    return folder


def warned(result):
    return [
        (m["model"], m["after"]["name"])
        for m in result.json["modules"]
        if any(map(is_warning, m["findings"]))
    ]


def is_warning(finding):
    return (finding["state"], finding["severity"]) == ("new", "warning")


def paired(before, after):
    return PairedBuilds(hlodiff.load(before), hlodiff.load(after), {}, lambda _: None)


@pytest.mark.parametrize("stage", [(), ("--stage", "optimized")])
def test_a_compiler_that_died_proves_nothing(stage, tmp_path, cli):
    crashed = dump(
        tmp_path / "b", files={f"module_0006.jit_eval.{FIRST}": small("jit_eval", "f32[4] tanh(x)")}
    )
    result = cli(dump(tmp_path / "a"), crashed, *GATE, *stage)
    assert (result.status, "no final HLO for jit_eval" in result.err) == (2, True)
    assert cli(tmp_path / "a", crashed, *stage).status == 1
    assert cli(tmp_path / "a", crashed, *GATE, *stage, "--module", "jit_step").status == 0


def test_a_recorded_program_that_failed_proves_nothing(tmp_path, cli):
    for side, status in (("a", 0), ("b", 1)):
        dump(tmp_path / side, files={"hlodiff-record.json": json.dumps({"format": 1, "exit_status": status})})
    result = cli(tmp_path / "a", tmp_path / "b", *GATE)
    assert (result.status, "ended with status 1" in result.err) == (2, True)


@pytest.mark.parametrize(
    "ending", [".txt.zst", " copy.txt", " (1).txt", ".txt.bak", "-2.txt", ".txt.gz.part"]
)
def test_a_module_in_a_file_that_is_not_read_is_an_error_and_a_spare_copy_a_note(ending, tmp_path, cli):
    name = f"module_0005.jit_new.cpu_after_optimizations{ending}"
    result = cli(dump(tmp_path / "a"), dump(tmp_path / "b", files={name: small("jit_new")}))
    assert (result.status, name in result.err) == (2, True)
    name = f"module_0004.jit_step.cpu_after_optimizations{ending}"
    result = cli(tmp_path / "a", dump(tmp_path / "c", files={name: GOOD}))
    assert (result.status, f"not read: {name}" in result.err) == (0, True)


def test_hlo_of_an_unknown_stage_is_named(tmp_path, cli):
    names = ["module_0005.jit_new.final.txt", "module_0004.jit_step.before_optimizations.txt.zst"]
    err = cli(dump(tmp_path / "a"), dump(tmp_path / "b", files=dict.fromkeys(names, GOOD))).err
    assert all(name in err for name in names)


def test_the_pytorch_xla_dumps_of_several_devices_are_processes(tmp_path):
    for side, count in (("a", 2), ("b", 4)):
        (tmp_path / side).mkdir()
        for device in range(count):
            shutil.copy(
                next((FIXTURES / "torch_xla/steady").glob("dump.*")), tmp_path / side / f"dump.hlo.{device}"
            )
    result = hlodiff.diff(tmp_path / "a", tmp_path / "b")
    assert (result.identical, [f for f in result.findings if f.state == "new"]) == (True, [])
    assert any("4 processes" in note for note in result.notes)


def test_side_files_are_kept_with_their_module_and_never_tried_as_hlo(tmp_path):
    names = [
        "module_0004.jit_step.f.ir-with-opt.ll",
        "module_0004.1.ptx",
        "module_0004.jit_step.obj-file.f.o",
    ]
    foreign = "module_0004.jit_other.f.ir-with-opt.ll"
    archive = shutil.make_archive(
        tmp_path / "a", "zip", dump(tmp_path / "a", files=dict.fromkeys([*names, foreign], "x"))
    )
    for source in (tmp_path / "a", archive):
        build = hlodiff.load(source)
        assert {f.name for f in build.one("jit_step").side_files} == {*names, f"module_0004.jit_step.{FINAL}"}
        assert build.errors == build.notes == ()


def test_a_rerun_into_a_used_folder_is_compared_by_its_new_module(cli):
    result = cli(INPUTS / "reused/base", INPUTS / "reused/dump", *GATE, "--json")
    assert (result.status, [m["status"] for m in result.json["modules"]]) == (1, ["changed"])
    assert "module_0006.jit_step.cpu_after_optimizations.txt is compared, and not module_0004" in result.err


def test_after_several_reruns_the_last_module_is_compared(tmp_path, cli):
    later = {
        f"module_0006.jit_step.{FINAL}": GOOD.replace("cosine", "sine"),
        f"module_0008.jit_step.{FINAL}": BAD,
    }
    result = cli(dump(tmp_path / "a"), dump(tmp_path / "b", files=later), *GATE, "--json")
    changed = [m["after"]["hash"] for m in result.json["modules"] if m["status"] == "changed"]
    assert (result.status, changed) == (1, [hlodiff.parse(BAD).hash])


def test_a_rerun_with_other_inputs_is_known_by_a_number_used_twice(tmp_path):
    wider = {f"module_0006.jit_step.{FINAL}": GOOD.replace("512", "2048")}
    shifted = {f"module_0004.jit_iota.{FINAL}": small("jit_iota", "f32[4] iota(), iota_dimension=0")}
    for name, files, statuses in (("b", wider, ["added", "same"]), ("c", {**wider, **shifted}, ["changed"])):
        modules = hlodiff.diff(dump(tmp_path / "a"), dump(tmp_path / name, files=files)).modules
        assert sorted(m.status for m in modules if m.name == "jit_step") == statuses


def test_file_times_tell_the_new_module_when_it_has_the_lower_number(tmp_path, cli):
    stale = f"module_0006.jit_step.{FINAL}"
    dump(tmp_path / "b", files={stale: BAD})
    os.utime(tmp_path / "b" / stale, (1e9, 1e9))
    assert cli(dump(tmp_path / "a"), tmp_path / "b").status == 0


def test_a_static_argument_with_a_new_value_is_no_rerun(tmp_path):
    first, second = (small("jit_step", f"f32[] constant({n})") for n in (1, 2))
    after = dump(tmp_path / "b", first, {f"module_0006.jit_step.{FINAL}": second})
    modules = hlodiff.diff(dump(tmp_path / "a", first), after).modules
    assert sorted(m.status for m in modules) == ["added", "same", "same"]


def test_each_module_option_counts(tmp_path, cli):
    sides = [dump(tmp_path / s, files={f"module_0006.jit_eval.{FINAL}": small("jit_eval")}) for s in "ab"]
    both = "--module", "jit_step", "--module", "jit_eval"
    assert {m["after"]["name"] for m in cli(*sides, *both, "--json").json["modules"]} == {
        "jit_step",
        "jit_eval",
    }
    assert "no module is called typo" in cli(*sides, "--module", "typo", *both).err
    assert "no module is called typo" in cli("check", sides[0], "--module", "typo", *both).err
    assert "takes one module" in cli("show", sides[0], *both).err


def test_a_hash_of_one_side_brings_its_partner(tmp_path, cli):
    sides = dump(tmp_path / "a"), dump(tmp_path / "b", BAD)
    (module,) = cli(*sides, "--module", hlodiff.parse(BAD).hash[:8], "--json").json["modules"]
    assert (module["after"]["name"], module["status"]) == ("jit_step", "changed")


def suites(tmp_path, *models):
    for side in "ab":
        for model in models:
            dump(tmp_path / side / model)
    return tmp_path / "a", tmp_path / "b"


def test_a_model_that_is_gone_or_left_no_hlo_proves_nothing(tmp_path, cli):
    before, after = suites(tmp_path, "vision", "speech", "text")
    assert cli(before, after, *GATE).status == 0
    shutil.rmtree(after / "speech")
    result = cli(before, after, *GATE)
    assert (result.status, "has no speech" in result.err) == (2, True)
    assert cli(after, before, *GATE, "--select", "alias-lost").status == 0  # a new model is no gap
    (after / "speech").mkdir()
    (after / "speech/train.log").write_text("killed")
    result = cli(before, after, *GATE)
    assert (result.status, "speech left no HLO" in result.err) == (2, True)


def test_runs_with_other_names_are_no_processes(tmp_path, cli):
    for name in ("a/run_0101", "a/run_0102", "b/run_0201", "b/run_0202"):
        dump(tmp_path / name)
    assert cli(tmp_path / "a", tmp_path / "b", *GATE, "--select", "alias-lost").status == 2


@pytest.mark.parametrize("kept", [0, 20, 300])
def test_a_damaged_archive_in_a_suite_is_one_error(kept, tmp_path, cli):
    before, after = suites(tmp_path, "vision", "speech")
    dump(after / "vision", BAD)
    for side in (before, after):
        shutil.make_archive(side / "speech", "gztar", side / "speech")
        shutil.rmtree(side / "speech")
    archive = after / "speech.tar.gz"
    archive.write_bytes(archive.read_bytes()[:kept])
    result = cli(before, after, "--json")
    assert (result.status, result.err.count("error"), "speech.tar.gz" in result.err) == (2, 1, True)
    assert warned(result) == [("vision", "jit_step")]


def job(folder, names, steps):
    for name, step in zip(names, steps):
        dump(folder / name, step)
    return folder


def test_a_real_dump_with_a_sub_folder_for_each_module_and_process(cli):
    result = cli(INPUTS / "subfolders_before.tar.xz", INPUTS / "subfolders_after.tar.xz", "--json")
    assert [(m["after"]["name"], m["status"]) for m in result.json["modules"]] == [
        ("jit_f", "changed"),
        ("jit__lambda", "same"),
    ]
    assert "2 processes (host_10905, host_109051) with the same HLO" in result.err
    assert len(cli("ls", INPUTS / "subfolders_after.tar.xz", "--json").json["modules"]) == 2


@pytest.mark.parametrize(
    ("before", "after"),
    [(["rank0", "rank1"],) * 2, (["0", "1"],) * 2, (["pid_811", "pid_812"], ["pid_90", "pid_91"])],
)
def test_processes_that_agree_are_folded(before, after, tmp_path, cli):
    result = cli(job(tmp_path / "a", before, [GOOD] * 2), job(tmp_path / "b", after, [BAD] * 2), "--json")
    assert (len(result.json["modules"]), warned(result)) == (2, [(None, "jit_step")])


def test_the_one_process_that_got_worse_is_named(tmp_path, cli):
    names = [f"process_{n}" for n in range(4)]
    sides = job(tmp_path / "a", names, [GOOD] * 4), job(tmp_path / "b", names, [GOOD, GOOD, BAD, GOOD])
    result = cli(*sides, *GATE, "--json")
    assert (result.status, warned(result)) == (1, [("process_2", "jit_step")])
    assert "process_2 differs from process_0 in jit_step" in result.err
    assert cli(sides[1], sides[1]).status == 0


def test_a_process_that_left_nothing_proves_nothing(tmp_path, cli):
    before = job(tmp_path / "a", ["rank0", "rank1"], [GOOD] * 2)
    dump(tmp_path / "b/rank0")
    (tmp_path / "b/rank1").mkdir()
    result = cli(before, tmp_path / "b", *GATE)
    assert (result.status, "rank1: the folder is empty" in result.err) == (2, True)


def test_a_suite_of_jobs(tmp_path, cli):
    for side, step in (("a", GOOD), ("b", BAD)):
        job(tmp_path / side / "vision", ["rank0", "rank1"], [step] * 2)
        job(tmp_path / side / "speech", ["rank0", "rank1"], [GOOD] * 2)
    assert warned(cli(tmp_path / "a", tmp_path / "b", "--json")) == [("vision", "jit_step")]


def gpu_copies(folder, numbers, process_count=None):
    folder.mkdir()
    for number in numbers:
        for file in (INPUTS / "shared_gpu_folder").iterdir():
            name = file.stem.replace("0666", f"{number:04}")
            (folder / name).write_bytes(lzma.decompress(file.read_bytes()))
        if process_count:
            request = folder / f"module_{number:04}.jit_scan/compile_options.textproto"
            request.parent.mkdir()
            request.write_text(f"executable_build_options {{\n  process_count: {process_count}\n}}\n")
    return folder


@pytest.mark.parametrize(
    ("numbers", "process_count", "compiles"),
    [
        ([412, 666], None, 1),
        ([412, 666, 801], None, 1),
        ([412, 666, 668], None, 3),
        ([412, 414], 2, 1),
        ([412, 666], 1, 2),
    ],
)
def test_copies_by_other_processes_are_no_compiles(numbers, process_count, compiles, tmp_path, cli):
    folder = gpu_copies(tmp_path / "a", numbers, process_count)
    found = paired(folder, folder)
    assert [found.compiles[new] for _, new in found.pairs] == [compiles]
    assert ("No recompile" in cli("steps", folder).out) == (compiles == 1)


def test_a_number_used_twice_shows_that_repeats_are_from_another_run(tmp_path):
    rerun = {f"module_0004.jit_iota.{FINAL}": small("jit_iota"), f"module_0006.jit_step.{FINAL}": GOOD}
    assert set(paired(dump(tmp_path / "a"), dump(tmp_path / "b", files=rerun)).compiles.values()) == {1}


def test_another_ranks_slice_is_not_blamed_on_the_compiler(tmp_path):
    def part(start):
        return small("jit_part", f"f32[2] slice(x), slice={{[{start}:{start + 2}]}}")

    for side, start in (("a", 0), ("b", 2)):
        files = {f"module_0002.jit_part.{FIRST}": part(0), f"module_0002.jit_part.{FINAL}": part(start)}
        dump(tmp_path / side, files=files)
    result = hlodiff.diff(tmp_path / "a", tmp_path / "b")
    assert (result.modules[0].name, result.modules[0].origin) == ("jit_part", "unknown")
    assert any("overwrite one another's files" in note for note in result.notes)


def test_equal_files_are_parsed_once_whatever_their_numbers(tmp_path):
    sine, tanh = small("jit_f"), small("jit_f", "f32[4] tanh(x)")  # of one name and one size
    before = dump(
        tmp_path / "a", files={f"module_0010.jit_f.{FINAL}": sine, f"module_0011.jit_f.{FINAL}": tanh}
    )
    after = dump(
        tmp_path / "b", files={f"module_0010.jit_f.{FINAL}": tanh, f"module_0012.jit_f.{FINAL}": sine}
    )
    assert all(m.before.entry.program is m.after.entry.program for m in hlodiff.diff(before, after).modules)
