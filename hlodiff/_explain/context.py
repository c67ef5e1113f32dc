"""What rules are given, and what they give back."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

from hlodiff._align.alignment import Alignment
from hlodiff._align.model import KernelGroup, Pair
from hlodiff._cost.memory.assignment import Buffer, Memory
from hlodiff._cost.work import Cost, collective_bytes, kernel_cost
from hlodiff._ir.kernels import Kernel, Program
from hlodiff._ir.loops import trip_count
from hlodiff._ir.model import Instruction
from hlodiff._ir.opcodes import FREE
from hlodiff._timing.result import ModuleTiming
from hlodiff._wording import counted

# `by-cost` is a warning when the cost is significant. `by-net-cost` also needs the module's traffic to have
# risen, for changes that a compiler often makes to save more elsewhere.
Strength = Literal["warning", "by-cost", "by-net-cost", "hint"]
_SHARE_OF_GROWTH = 0.02  # a smaller buffer does not explain a rise in memory


class Costed:
    """One program with its estimates. Equal kernels are looked at once."""

    def __init__(self, program: Program, memory: Memory | None = None) -> None:
        self.program, self.memory = program, memory
        self._costs: dict[str, Cost] = {}
        self._opcodes: dict[str, frozenset[str]] = {}
        self._holding: defaultdict[str, list[Kernel]] = defaultdict(list)
        for kernel in program.kernels:
            if kernel.digest not in self._costs:
                self._costs[kernel.digest] = kernel_cost(kernel)
                opcodes = frozenset([i.form.opcode for i in kernel.members()])
                self._opcodes[kernel.digest] = opcodes - {"parameter"}
            for opcode in self._opcodes[kernel.digest]:
                self._holding[opcode].append(kernel)
        self.total_bytes = self.bytes(program.kernels)
        self.total_flops = self.flops(program.kernels)

    def bytes(self, kernels: Iterable[Kernel]) -> int:
        """For one run of the module."""
        return int(sum([self._costs[k.digest].bytes * k.trips for k in kernels]))

    def flops(self, kernels: Iterable[Kernel]) -> int:
        return int(sum([self._costs[k.digest].flops * k.trips for k in kernels]))

    def opcodes(self, kernel: Kernel) -> frozenset[str]:
        return self._opcodes[kernel.digest]

    def only_moves(self, kernel: Kernel) -> bool:
        """Whether it is a copy or a transpose, which have rules of their own."""
        return self.opcodes(kernel) <= {"copy", "transpose", "reshape"} | FREE

    def holding(self, *opcodes: str) -> list[Kernel]:
        return sorted({k for opcode in opcodes for k in self._holding.get(opcode, ())}, key=lambda k: k.index)

    def instructions(self, *opcodes: str) -> Iterator[tuple[Kernel, Instruction]]:
        return ((k, i) for k in self.holding(*opcodes) for i in k.members() if i.form.opcode in opcodes)

    @cached_property
    def collectives(self) -> list[tuple[Kernel, Instruction, int]]:
        """Each with its bytes in one run of the module."""
        opcodes = [
            o for o in self._holding if o.startswith(("all-", "collective-", "reduce-scatter", "ragged-all"))
        ]
        sized = ((k, i, collective_bytes(i)) for k, i in self.instructions(*opcodes))
        return [(k, i, int(size * k.trips)) for k, i, size in sized if size]

    def kinds(self) -> dict[str, int]:
        forms = Counter(kernel.instruction.form for kernel in self.program.kernels)
        kinds: Counter[str] = Counter()
        for form, count in forms.items():
            kind = f"fusion {form.string('kind')}".strip() if form.opcode == "fusion" else form.opcode
            kinds[kind] += count
        return dict(sorted(kinds.items()))


class LoopPair(NamedTuple):
    old: Kernel
    new: Kernel
    old_trips: int
    new_trips: int


@dataclass(frozen=True, eq=False)
class Change:
    """From an old program to a new one. To find what was resolved, rules also see it backwards."""

    alignment: Alignment
    old: Costed
    new: Costed
    timing: ModuleTiming | None = None

    @property
    def module_name(self) -> str:
        return (self.new if self.alignment.after.exists else self.old).program.module.name

    @cached_property
    def grown_buffers(self) -> list[Buffer]:
        """The new side's buffers of a size that the old side has fewer of, the largest first."""
        old, new = self.old.memory, self.new.memory
        if old is None or new is None or not old.buffers:
            return []
        # Names tell nothing, so among buffers of one size those of unchanged kernels count as the old ones.
        unchanged = {k.name for group in self.alignment.groups if group.status == "same" for k in group.after}
        sizes = Counter(buffer.bytes for buffer in old.buffers)
        extra: dict[object, Buffer] = {}
        for buffer in sorted(new.buffers, key=lambda b: (-b.bytes, b.instruction not in unchanged)):
            sizes[buffer.bytes] -= 1
            if sizes[buffer.bytes] < 0:
                extra[buffer.place, buffer.bytes] = buffer
        growth = max(new.peak - old.peak, (new.temp or 0) - (old.temp or 0))
        return [b for b in extra.values() if b.bytes >= _SHARE_OF_GROWTH * growth] if growth > 0 else []

    @cached_property
    def differing(self) -> list[KernelGroup]:
        return [group for group in self.alignment.groups if group.status != "same"]

    @cached_property
    def changed_values(self) -> list[Pair]:
        return self.alignment.changed_values()

    def counterparts(self, kernels: Iterable[Kernel]) -> tuple[Kernel, ...]:
        """The old kernels in the groups of these new ones."""
        return tuple(dict.fromkeys(old for k in kernels for old in self.alignment.group_of_after[k].before))

    def loop_pairs(self) -> Iterator[LoopPair]:
        """Each new loop that has an old one, if the trips of both are known."""
        for loop in self.new.holding("while"):
            olds = [k for k in self.counterparts([loop]) if k.instruction.opcode == "while"]
            before, after = trip_count(olds[0].instruction) if olds else None, trip_count(loop.instruction)
            if before is not None and after is not None:
                yield LoopPair(olds[0], loop, before, after)

    def backwards(self) -> Change:
        return Change(self.alignment.mirrored(), self.new, self.old)


