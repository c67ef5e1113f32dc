"""More compiles, and larger ones."""

from hlodiff._explain.compiles.constant import LARGE_CONSTANT
from hlodiff._explain.compiles.growth import GRAPH_GROWTH
from hlodiff._explain.compiles.recompile import KEEPS_COMPILING, RECOMPILED
from hlodiff._explain.compiles.unrolling import LOOP_UNROLLED, UNROLLED_FURTHER
from hlodiff._explain.explainer import Explainer

# Stacked parameters come apart and the peak is built anew, so these go ahead of what explains those.
RESTRUCTURED: tuple[Explainer, ...] = (LOOP_UNROLLED, UNROLLED_FURTHER)
CAUSES: tuple[Explainer, ...] = (RECOMPILED, KEEPS_COMPILING, LARGE_CONSTANT, GRAPH_GROWTH)
