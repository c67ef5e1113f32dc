"""The graph hash.

Each computation is numbered breadth first from its root, in operand order. That numbering depends on
neither names nor text order, and it shows sharing. A computation's digest covers its forms, its edges
and the digests of its callees, which makes the whole a Merkle tree over the call graph.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from hlodiff._ir.form import digest

if TYPE_CHECKING:
    from hlodiff._ir.model import Computation, Instruction, Module

_GTE = "get-tuple-element"
_DEEPEST_ELEMENT = 8  # of nested tuples; it keeps a long chain of get-tuple-elements linear
_ALIASING = "output_to_operand_aliasing"


class CanonicalOrder(NamedTuple):
    digest: str  # blind to parameter numbers
    order: Sequence[Instruction]  # two computations with one digest correspond in this order
    parameter_order: tuple[int, ...]  # parameter numbers, as met in `order`

    @property
    def full_digest(self) -> str:
        return f"{self.digest}{self.parameter_order}"


def canonical_order(computation: Computation) -> CanonicalOrder:
    walk = _Walk()
    walk.visit(computation.root)
    if len(walk.numbers) < len(computation.instructions):
        for sink in _other_sinks(computation, walk.numbers):
            walk.visit(sink)
    if walk.controlled:
        numbers = walk.numbers
        edges = {(numbers[i], numbers.get(p, -1)) for i in walk.controlled for p in i.control_predecessors}
        walk.record.append(sorted(edges))
    if computation.attributes:
        walk.record.append(computation.attributes)
    return CanonicalOrder(digest(repr(walk.record)), walk.order, tuple(walk.parameters))


def ordered_operands(instruction: Instruction) -> Sequence[Instruction]:
    """The operands, for a fusion in the order in which its body first uses them."""
    operands = instruction.operands
    if instruction.opcode == "fusion" and instruction.callees:
        order = instruction.callees[0].canonical.parameter_order
        if len(order) == len(operands) > max(order, default=0):
            return [operands[n] for n in order]
    return operands


def callee_digest(instruction: Instruction) -> str:
    """All that an instruction's callees add to its meaning."""
    if instruction.opcode == "fusion":
        canonical = instruction.callees[0].canonical
        if (
            len(canonical.parameter_order)
            == len(instruction.operands)
            > max(canonical.parameter_order, default=-1)
        ):
            return canonical.digest + _aliasing(instruction, canonical.parameter_order)
    return "".join([c.canonical.full_digest for c in instruction.callees]) + _aliasing(instruction, ())


def _aliasing(instruction: Instruction, order: Sequence[int]) -> str:
    # A fusion's aliasing names operands by number, so it is hashed here and not in the form.
    text = instruction.form.normalized.get(_ALIASING)
    if text is None:
        return ""
    place = {str(number): str(n) for n, number in enumerate(order)}
    return re.sub(r"(?<=\()\d+", lambda m: place.get(m[0], m[0]), text)


class _Walk:
    def __init__(self) -> None:
        self.order: list[Instruction] = []
        self.numbers: dict[Instruction, int] = {}
        self.record: list[object] = []
        self.parameters: list[int] = []
        self.controlled: list[Instruction] = []
        self._elements: dict[tuple[object, ...], int] = {}

    def visit(self, start: Instruction) -> None:
        numbers, write = self.numbers, self.record.append
        numbers[start] = len(self.order)
        queue, count = [start], len(self.order) + 1
        for instruction in queue:
            form = instruction.form
            operands: Sequence[Instruction] = instruction.operands
            write(form.digest)
            if instruction.callees:
                write(callee_digest(instruction))
                operands = ordered_operands(instruction)
            elif not operands and form.opcode == "parameter":
                self.parameters.append(int(form.argument))
            if instruction.control_predecessors:
                self.controlled.append(instruction)
            for operand in operands:
                number = numbers.get(operand)
                if number is None:
                    number = count
                    if operand.opcode == _GTE:
                        number = self._elements.setdefault(_element_key(operand), count)
                    numbers[operand] = number
                    if number == count:
                        queue.append(operand)
                        count += 1
                write(number)
        self.order += queue


def _element_key(instruction: Instruction) -> tuple[object, ...]:
    """Equal for repeated reads of one tuple element, which the `%t#0` style cannot tell apart."""
    path: list[object] = []
    while len(path) < _DEEPEST_ELEMENT and _is_plain_element(instruction):
        path.append(instruction.form.digest)
        instruction = instruction.operands[0]
    return (instruction, *path)


def _is_plain_element(instruction: Instruction) -> bool:
    if instruction.opcode != _GTE or len(instruction.operands) != 1:
        return False
    return not instruction.control_predecessors


def _other_sinks(computation: Computation, numbers: dict[Instruction, int]) -> list[Instruction]:
    """Unused instructions, in an order that depends on structure alone."""
    rest = [i for i in computation.instructions if i not in numbers]
    uses: Counter[Instruction] = Counter()
    awaited = {p for i in computation.instructions for p in i.control_predecessors}
    kept = []
    for instruction in reversed(rest):
        # The `%t#0` style has no way to write a tuple element that nobody reads.
        if uses[instruction] or instruction in awaited or not _is_plain_element(instruction):
            kept.append(instruction)
            uses.update(instruction.operands)
    keys: dict[Instruction, str] = {}
    for i in reversed(kept):
        operands = [numbers[o] if o in numbers else keys[o] for o in ordered_operands(i)]
        controls = sorted(str(numbers.get(p, keys.get(p))) for p in i.control_predecessors)
        callees = callee_digest(i) if i.callees else ""
        sharing = 0 if i.opcode == _GTE else uses[i]
        keys[i] = digest(repr((i.form.digest, callees, operands, controls, sharing, i in awaited)))
        if i.opcode == "parameter":
            keys[i] += i.form.argument.zfill(9)
    return sorted((i for i in kept if not uses[i]), key=keys.__getitem__)


def module_hash(module: Module) -> str:
    # Callees come first, so no digest has to wait for another.
    digests = {c: c.canonical.digest for c in module.computations.values()}
    live, channels = _reachable(module)
    # The canonical print style repeats each callee at the top level; such copies say nothing new.
    unused = set(digests.values()) - {digests.get(c) for c in live}
    header = sorted(module.normalized.items())
    return digest(
        repr((module.entry.canonical.full_digest, header, sorted(unused), channels, module.partial))
    )


def _reachable(module: Module) -> tuple[set[Computation], list[list[tuple[str, int]]]]:
    """The computations in use, and which instructions share a channel: its number is noise."""
    channels: defaultdict[str, list[tuple[str, int]]] = defaultdict(list)
    live, queue = {module.entry}, [module.entry]
    plain = set()  # digests of bodies known to hold no callee and no channel
    for computation in queue:
        canonical = computation.canonical
        if canonical.digest in plain:
            continue
        special = [
            (n, i) for n, i in enumerate(canonical.order) if i.callees or "channel_id" in i.form.normalized
        ]
        if not special:
            plain.add(canonical.digest)
        for number, instruction in special:
            for callee in instruction.callees:
                if callee not in live:
                    live.add(callee)
                    queue.append(callee)
            if "channel_id" in instruction.form.normalized:
                channels[dict(instruction.form.attributes)["channel_id"]].append((canonical.digest, number))
    return live, sorted(sorted(users) for users in channels.values() if len(users) > 1)
