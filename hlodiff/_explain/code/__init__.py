"""Causes below HLO: in the emitted code, the launches and the runtime."""

from hlodiff._explain.code.dearer_code import DEARER_CODE
from hlodiff._explain.code.dispatch import KERNELS_DISPATCHED
from hlodiff._explain.code.launches import MORE_LAUNCHES
from hlodiff._explain.code.local_memory import LOCAL_MEMORY
from hlodiff._explain.code.recomputation import CODE_RECOMPUTES
from hlodiff._explain.code.scalar_loops import SCALAR_LOOP, VECTORS_LOST
from hlodiff._explain.code.whole_buffer import UPDATE_REWRITES_BUFFER

# No change in the HLO accounts for these.
MECHANISMS = (UPDATE_REWRITES_BUFFER, CODE_RECOMPUTES, KERNELS_DISPATCHED)
# These may follow from a change in the HLO, which is then the better story.
DEARER_KERNELS = (VECTORS_LOST, SCALAR_LOOP, LOCAL_MEMORY, DEARER_CODE, MORE_LAUNCHES)
# Their findings are best shown with the two sides' code.
CODE_RULES = frozenset(
    e.rule for e in (*MECHANISMS, *DEARER_KERNELS) if e not in (KERNELS_DISPATCHED, MORE_LAUNCHES)
)
