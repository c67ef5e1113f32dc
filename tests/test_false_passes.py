"""Regressions that something else in the job could hide from the gate."""

import json

import pytest

import hlodiff
from tests.hlo import new_warnings
from tests.test_ledger import STEP, chain, job, jobs

WARNING = ("--fail-on", "warning")
COPYING = chain("step", "abs", "sine", "negate", "cosine", "copy")
EVAL = chain("eval", "tanh", "floor", "ceil")


def sides(tmp_path, before, after):
    return job(tmp_path / "before", *before), job(tmp_path / "after", *after)


def test_a_module_missing_from_the_dump_pays_for_no_loss_in_another(cli, tmp_path):
    pair = sides(tmp_path, [STEP, EVAL], [COPYING])
    assert [cli(*pair, *gate).status for gate in (WARNING, ("--max-slowdown", 5))] == [1, 1]
    assert cli(*pair, "--max-slowdown", 30).status == 0
    assert hlodiff.diff(*pair).verdicts[0].time == "down"


def test_a_function_that_took_over_the_stages_stays_within_the_limit(cli, tmp_path):
    whole = chain("step", "abs", "sine", "negate", "cosine", "tanh", "floor", "ceil")
    assert cli(*sides(tmp_path, [STEP, EVAL], [whole]), "--max-slowdown", 1, *WARNING).status == 0


@pytest.mark.parametrize("name", ["initial_value_step", "_train_step"])
def test_a_step_is_part_of_the_job_whatever_it_is_called(cli, tmp_path, name):
    before, after = (content.replace("jit_step", f"jit_{name}") for content in (STEP, COPYING))
    assert cli(*sides(tmp_path, [before, EVAL], [after, EVAL]), "--max-slowdown", 5).status == 1


def test_a_rise_spread_over_many_lines_has_a_warning(tmp_path):
    before, after = (chain("step", *["abs", "sine"] * count) for count in (200, 300))
    assert len(new_warnings(jobs(tmp_path, [before], [after]))) == 1


def test_an_accepted_finding_hides_no_smaller_one(cli, tmp_path):
    def step(*more):
        content = chain("step", "abs", "sine", "negate", "cosine", *more)
        return job(tmp_path / "-".join(("step", *more)), content)

    file = tmp_path / "accepted.json"
    before, dear, both = step("tanh"), step("fft", "tanh"), step("fft", "tanh", "copy")
    for folder in (dear, both):
        (path,) = folder.iterdir()
        path.write_text(path.read_text().replace(" fft(v4)", " sort(v4), dimensions={0}"))
    assert [f.rule for f in new_warnings(hlodiff.diff(before, both))] == ["costlier-lowering"]
    cli(before, dear, "--accepted", file, "--accept")
    assert new_warnings(hlodiff.diff(before, both, accepted=file))[0].rule == "copy-inserted"
    file.unlink()
    assert cli(before, both, "--accepted", file, "--accept", *WARNING).status == 0
    assert cli(before, both, "--accepted", file, *WARNING).status == 0


@pytest.mark.parametrize(("shape", "status"), [("f32[4194304]", 0), ("f32[8,8]", 1)])
def test_an_entry_of_version_1_takes_no_other_kernel_that_got_its_name(cli, tmp_path, shape, status):
    entry = {"key": "copy-inserted:0", "module": "jit_step", "message": f"v5 copies v4, {shape}."}
    file = tmp_path / "accepted.json"
    file.write_text(json.dumps({"version": 1, "accepted": [entry]}))
    assert cli(*sides(tmp_path, [STEP], [COPYING]), "--accepted", file, *WARNING).status == status


def test_the_rule_for_the_peak_sees_memory_whose_cause_is_ignored(tmp_path):
    large = chain("step", "abs", "sine", "negate", "cosine", size=1 << 24)
    result = jobs(tmp_path, [STEP], [large], ignore=["shape-changed"])
    assert {f.rule for f in new_warnings(result)} == {"peak-memory-grew"}


def test_a_further_compile_counts_toward_the_peak_and_must_not_vanish(cli, tmp_path):
    large = chain("step", "abs", "sine", "negate", "cosine", size=1 << 28)
    few, many = sides(tmp_path, [STEP], [STEP, large])
    assert [cli(few, many, *gate).status for gate in (WARNING, ("--max-memory-growth", 5))] == [1, 1]
    assert cli(many, few, *WARNING).status == 2


def test_no_limit_holds_a_rise_from_nothing(cli, tmp_path):
    assert cli(*sides(tmp_path, [chain("step")], [STEP]), "--max-slowdown", 5).status == 1


def test_smaller_inputs_explain_no_rise(tmp_path):
    smaller = chain("step", "abs", "sine", "negate", "cosine", "copy", size=4_100_000)
    assert [f.rule for f in new_warnings(jobs(tmp_path, [STEP], [smaller]))] == ["copy-inserted"]