@dataclass(frozen=True, slots=True, eq=False)
class Lead:
    """One sighting of a cause. Its message describes the worse side without saying "now"."""

    message: str
    new: tuple[Kernel, ...]
    cost: int  # estimated bytes in one run of the module
    strength: Strength = "by-cost"
    old: tuple[Kernel, ...] | None = None  # None: those in the groups of `new`
    focus: Instruction | None = None  # gives the source line
    kind: str = ""  # leads of one rule and kind fold into one finding; holds no names
    advice: str = ""  # in place of the rule's own
    effects: tuple[str, ...] = ()
    explains: tuple[Kernel, ...] = ()  # other new kernels, whose findings are side effects of this one
    # For defects only:
    slot: str = ""  # tells several defects of one kernel apart
    only_if_new: bool = False  # too common to mention unless it has just appeared


@dataclass(frozen=True)
class Rule:
    """A cause, seen either in one program (`defects`), or only between two (`changes`), or both."""

    name: str
    advice: str
    defects: Callable[[Costed], Iterable[Lead]] | None = None
    changes: Callable[[Change], Iterable[Lead]] | None = None
    story: Callable[[Change, Lead], Iterable[str]] | None = None  # how a new defect came about
    was_there: Callable[[Change, Lead], bool] | None = None  # whether the old side had it in another guise
    directed: bool = True  # whether the opposite change is an improvement
    explains_rules: tuple[str, ...] = ()  # whose findings are its side effects, wherever they lie
    last_resort: bool = False  # gives way to any other rule that sees the same kernels, in either direction
    is_symptom: bool = False  # says nothing once an earlier rule has a new warning
    tied_to_kernels: bool = False  # a defect in other kernels is another one, even at the same cost
    can_move: bool = False  # a defect of the same kind elsewhere is the same one, at another cost
    stands_alone: bool = False  # neither a side effect of another finding, nor has any


def repeats(kernel: Kernel) -> str:
    """How often a kernel runs, as the end of a sentence."""
    if not kernel.trips_known:
        text = " on every trip of a loop of unknown length"
    else:
        text = f", {counted(int(kernel.trips), 'time')} a run" if kernel.trips > 1 else ""
    return text + (", if its branch is taken" if kernel.in_branch else "")


def present(*kernels: Kernel | None) -> tuple[Kernel, ...]:
    return tuple(kernel for kernel in kernels if kernel is not None)
