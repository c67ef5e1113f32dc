"""The whole first screen of each real pair. `UPDATE_EXPECTED=1 pytest` rewrites them; read the difference."""

import os

import pytest

from tests.pairs import PAIRS, compared
from tests.paths import ROOT


@pytest.mark.parametrize("name", PAIRS)
def test_the_first_screen(name):
    file, screen = ROOT / "tests/expected/screens" / f"{name}.txt", f"{compared(name)}\n"
    screen = screen.replace(f"{ROOT}{os.sep}", "")  # a suggested command holds the inputs' paths
    if os.environ.get("UPDATE_EXPECTED"):
        file.write_text(screen)
    assert screen == file.read_text()
