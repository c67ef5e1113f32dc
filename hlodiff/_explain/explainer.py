"""The four kinds of explainer, and what they yield: a cause and its cure, without cost or severity."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from hlodiff._ir.kernels import Kernel
from hlodiff._ir.model import Instruction
from hlodiff._ledger.module import Ledger, RowSet
from hlodiff._ledger.pricing import PricedProgram


@dataclass(slots=True, eq=False)  # not frozen only because a large module makes thousands; never modify one
class Explanation:
    """One occurrence of a cause. It claims the time of its kernels, and the buffers of changed ones."""

    message: str  # describes the worse side, without saying "now"
    kernels: tuple[Kernel, ...]  # at fault, the most important first
    advice: str = ""  # in place of the explainer's own
    # Explanations of one rule and kind fold into one finding. It is part of the key, so it holds no names.
    kind: str = ""
    focus: Instruction | None = None  # the instruction at fault, whose metadata gives the source line
    location: str | None = None  # in place of that line. Explanations with different ones do not fold.
    further_lines: tuple[str, ...] = ()
    effects: tuple[str, ...] = ()  # sentences that are listed under the message
    serving: tuple[Kernel, ...] = ()  # kernels that exist only for those at fault, such as transposes
    replaced: tuple[Kernel, ...] = ()  # the other side's kernels whose work it took over, in whatever group
    rows: RowSet = RowSet()  # noqa: RUF009  # rows that it claims besides those of its kernels
    # For defects only:
    slot: str = ""  # tells several defects of one kernel apart
    common: bool = False  # most programs have it, so it is reported only where it raises the cost


class Defect(NamedTuple):
    """Shows in one build alone. So it is new, existing or resolved, and `check` finds it too."""

    rule: str
    advice: str
    find: Callable[[PricedProgram], Iterable[Explanation]]
    # For a new occurrence: adds what the other build has in its place.
    add_history: Callable[[Ledger, Explanation], Explanation] | None = None
    opcodes: tuple[str, ...] = ()  # if given, it is looked for only in a module that has one of these
    # For a defect that is found by the thousand: writes the message and advice of the few that are shown.
    describe: Callable[[PricedProgram, Explanation], Explanation] | None = None


class Regression(NamedTuple):
    """Shows between two builds, if its rows got costlier. Found with the sides swapped, it is resolved."""

    rule: str
    advice: str
    find: Callable[[Ledger], Iterable[Explanation]]


class NeutralChange(NamedTuple):
    """Has no better and no worse side, and is reported whichever way its rows went."""

    rule: str
    advice: str
    find: Callable[[Ledger], Iterable[Explanation]]


Explainer = Defect | Regression | NeutralChange


class Symptom(NamedTuple):
    """Says where an account rose, when no explainer knows why. It is given the unclaimed rows."""

    rule: str
    advice: str
    find: Callable[[Ledger, RowSet], Iterable[Explanation]]
    names_a_cause: bool = False  # for a true cause that shows only in the rows that the others leave
