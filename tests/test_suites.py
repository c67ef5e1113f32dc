"""Suites: a folder with one dump for each model."""

import shutil

from tests.hunting import BAD, GOOD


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
