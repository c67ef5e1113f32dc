"""The ledger in the text reports, on a real pair that comes with its source."""

import os
import re
from dataclasses import replace

import pytest

import hlodiff
from hlodiff._compare import sums, waterfall
from hlodiff._report.verdict import figures, headline
from tests.paths import FIXTURES, ROOT
from tests.test_report import founding, timed, with_module

PAIR = FIXTURES / "report"
BOTH = (PAIR / "before", PAIR / "after")
SCREENS = {
    "mix.txt": BOTH,
    "mix_by_line.txt": (*BOTH, "--by", "line"),
    "mix_by_scope.txt": (*BOTH, "--by", "scope"),
    "mix.md": (*BOTH, "--markdown"),
    "mix_check.txt": ("check", BOTH[1]),
}


def mix(*sides):
    return hlodiff.diff(*(sides or BOTH), source=PAIR)


@pytest.mark.parametrize("name", SCREENS)
def test_screen_reads_as_expected(name, cli):
    """After a deliberate change, run with UPDATE_EXPECTED=1 and review the files."""
    path, text = ROOT / "tests" / "expected" / name, cli(*SCREENS[name], "--source", PAIR).out
    if os.environ.get("UPDATE_EXPECTED"):
        path.write_text(text, encoding="utf-8")
    assert text == path.read_text(encoding="utf-8")


def test_no_source_quotes_nothing(cli, monkeypatch):
    monkeypatch.chdir(PAIR)
    for form in ((), ("--by", "line"), ("--markdown",), ("--html=-",)):
        assert "(keys @" in cli(*BOTH, *form).out
        text = cli(*BOTH, *form, "--no-source").out
        assert "model.py:9" in text and "keys @" not in text


def test_the_verdict_turns_round_with_the_sides():
    assert re.fullmatch(r"different HLO, est\. \d+x slower and [\d.]+x larger, with .*", headline(mix()))
    back = headline(mix(*reversed(BOTH)))
    assert re.match(r"different HLO, est\. \d+x faster and [\d.]+x smaller, with no new warning", back)


def test_totals_that_prove_nothing_are_not_called_the_same():
    diff = mix()
    level = replace(diff.verdicts[0], time="level", busy_time="level", memory="level")
    quiet = replace(diff, findings=(), verdicts=(level,))
    assert headline(quiet) == "different HLO, about the same time and memory, with no new warning"
    assert "same" not in headline(replace(quiet, proof_gaps=("the step is gone",)))


def test_an_unconfirmed_measurement_says_so_in_the_verdict():
    sure = timed(founding())
    unsure = with_module(sure, measured=replace(sure.modules[0].measured, real=False, unconfirmed=True))
    assert "measured 88% slower," in headline(sure)
    assert "measured 88% slower (unconfirmed)" in headline(unsure)


def test_a_peak_beyond_the_chip_is_said():
    diff = mix()
    module = replace(diff.modules[0], after=replace(diff.modules[0].after, capacity_bytes=1 << 20))
    assert "more than the 1.00 MiB of" in str(figures(replace(diff, modules=(module,)))[1])


def test_the_steps_and_the_buffers_add_up():
    diff = mix()
    (module,) = diff.modules
    time = waterfall.time_waterfall(diff, diff.verdicts[0])
    assert time.steps and time.other == pytest.approx(module.other_estimated_ns, abs=1)
    peaks = module.before.totals.peak_memory_bytes, module.after.totals.peak_memory_bytes
    assert sums.total_bytes(sums.peak_buffers(module)) == peaks
