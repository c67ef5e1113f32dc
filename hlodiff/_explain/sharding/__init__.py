"""Communication between devices, and work that is not split among them."""

from hlodiff._explain.explainer import Explainer
from hlodiff._explain.sharding.arguments import SHARDING_CHANGED
from hlodiff._explain.sharding.in_loop import COLLECTIVE_IN_LOOP
from hlodiff._explain.sharding.overlap import COLLECTIVE_MADE_SYNC
from hlodiff._explain.sharding.replicated import WORK_REPLICATED
from hlodiff._explain.sharding.resharded import DEFECTS, ONLY_RESHARDED, RESHARDING_ADDED
from hlodiff._explain.sharding.traffic import COLLECTIVE_ADDED

# These change the shapes that a device sees, so they come before any cause that compares shapes.
CAUSES: tuple[Explainer, ...] = (
    ONLY_RESHARDED,
    *DEFECTS,
    COLLECTIVE_IN_LOOP,
    WORK_REPLICATED,
    RESHARDING_ADDED,
    SHARDING_CHANGED,
)
COLLECTIVES: tuple[Explainer, ...] = (COLLECTIVE_ADDED, COLLECTIVE_MADE_SYNC)
