"""The examples in the manual run, and its links lead somewhere."""

import re
import shlex
import shutil
import sys

import pytest

import hlodiff
from hlodiff._explain.catalogue import NAMES
from tests.paths import EXAMPLE, FIXTURES, ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(language):
    pattern = re.compile(rf"^```{language}\n(.*?)^```", re.M | re.S)
    return [
        pytest.param(block, id=f"{page.stem}-{n}")
        for page in PAGES
        for n, block in enumerate(pattern.findall(page.read_text()))
    ]


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    """A folder in which the paths of the examples work, and their output files do no harm."""
    for name in ("examples", "tests"):
        (tmp_path / name).symlink_to(ROOT / name)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("block", blocks("console"))
def test_commands_run_and_print_what_is_shown(block, cli, checkout):
    examples = block.replace("\\\n", " ").split("$ hlodiff ")[1:]
    assert examples
    for command, _, shown in (example.partition("\n") for example in examples):
        result = cli(*shlex.split(command, comments=True))
        assert result.status in (0, 1), result.err
        for line in shown.splitlines():
            assert " ".join(line.strip().removesuffix("...").split()) in " ".join(result.out.split())


@pytest.mark.parametrize("block", blocks("python"))
def test_python_examples_run(block, checkout):
    if "pandas" in block:
        pytest.importorskip("pandas")
    exec(block, {})


def test_the_readme_shows_what_its_command_prints(cli, checkout):
    readme = PAGES[0].read_text()
    result = cli(*shlex.split(re.search(r"\.venv/bin/hlodiff (.*)", readme)[1]))
    assert result.status == 0
    assert result.out.startswith(re.search(r"```text\n(.*?)```", readme, re.S)[1])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w\- ]", "", h.lower()).replace(" ", "-") for h in headings]


@pytest.mark.parametrize("rule", NAMES)
def test_each_rule_has_an_example_and_a_cure_and_is_quoted_rightly(rule):
    section = "\n".join(page.read_text() for page in PAGES).split(f"### `{rule}`")[1].split("\n#")[0]
    assert "**Example.**" in section
    assert "**Cure.**" in section
    folder = FIXTURES / "rules" / rule
    sides = [next(folder.glob(f"{name}*")) for name in ("base", "fires")] if folder.is_dir() else None
    for quote in re.findall(r'^  "(.*)"\.$', section, re.M):
        result = hlodiff.diff(*(sides or (EXAMPLE / "before", EXAMPLE / "after")), select=[rule])
        assert quote in result.findings[0].message


def test_the_readme_opens_with_what_its_commands_find(cli, tmp_path, monkeypatch):
    pytest.importorskip("jax")
    shutil.copy(ROOT / "examples/train.py", tmp_path)
    monkeypatch.chdir(tmp_path)
    *records, diff = re.search(r"```sh\n(.*?)```", PAGES[0].read_text(), re.S)[1].splitlines()
    for command in records:
        assert (
            cli(*(sys.executable if word == "python" else word for word in command.split()[1:])).status == 0
        )
    screen = cli(*diff.split()[1:]).out
    assert "1. warning  costlier-lowering" in screen
    assert re.search(r'train.py:20\s+metrics\["typical_grad"\] = jnp.median', screen)
    assert "does an extra sort of f32[262144]" in screen
