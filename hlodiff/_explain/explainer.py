"""What an explainer is, and what it gives back. It states a cause and a cure: no cost, and no severity."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from hlodiff._ir.kernels import Kernel
from hlodiff._ir.model import Instruction
from hlodiff._ledger.module import Ledger, Rows
from hlodiff._ledger.pricing import Priced


@dataclass(frozen=True, slots=True, eq=False)
class Explanation:
    """One occurrence of a cause. It claims the rows of its kernels, and the buffers that new ones make."""

    message: str  # describes the worse side, without saying "now"
    kernels: tuple[Kernel, ...]  # at fault, the most telling first
    advice: str = ""  # in place of the explainer's own
    kind: str = ""  # those of one rule and kind fold into one finding. Part of its key, so it holds no names.
    focus: Instruction | None = None  # gives the source line
    location: str | None = None  # in place of that line. Those with different ones do not fold.
    further_lines: tuple[str, ...] = ()
    effects: tuple[str, ...] = ()
    serving: tuple[Kernel, ...] = ()  # other kernels of this side that exist for it, such as transposes
    replaced: tuple[Kernel, ...] = ()  # the other side's kernels whose work it took over, in whatever group
    rows: Rows = Rows()  # noqa: RUF009  # further rows that it claims, as it chooses them
    # For defects only:
    slot: str = ""  # tells several defects of one kernel apart
    common: bool = False  # found in most programs, so only worth a word where it makes rows dearer


class Defect(NamedTuple):
    """Shows in one build alone. So it is new, existing or resolved, and `check` finds it too."""

    rule: str
    advice: str
    find: Callable[[Priced], Iterable[Explanation]]
    history: Callable[[Ledger, Explanation], Explanation] | None = None  # adds how a new one came about
    opcodes: tuple[str, ...] = ()  # if given, it is looked for only in a module that has one of these
    # For a defect that is found by the thousand and seldom reported: `find` leaves the message to this.
    describe: Callable[[Priced, Explanation], Explanation] | None = None


class Regression(NamedTuple):
    """Shows only between two builds, and counts if its rows got dearer. Read backwards, it is resolved."""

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
    """Says where an account rose, when no explainer knows why. It is given the rows that are left."""

    rule: str
    advice: str
    find: Callable[[Ledger, Rows], Iterable[Explanation]]
    names_a_cause: bool = False  # for a cause that shows only once the others have taken theirs
