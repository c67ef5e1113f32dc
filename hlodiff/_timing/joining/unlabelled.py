"""Finds the program of events that name no module, as in most Nsight reports."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

from hlodiff._ir.kernels import is_fusion
from hlodiff._timing.events import Label
from hlodiff._timing.joining.assign import TracedProgram, identifies_program

# Of the kernel names. A program that knows fewer shares them by chance: many have a `loop_add_fusion`.
_LEAST_KNOWN = 0.5


class ProgramFinder:
    """Kernel names repeat across modules, so neighbours decide."""

    def __init__(self, labels: Sequence[Label], candidates: Sequence[TracedProgram]) -> None:
        expected = sum(map(identifies_program, labels))
        self._candidates: dict[Label, list[TracedProgram]] = {label: [] for label in labels}
        for traced in candidates if labels else ():
            known = [label for label in labels if traced.knows(label)]
            fusions = sum(is_fusion(kernel.instruction) for kernel in traced.program.kernels)
            if traced.origins or len(known) >= _LEAST_KNOWN * min(expected, fusions):
                for label in known:
                    self._candidates[label].append(traced)

    def only(self, label: Label) -> TracedProgram | None:
        candidates = self._candidates[label]
        return candidates[0] if len(candidates) == 1 else None

    def follow(self, labels: Sequence[Label]) -> list[TracedProgram | None]:
        """The program of each event of one device."""
        found = [self.only(label) for label in labels]
        sure = [-1, *(position for position, traced in enumerate(found) if traced), len(found)]
        for start, end in pairwise(sure):
            near = {found[position] for position in (start, end) if 0 <= position < len(found)}
            for position in range(start + 1, end):
                label, fitting = labels[position], near
                if (
                    identifies_program(label) or self._candidates[label]
                ):  # else any program may have launched it
                    fitting = near.intersection(self._candidates[label])
                found[position] = next(iter(fitting)) if len(fitting) == 1 else None
        return found
