"""Our estimates against jaxlib's, on the CPU modules of the corpus: `python -m benchmarks.costs`."""

import statistics

import jax
from jaxlib import _hlo, _jax

import hlodiff
from hlodiff._cost.flops import flops
from hlodiff._cost.traffic import traffic
from hlodiff._ir.kernels import Program
from hlodiff._syntax.printer import module_text
from tests.paths import SHARED


def ratios(module):
    """Ours over XLA's. Its analysis counts a loop body once, so trip counts are left out here."""
    try:
        parsed = _hlo.hlo_module_from_text(module_text(module))
    except jax.errors.JaxRuntimeError:  # from a newer release than this jaxlib
        return
    theirs = _jax.hlo_module_cost_analysis(jax.devices("cpu")[0].client, parsed)
    kernels = Program(module).kernels
    ours = sum(map(traffic, kernels)), sum(flops(i) for k in kernels if k.role == "work" for i in k.members())
    their_flops = theirs.get("flops", 0) + theirs.get("transcendentals", 0)
    if theirs.get("bytes accessed", 0) > 0 and their_flops > 0:
        yield ours[0] / theirs["bytes accessed"], ours[1] / their_flops


def main():
    folders = sorted(side for kind in ("cpu", "prof") for side in SHARED.glob(f"builds/{kind}_*/*"))
    modules = {
        key: (folder, m) for folder in folders for key, m in hlodiff.load(folder).items() if m.size >= 30
    }
    rows = [(f"{f.parent.name}/{f.name}", *pair) for f, module in modules.values() for pair in ratios(module)]
    for column, name in ((1, "bytes"), (2, "flops")):
        values = [row[column] for row in rows]
        close = sum(0.9 <= value <= 1.1 for value in values)
        print(
            f"{name}: median {statistics.median(values):.2f}, {close} of {len(rows)} within 10%, "
            f"{min(values):.2f} to {max(values):.2f}"
        )
        print(*(f"  {row[column]:.2f}  {row[0]}" for row in rows if not 0.9 <= row[column] <= 1.1), sep="\n")


if __name__ == "__main__":
    main()
