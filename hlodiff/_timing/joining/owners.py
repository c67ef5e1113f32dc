"""Which instructions may have launched a GPU kernel, by its name.

Equal fusions share the code of one of them, so an instruction whose own name never shows runs its twin's.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping

from hlodiff._ir.kernels import Kernel, Program, is_fusion
from hlodiff._timing.events import Label
from hlodiff._timing.names import plain, sanitised

_ByName = dict[str, list[Kernel]]


def owners(
    program: Program, kernel_names: Iterable[str], exact: Mapping[Label, Kernel]
) -> tuple[_ByName, set[Kernel]]:
    """The instructions of each kernel name in schedule order, and those that only ever ran with a label."""
    work = [kernel for kernel in program.kernels if kernel.role == "work"]
    by_name: _ByName = {}
    for kernel in work:
        by_name.setdefault(sanitised(kernel.name), []).append(kernel)
    named = {name: own for name in kernel_names if (own := _named(plain(name), by_name))}
    labelled = set(exact.values())
    twins = _twins(work, by_name, shown=labelled.union(*named.values()))
    found = {
        name: [kernel for kernel in own if kernel not in labelled] + twins.get(own[0].digest, [])
        for name, own in named.items()
    }
    if not all(found.values()):
        # Some instruction ran both with its label and without, as when a graph replaces the first launches.
        labelled = set()
        found = {name: own + twins.get(own[0].digest, []) for name, own in named.items()}
        for label, kernel in exact.items():
            if label.kernel in found:
                found[label.kernel].append(kernel)
    return {name: sorted(set(own), key=lambda kernel: kernel.index) for name, own in found.items()}, labelled


def _named(name: str, by_name: _ByName) -> list[Kernel]:
    # XLA makes a repeated name unique with `__1`, and numbers the stages of a sort.
    own = by_name.get(name) or by_name.get(re.sub(r"__\d+$", "", name))
    return own or [k for k in by_name.get(re.sub(r"_\d+$", "", name), ()) if k.root.opcode == "sort"]


def _twins(work: list[Kernel], by_name: _ByName, shown: set[Kernel]) -> dict[str, list[Kernel]]:
    """The fusions that never show, by the digest of the kernel that they would run."""
    twins: dict[str, list[Kernel]] = {}
    for kernel in work:
        if kernel in shown or not is_fusion(kernel.instruction):
            continue
        declared = re.search(r'deduplicated_name="([^"]*)"', kernel.instruction.metadata)
        originals = by_name.get(sanitised(declared[1])) if declared else None
        original = originals[0] if originals and originals[0] in shown else kernel
        twins.setdefault(original.digest, []).append(kernel)
    return twins
