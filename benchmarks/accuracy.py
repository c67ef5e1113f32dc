"""How often does the matcher pair the right kernels? Run as `python -m benchmarks.accuracy`.

Real pairs: the matcher gets no metadata, and the `op_name` scopes are the answer key. Planted edits: the
answer is known by construction. Pairing by name is the baseline.
"""

import re
from pathlib import Path
from typing import NamedTuple

import hlodiff
from hlodiff._align.alignment import align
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
    # Releases that write `jit(main)` lower a jitted helper once: all calls get the first one's scope.
    if found and "/jit(main)/" in name and "/jit(" in name[found.end() :]:
        return None
    return found and (*found.groups(), "transpose(" in name)


class Key(NamedTuple):
    """Where a kernel belongs, by its metadata."""

    own: tuple | None
    matmuls: set  # None stands for a matmul whose metadata the compiler dropped
    held: set  # the places of all its instructions


def _keys(module):
    keys = {}
    for kernel in Program(module).kernels:
        # Loops share one lowering of their body, and so one scope. Only the loop's own is right.
        outer = kernel.parent
        while outer and outer.role == "wrapper":
            outer = outer.parent
        loop = outer and keys[outer.name].own
        place = (lambda i, loop=loop: _place(i) and loop) if loop else _place
        own = place(kernel.instruction)
        heavy = [i for i in kernel.members() if heavy_work(i.form) in ("matmul", "convolution")]
        held = {own, *map(place, kernel.members())} - {None}
        keys[kernel.name] = Key(own, {place(i) or own for i in heavy}, held)
    return keys


def score(before, after, hide_metadata=True):
    """(right, all) for matmul kernels and for all scoped kernels: by the matcher, and by name."""
    olds, news = _keys(before), _keys(after)
    # The kernels of a layer that was removed have no partner to find.
    kept = {place[0] for key in news.values() for place in key.held}
    olds = {name: key for name, key in olds.items() if all(place[0] in kept for place in key.held)}
    sides = map(without_metadata, (before, after)) if hide_metadata else (before, after)
    by_matcher = {
        old.name: [news[new.name] for new in group.after]
        for group in align(*map(Program, sides)).groups
        for old in group.before
        if len(group.before) + len(group.after) <= LARGEST_GROUP
    }
    by_name = {name: [news[name]] for name in olds if name in news}
    results = []
    for partners in (by_matcher, by_name):
        verdicts = [_verdicts(key, partners.get(name, [])) for name, key in olds.items()]
        results += [(column.count(True), len(column) - column.count(None)) for column in zip(*verdicts)]
    return results


def _verdicts(key, partners):
    """Whether its matmuls, and the kernel itself, found their place. None where metadata cannot tell."""
    wanted, matmuls = key.matmuls - {None}, set().union(*(partner.matmuls for partner in partners))
    held = set().union(*(partner.held for partner in partners))
    unnamed = None in matmuls or (partners and not held)
    return tuple(
        None if not asked or (unnamed and not right) else right
        for asked, right in ((wanted, wanted <= matmuls), (key.own, key.own in held))
    )


def real_pairs():
    mixer = [DATA / f"mixer_{build}.hlo.xz" for build in ("0.6.2_8", "0.10.2_8", "0.10.2_32")]
    yield "mixer, jax 0.6.2 to 0.10.2", mixer[0], mixer[1], True
    yield "mixer, batch 8 to 32", mixer[1], mixer[2], True
    cpu = [DATA / f"mixer_cpu_{build}.hlo.xz" for build in ("0.4.38", "0.12.1", "0.12.1_without_2")]
    yield "mixer on CPU, jax 0.4.38 to 0.12.1", cpu[0], cpu[1], True
    yield "mixer on CPU, middle layer removed, with metadata", cpu[1], cpu[2], False
    yield "mixer on CPU, both at once, with metadata", cpu[0], cpu[2], False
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
