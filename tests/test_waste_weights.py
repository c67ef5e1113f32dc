"""What the policy says of waste in one build: the account, the share, and the metrics that failed."""

import pytest
from pytest import approx

from hlodiff._explain.policy import judged
from hlodiff._ledger.figures import Accounts, Figures
from hlodiff._ledger.job import Job, MeasuredStep
from tests.test_gate import finding

MIB = 1 << 20
BUILD = Accounts(after=Figures(ns=1000, busy_ns=500, memory_bytes=100 * MIB, compile_size=1000))


@pytest.mark.parametrize(
    ("impact", "account", "share", "failed"),
    [
        ({"ns": 100}, "time", 0.1, ("ns",)),
        ({"ns": 100, "busy_ns": 100}, "time", 0.2, ("ns", "busy_ns")),
        ({"ns": 10}, "time", 0.01, ()),
        ({"ns": 0.5, "host_calls": 1}, "time", 0.0005, ("ns",)),
        ({"ns": 10, "measured_ns": 500}, "time", 0.25, ("measured",)),
        ({"memory_bytes": 20 * MIB}, "memory", 0.2, ("memory",)),
        ({"compile_size": 500}, "compiles", 0.5, ("compiles",)),
    ],
)
def test_waste_is_a_share_of_its_own_build(impact, account, share, failed):
    job = Job(BUILD, Accounts(), MeasuredStep(0, 2000, False), two_builds=False)
    (waste,) = judged([(finding(**impact), True)], job)
    assert waste.significance == (account, approx(share), None, failed)
    assert waste.severity == ("warning" if failed else "hint")
