"""What the matcher finds."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from hlodiff._ir.kernels import Kernel
from hlodiff._ir.model import Instruction

Status = Literal["same", "changed", "split", "merged", "regrouped", "added", "removed"]


# This and `Pair` are never changed either, but a frozen class is several times slower to construct.
@dataclass(slots=True, eq=False)
class KernelGroup:
    """Kernels that do the same part of the program on the two sides.

    A call around one kernel, and the end of an async operation, join its group without affecting the status.
    """

    status: Status
    before: tuple[Kernel, ...]
    after: tuple[Kernel, ...]

    @property
    def is_unchanged(self) -> bool:
        """The same work, as many times in a run: what should take the same time."""
        return self.status == "same" and self.before[-1].trips == self.after[-1].trips


@dataclass(frozen=True, slots=True)
class FieldChange:
    what: str  # opcode, shape, type, layout, literal, an attribute's name, or backend_config.<key>
    before: str
    after: str


@dataclass(slots=True, eq=False)
class Pair:
    """Two instructions in the same role, or one without a counterpart."""

    before: Instruction | None
    after: Instruction | None
    before_kernel: Kernel | None  # None also for what lies in no kernel, like an entry parameter
    after_kernel: Kernel | None
    evidence: str  # the rule that paired them; empty without a counterpart
    differences: tuple[FieldChange, ...] = ()
    crossed: bool = False  # whether it now lies on the other side of a fusion boundary
