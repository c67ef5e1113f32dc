"""Drawings, their layout, and the side-by-side HLO."""

import os
import re
import sys
from xml.etree import ElementTree

import pytest

import hlodiff
from hlodiff._compare.excerpts import excerpt_of
from hlodiff._ir.kernels import Program
from hlodiff._report.drawing import layout, layout_child
from hlodiff._report.drawing.subjects import diff_drawings, kernel_drawing
from hlodiff._report.page.side_by_side import side_by_side
from tests.test_report import FUSION, founding, hostile, small


def boxes(svg):
    """The classes and the text of each box, in the order before, after."""
    groups = ElementTree.fromstring(svg).iterfind(".//{*}g[@class]")
    found = [(g.get("class").split(), " | ".join(t.text for t in g.findall("{*}text"))) for g in groups]
    return [(classes, text) for classes, text in found if text]


def chain(opcodes, fused=True):
    body = "v0 = f32[8]{0} parameter(0)\n" + "".join(
        f"v{n + 1} = f32[8]{{0}} {op}(v{n})\n" for n, op in enumerate(opcodes)
    )
    entry = "x = f32[8]{0} parameter(0)\nROOT f = f32[8]{0} fusion(x), kind=kLoop, calls=body\n"
    return hlodiff.parse(
        f"HloModule m\nbody {{\n{body}}}\nENTRY e {{\n{entry}}}"
        if fused
        else f"HloModule m\nENTRY e {{\n{body}}}"
    )


def marked(before, after):
    alignment = hlodiff.diff(hlodiff.parse(before), hlodiff.parse(after)).modules[0].groups[0].alignment()
    rows = [row for _, run in side_by_side(excerpt_of(alignment, alignment.groups)).runs for row in run]
    return [
        [t for row in rows if (c := getattr(row, side)) for t, differs in c.spans if differs]
        for side in ("before", "after")
    ]


def test_the_bitcast_leaves_the_producer_and_lands_in_the_scatter():
    files, notes = diff_drawings(founding(), "svg")
    drawn = boxes(files["001-jit_lbm_step-scatter-operand-fused-fusion.13.svg"])
    left = next(classes for classes, text in drawn if re.match(r"ROOT bitcast.*moved to fusion\.13", text))
    landed = next(
        classes for classes, text in drawn if re.match(r"bitcast\.864.*moved from fusion\.16", text)
    )
    assert {"moved", "root"} <= set(left) and "moved" in landed
    assert left[-1] == landed[-1]  # the class that lights up both
    assert [text.strip() for classes, text in drawn if "destination" in classes] == ["0 dest"] * 2
    assert sum("destination of scatter.3" in text for _, text in drawn) == 2
    assert [text.split()[1].partition(".")[0] for classes, text in drawn if "root" in classes][-2:] == [
        "subtract",
        "scatter",
    ]
    assert notes == []


def test_a_large_fusion_folds_all_but_its_change():
    before = ["sine", "cosine"] * 200
    after = [*before[:150], "tanh", *before[151:]]
    files, _ = diff_drawings(hlodiff.diff(chain(before), chain(after)), "svg")
    drawn = boxes(next(iter(files.values())))
    assert len(drawn) < 40
    assert any("tanh" in text and "folded" not in classes for classes, text in drawn)
    shown = [
        int(text.split()[0]) if "folded" in classes else 1 for classes, text in drawn if "node" in classes
    ]
    assert sum(shown) == 2 * 401


def test_dot_files_put_before_left_of_after():
    for svg in layout.lay_out(list(diff_drawings(founding(), "dot")[0].values())):
        places = {
            text.text: float(text.get("x")) for text in ElementTree.fromstring(svg).iterfind(".//{*}text")
        }
        assert places["before"] < places["after"]


