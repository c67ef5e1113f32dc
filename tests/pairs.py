"""All before/after pairs among the fixtures."""

import hlodiff
from tests.paths import EXAMPLE, FIXTURES

COSTS = FIXTURES / "costs"
PAIRS = {
    "scatter_2023": (EXAMPLE / "before", EXAMPLE / "after"),
    **{p.parent.name: (p, p.with_name("after")) for p in sorted(FIXTURES.glob("regressions/*/before"))},
    **{p.parent.name: (p, next(p.parent.glob("fires*"))) for p in sorted(FIXTURES.glob("rules/*/base*"))},
    **{
        p.stem.removesuffix("_before"): (p, p.with_name(p.name.replace("before", "after")))
        for p in sorted(COSTS.glob("*_before.hlo"))
    },
    "tpu_batch": (COSTS / "tpu_batch8.hlo", COSTS / "tpu_batch16.hlo"),
}


def compared(name, backwards=False):
    return hlodiff.diff(*PAIRS[name][:: -1 if backwards else 1], source=None)
