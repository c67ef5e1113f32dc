"""Pairs the buffers of two programs, through the kernels that write them."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Mapping, Set
from functools import partial

from hlodiff._align.alignment import Alignment
from hlodiff._align.matching import Matching
from hlodiff._align.model import KernelGroup
from hlodiff._cost.memory.liveness import ArrayValue, Storage
from hlodiff._cost.memory.model import Memory
from hlodiff._cost.memory.origins import written_by
from hlodiff._ir.kernels import Kernel, Program
from hlodiff._ir.model import Instruction


def _identifying_value(storage: Storage) -> ArrayValue:
    """The last writer: one kernel may clear many buffers, but each has its own update."""
    return storage.values[0 if storage.kind == "argument" else -1]


class _PairingSide:
    def __init__(
        self,
        memory: Memory,
        program: Program,
        groups: Mapping[Kernel, KernelGroup],
        parameters: Mapping[Instruction, Instruction],
        content: Callable[[ArrayValue], Hashable],
    ) -> None:
        self.program, self._groups, self._parameters = program, groups, parameters
        self.content = content
        self.at_peak = memory.held
        self._storages = memory.liveness.storages if memory.liveness else []
        self.unpaired = {s: _identifying_value(s) for s in self._storages if s in self.at_peak}

    def add_off_peak(self, writers: Set[Hashable]) -> None:
        """Adds as candidates the storages that these writers made and that are not live at the peak."""
        others = ((s, _identifying_value(s)) for s in self._storages if s not in self.at_peak)
        self.unpaired.update({storage: value for storage, value in others if self.writer(value) in writers})

    def writer(self, value: ArrayValue) -> Hashable:
        if value.storage.kind == "argument":
            parameter = self._parameters.get(value.instruction)
            return parameter and (parameter, value.index)
        kernel = self.program.kernel_of.get(value.instruction)
        return self._groups.get(kernel) if kernel else None

    def line(self, value: ArrayValue) -> Hashable:
        buffer = self.at_peak.get(value.storage)
        return buffer and (value.storage.kind, buffer.location(self.program))


_Key = Callable[[_PairingSide, ArrayValue], tuple[Hashable, ...]]
# From the surest evidence to the weakest. A key whose first item is empty pairs nothing.
_KEYS: tuple[_Key, ...] = (
    lambda side, v: (side.writer(v), v.shape.logical, side.content(v)),
    lambda side, v: (side.writer(v), v.shape.logical),
    lambda side, v: (side.writer(v), v.shape.count),
    # Whatever the alignment says, the same line holding the same array at both peaks is no change.
    lambda side, v: (side.line(v), v.shape.element_type, v.shape.count),
    lambda side, v: (side.writer(v), v.shape.element_type, v.index),
    lambda side, v: (side.writer(v), len(v.shape.dimensions), v.index),
)


def content_number(matching: Matching | None, is_before: bool, value: ArrayValue) -> Hashable:
    """Tells the results of one kernel apart: the number that the new program has for what it computes."""
    if matching is None:
        return value.index
    number = (matching.before if is_before else matching.after).of.get(written_by(value))
    if not isinstance(number, int):
        return value.index
    return matching.forward[number] if is_before else number


def paired_storages(before: Memory, after: Memory, alignment: Alignment) -> dict[Storage, Storage]:
    """From storages of `after` to their counterparts. Pairs that neither peak holds may be left out."""
    olds, news = (p.module.entry.parameters for p in (alignment.before, alignment.after))
    parameters = alignment.parameter_pairs() if alignment.matching else dict(zip(olds, news, strict=False))
    old = _PairingSide(
        before,
        alignment.before,
        alignment.group_of_before,
        parameters,
        partial(content_number, alignment.matching, True),
    )
    new = _PairingSide(
        after,
        alignment.after,
        alignment.group_of_after,
        {p: p for p in news},
        partial(content_number, alignment.matching, False),
    )
    # Where several fit, those that are held at the peak go together.
    pairs = _paired_by(_KEYS[0], old, new)
    # Only its writer leads to a storage that the other peak does not hold.
    if writers := {side.writer(value) for side in (old, new) for value in side.unpaired.values()} - {None}:
        old.add_off_peak(writers)
        new.add_off_peak(writers)
    for key in _KEYS:
        pairs.update(_paired_by(key, old, new))
    return pairs


def _paired_by(key: _Key, old: _PairingSide, new: _PairingSide) -> dict[Storage, Storage]:
    pairs = {}
    waiting: defaultdict[Hashable, deque[Storage]] = defaultdict(deque)
    for storage, value in old.unpaired.items():
        if (found := key(old, value))[0]:
            waiting[found].append(storage)
    for storage, value in list(new.unpaired.items()) if waiting else ():
        if candidates := waiting.get(key(new, value)):
            pairs[storage] = candidates.popleft()
            del new.unpaired[storage], old.unpaired[pairs[storage]]
    return pairs
