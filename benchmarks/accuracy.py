"""How often does the matcher pair the right kernels? Run as `python -m benchmarks.accuracy`.

Real pairs: the matcher gets no metadata, and the `op_name` scopes are the answer key. Planted edits: the
answer is known by construction. Pairing by name is the baseline.
"""

import re
from pathlib import Path

import hlodiff
from hlodiff._ir.kernels import Program
from hlodiff._ir.opcodes import heavy_work
from hlodiff._ir.sources import op_name
from tests.paths import SHARED
from tests.rewrite import planted_score, without_metadata

DATA = Path(__file__).parent / "data"
LARGEST_GROUP = 8
_PLACE = re.compile(r"(layer\d+)\)*/(?:[^/]*/)*?(attn|mlp|conv|tokens|gru)\b")


def only(path):
    (module,) = hlodiff.load(path).values()
    return module


def _place(instruction):
    """Layer, block, and whether it belongs to the backward pass."""
    name = op_name(instruction.metadata)
    found = _PLACE.search(name)
    return found and (*found.groups(), "transpose(" in name)


def _keys(module):
    """For each kernel: its own place, the places of its matmuls, and the places of all that it holds."""
    keys = {}
    for kernel in Program(module).kernels:
        heavy = [i for i in kernel.members() if heavy_work(i.form) in ("matmul", "convolution")]
        own = _place(kernel.instruction)
        matmuls = {place for i in heavy if (place := _place(i) or own)}
        keys[kernel.name] = own, matmuls, {own, *map(_place, kernel.members())} - {None}, bool(heavy)
    return keys


def score(before, after, hide_metadata=True):
    """(right, all) for matmul kernels and for all scoped kernels: by the matcher, and by name."""
    olds, news = _keys(before), _keys(after)
    sides = map(without_metadata, (before, after)) if hide_metadata else (before, after)
    groups = hlodiff.diff(*sides).modules[0].groups
    by_matcher = {
        name: g.after for g in groups for name in g.before if len(g.before) + len(g.after) <= LARGEST_GROUP
    }
    by_name = {name: (name,) for name in olds if name in news}
    results = []
    for partners in (by_matcher, by_name):
        matmuls = [
            places <= {place for other in partners.get(name, ()) for place in news[other][1]}
            for name, (_, places, _, _) in olds.items()
            if places
        ]
        scoped = [
            any(own in news[other][2] for other in partners.get(name, ()))
            for name, (own, *_) in olds.items()
            if own
        ]
        results += [(sum(matmuls), len(matmuls)), (sum(scoped), len(scoped))]
    return results


def real_pairs():
    mixer = [DATA / f"mixer_{build}.hlo.xz" for build in ("0.6.2_8", "0.10.2_8", "0.10.2_32")]
    yield "mixer, jax 0.6.2 to 0.10.2", mixer[0], mixer[1], True
    yield "mixer, batch 8 to 32", mixer[1], mixer[2], True
    for case in ("0.4.38_0.12.1", "0.6.2_0.10.2", "batch", "layer_added") if SHARED.is_dir() else ():
        folder = SHARED / "builds" / f"gpu_deep_{case}"
        for hide in (True, False) if case == "layer_added" else (True,):
            yield folder.name + ("" if hide else ", with metadata"), folder / "before", folder / "after", hide


def _share(right, total):
    return f"{right}/{total} ({right / total:.1%})"


def main():
    print(
        "| Pair | Matmul kernels | All scoped kernels | Matmuls by name | All by name "
        "|\n|---|---|---|---|---|"
    )
    for name, before, after, hide in real_pairs():
        print(f"| {name} | {' | '.join(_share(*s) for s in score(only(before), only(after), hide))} |")
    modules = {"mixer": DATA / "mixer_0.10.2_8.hlo.xz"}
    if SHARED.is_dir():
        modules |= {"gpu_deep": SHARED / "builds/gpu_deep_batch/before"}
        modules |= {f"big {kind}": SHARED / f"big/{kind}_before.txt.xz" for kind in ("gpu", "cpu")}
    print("\n| Module, 3 seeds of 30 edits | Edits found | Other kernels rightly `same` |\n|---|---|---|")
    for name, path in modules.items():
        found, edits, right, others = map(
            sum, zip(*(planted_score(only(path), 30, seed) for seed in range(3)))
        )
        print(f"| {name} | {found}/{edits} | {_share(right, others)} |")
    if not SHARED.is_dir():
        print("\nThe corpus in ../shared/data is absent, so its rows are left out.")


if __name__ == "__main__":
    main()
