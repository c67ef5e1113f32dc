"""Results in a notebook, and the notebooks that ship."""

import re

import pytest

import hlodiff
from tests.paths import EXAMPLE, ROOT
from tests.test_report import founding, hostile
from tests.test_report_ledger import mix


def test_results_show_themselves_without_leaking():
    diff, build = founding(), hlodiff.load(EXAMPLE / "after")
    module = diff.modules[0]
    group = next(group for group in module.groups if "fusion.13" in group.after)
    shown = [
        (diff, "1 new warning"),
        (module, "scatter-operand-fused"),
        (diff.findings[0], "bitcast.864"),
        (group, "<svg"),
        (build, "jit_lbm_step"),
        (next(iter(build.values())), "8 kernels"),
    ]
    for result, expected in shown:
        html = result._repr_html_()
        assert expected in html
        assert not re.search(r"<(style|script|link|html)| id=", html)
        assert len(repr(result).replace(str(EXAMPLE), "")) < 100


def test_a_diff_shows_its_flame_graph_and_memory():
    html = mix()._repr_html_()
    assert "Width is estimated time" in html and 'title="mix: ' in html
    assert html.count("live memory over the schedule") == 2 and "f32[2048,2048]" in html
    assert "href" not in html and "<img" not in html


def test_hostile_text_stays_text():
    diff = hostile()
    for result in (diff, diff.findings[0], diff.modules[0].groups[0]):
        html = result._repr_html_()
        assert "&lt;/script&gt;" in html
        assert not re.search("<img|</script|\x1b", html)


@pytest.mark.parametrize("path", sorted((ROOT / "notebooks").glob("*.ipynb")), ids=lambda path: path.name)
def test_notebook_runs(path):
    for needed in ("ipykernel", "jax", "pandas"):
        pytest.importorskip(needed)
    client = pytest.importorskip("nbclient").NotebookClient
    notebook = pytest.importorskip("nbformat").read(path, as_version=4)
    client(notebook, timeout=300, resources={"metadata": {"path": str(path.parent)}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert any("<svg" in output.get("data", {}).get("text/html", "") for output in outputs)