def test_hostile_text_stays_text_in_drawings_and_file_names(capfd):
    for kind in ("dot", "svg"):
        files, notes = diff_drawings(hostile(), kind)
        assert files and not notes
        for name, text in files.items():
            assert re.fullmatch(r"\d{3}-[\w.-]+", name) and ".." not in name
            assert "\x1b" not in text
    for text in files.values():
        assert {e.tag.partition("}")[2] for e in ElementTree.fromstring(text).iter()} <= {
            "svg",
            "g",
            "rect",
            "text",
            "path",
            "polygon",
        }
        assert any("</script><img src=x onerror" in text for _, text in boxes(text))
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("target", ['a\\\\"b', "ends\\\\", "\\\\N &lt; \\\\l", "<b>x</b>", "{a|b}"])
def test_graphviz_shows_a_label_as_it_is(target):
    escaped = target.replace('"', '\\"')
    module = hlodiff.parse(FUSION.replace("OPCODE(e)", f'custom-call(e), custom_call_target="{escaped}"'))
    program = Program(module)
    wanted = program.kernels[0].root.form.string("custom_call_target")
    assert any(
        text.endswith(f" | {wanted}") for _, text in boxes(kernel_drawing(program, program.kernels[0], "svg"))
    )


def test_a_module_is_drawn_kernel_by_kernel():
    drawn = boxes(kernel_drawing(Program(chain(["sine"] * 30, fused=False)), None, "svg"))
    assert len(drawn) == 30


def stand_in(monkeypatch, tmp_path, code):
    """Replaces the child process, since Graphviz cannot be made to hang or crash at will."""
    (tmp_path / "child.py").write_text(f"import json, os, sys, time\nsources = json.load(sys.stdin)\n{code}")
    monkeypatch.setattr(layout_child, "__file__", str(tmp_path / "child.py"))


def test_layout_gives_up_and_says_so(monkeypatch, tmp_path):
    stand_in(monkeypatch, tmp_path, "time.sleep(600)")
    monkeypatch.setenv("HLODIFF_LAYOUT_SECONDS", "1")
    files, notes = diff_drawings(small(), "svg")
    assert files == {}
    assert "not written. Layout gave up after 1 s. To wait longer, raise HLODIFF_LAYOUT_SECONDS." in notes[0]


def test_a_crash_costs_one_drawing(monkeypatch, tmp_path):
    stand_in(
        monkeypatch,
        tmp_path,
        "for s in sources:\n  s == 'bad' and os._exit(139)\n  print(json.dumps(s), flush=True)",
    )
    first, failed, last = layout.lay_out(["one", "bad", "two"])
    assert (first, last) == ("one", "two")
    assert "could not lay it out" in failed.reason


@pytest.mark.skipif(os.name == "nt", reason="needs an executable script")
def test_without_pygraphviz_a_dot_program_is_used_or_asked_for(monkeypatch, tmp_path):
    stand_in(monkeypatch, tmp_path, f"sys.exit({layout_child.NO_GRAPHVIZ})")
    monkeypatch.setenv("PATH", str(tmp_path))
    page = small().to_html()
    assert "Not drawn. Graphviz is missing" in page and "<mark>negate</mark>" in page
    (tmp_path / "dot").write_text(f"#!{sys.executable}\nprint(input().upper(), end='')")
    (tmp_path / "dot").chmod(0o755)
    assert layout.lay_out(["one", "two"]) == ["ONE", "TWO"]


def test_only_differing_tokens_are_marked():
    before = FUSION.replace("OPCODE(e)", "tanh(e)")
    renamed = re.sub(r"\b([per])\b", r"\1_renamed.7", before).replace("model.py", "moved.py")
    assert marked(before, renamed) == [[], []]
    assert marked(before, renamed.replace("tanh", "negate")) == [["tanh"], ["negate"]]
    assert [set(side) for side in marked(before, renamed.replace("64", "128"))] == [{"64"}, {"128"}]


def test_swapped_operands_are_marked():
    before, after = (FUSION.replace("OPCODE(e)", root) for root in ("subtract(e, p)", "subtract(p, e)"))
    assert marked(before, after) == [["e", "p"], ["p", "e"]]
