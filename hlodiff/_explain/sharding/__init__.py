"""Communication between devices, and work that is not split among them."""

from hlodiff._explain.explainer import Explainer
from hlodiff._explain.sharding.arguments import SHARDING_CHANGED
from hlodiff._explain.sharding.in_loop import COLLECTIVE_IN_LOOP
from hlodiff._explain.sharding.overlap import COLLECTIVE_MADE_SYNC
from hlodiff._explain.sharding.regathered import GATHERED_AND_SLICED
from hlodiff._explain.sharding.replicated import WORK_REPLICATED
from hlodiff._explain.sharding.stack import STACK_GATHERED
from hlodiff._explain.sharding.traffic import COLLECTIVE_ADDED, RESHARDING_ADDED
from hlodiff._explain.sharding.unpartitioned import GATHERED_FOR_ONE_OPERATION, NOT_PARTITIONED

# These change the shapes that a device sees, so they come before any cause that compares shapes.
CAUSES: tuple[Explainer, ...] = (
    STACK_GATHERED,
    GATHERED_FOR_ONE_OPERATION,
    NOT_PARTITIONED,
    GATHERED_AND_SLICED,
    COLLECTIVE_IN_LOOP,
    WORK_REPLICATED,
    RESHARDING_ADDED,
    SHARDING_CHANGED,
)
COLLECTIVES: tuple[Explainer, ...] = (COLLECTIVE_ADDED, COLLECTIVE_MADE_SYNC)
