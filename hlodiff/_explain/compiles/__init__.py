"""More compiles, and larger ones."""

from hlodiff._explain.compiles.constant import LARGE_CONSTANT
from hlodiff._explain.compiles.growth import GRAPH_GROWTH
from hlodiff._explain.explainer import Explainer

CAUSES: tuple[Explainer, ...] = (
    LARGE_CONSTANT,
    GRAPH_GROWTH,
)
