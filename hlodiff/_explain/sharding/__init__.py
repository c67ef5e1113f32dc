"""Communication between devices, and work that is not split among them."""

from hlodiff._explain.explainer import Explainer
from hlodiff._explain.sharding.overlap import COLLECTIVE_MADE_SYNC
from hlodiff._explain.sharding.traffic import COLLECTIVE_ADDED

CAUSES: tuple[Explainer, ...] = ()
COLLECTIVES: tuple[Explainer, ...] = (
    COLLECTIVE_ADDED,
    COLLECTIVE_MADE_SYNC,
)
