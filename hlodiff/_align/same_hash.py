"""Pairs the instructions of two modules with one hash. That needs no search."""

from __future__ import annotations

from collections.abc import Iterator

from hlodiff._ir.kernels import Kernel, Program, is_fusion


def kernels_in_hash_order(before: Program, after: Program) -> Iterator[tuple[Kernel, Kernel]]:
    bodies = [(before.module.entry, after.module.entry)]
    seen_before, seen_after = {bodies[0][0]}, {bodies[0][1]}
    for old_body, new_body in bodies:
        for old, new in zip(old_body.canonical.order, new_body.canonical.order):
            if old in before.kernel_of and new in after.kernel_of:
                yield before.kernel_of[old], after.kernel_of[new]
            for callees in zip(old.callees, new.callees) if old.callees and not is_fusion(old) else ():
                if callees[0] not in seen_before and callees[1] not in seen_after:
                    seen_before.add(callees[0])
                    seen_after.add(callees[1])
                    bodies.append(callees)
