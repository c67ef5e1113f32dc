"""Failing a CI job, and accepting findings so that it passes."""

import json
import shutil
from pathlib import Path

import pytest

import hlodiff
from benchmarks.accuracy import only
from tests.hunting import AFTER, BAD, BEFORE, GOOD, HARMLESS
from tests.rewrite import scrambled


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


def test_an_accepted_rise_in_memory_does_not_accept_a_far_larger_one(tmp_path, cli):
    for name, size in (("base", 10 << 20), ("more", 12 << 20), ("huge", 40 << 30)):
        (tmp_path / name).mkdir()
        stem = f"{tmp_path / name}/module_0000.m.cpu_after_optimizations"
        shutil.copy(GOOD, f"{stem}.txt")
        Path(f"{stem}-memory-usage-report.txt").write_text(f"Total bytes: {size} (some MiB)\n")
    gate = "--fail-on", "warning", "--accepted", tmp_path / "accepted.json"
    assert cli(tmp_path / "base", tmp_path / "more", *gate, "--accept").status == 0
    assert cli(tmp_path / "base", tmp_path / "huge", *gate).status == 1
