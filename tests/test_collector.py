"""The cycle collector is paused while hlodiff works, and still gets at what that leaves behind."""

import gc
import sys
import weakref

import hlodiff
from hlodiff._limits import paused_gc
from tests.hlo import text


class Cycle:
    def __init__(self):
        self.itself = self


def test_garbage_of_one_pause_is_collected_by_a_later_one():
    with paused_gc():
        cycles = [Cycle() for _ in range(sys.getallocatedblocks())]
    first = weakref.ref(cycles[0])
    del cycles
    with paused_gc():
        assert first() is None


def test_a_diff_leaves_the_collector_as_it_was():
    module = hlodiff.parse(text("x = f32[4] parameter(0)"))
    hlodiff.diff(module, module)
    assert gc.isenabled()
    gc.disable()
    try:
        hlodiff.diff(module, module)
        assert not gc.isenabled()
    finally:
        gc.enable()
