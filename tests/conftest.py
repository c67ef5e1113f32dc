import json
from pathlib import Path
from typing import NamedTuple

import pytest

from hlodiff._cli.main import run


class Run(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture(autouse=True)
def _steady_environment(monkeypatch):
    monkeypatch.setenv("HLODIFF_DEBUG", "1")  # an internal fault must fail a test, not pass as exit 2
    monkeypatch.delenv("COLUMNS", raising=False)


@pytest.fixture
def cli(capsys):
    """Runs the command in this process."""

    def call(*arguments):
        status = run([str(argument) for argument in arguments])
        return Run(status, *capsys.readouterr())

    return call


@pytest.fixture(scope="session")
def shared() -> Path:
    """The large corpus of real dumps, which is not part of the repository."""
    from tests.paths import SHARED

    if not SHARED.is_dir():
        pytest.skip("the corpus in ../shared/data is absent")
    return SHARED
