"""`hlodiff extract`: one kernel as a module of its own."""

import shutil

import hlodiff
from tests.hlo import text
from tests.hunting import AFTER, GOOD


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
