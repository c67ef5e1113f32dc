"""The kernels of a module: what is launched, how often, and fed by what."""

from __future__ import annotations

import copy
import re
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from hlodiff._ir.form import Form
from hlodiff._ir.hashing import callee_digest
from hlodiff._ir.loops import trip_count
from hlodiff._ir.model import NO_ENTRY, Computation, Instruction, Module
from hlodiff._ir.opcodes import CONTROL_FLOW, FREE
from hlodiff._ir.sources import scope

Backend = Literal["gpu", "cpu", "tpu", "unknown"]
# `control` is a loop or branch, `wrapper` a call or async-start, `continuation` a `*-done` or async-update.
Role = Literal["work", "control", "wrapper", "continuation"]

MOST_RUNS = 1e30  # keeps absurd nests of loops within what a float can hold
_NOT_LAUNCHED = FREE | {"missing"}
# How far to look for metadata, where a kernel has none of its own:
_NEARBY_KERNELS = 4  # of its consumers, and of its producers
_MEMBERS_FOR_A_LINE = 39  # of a fusion, from its root backwards
_MEMBERS_FOR_A_SCOPE = 3
_BACKEND_MARKS: tuple[tuple[Backend, re.Pattern[str]], ...] = (
    ("tpu", re.compile(r":T\(\d|kind=kOutput")),
    ("cpu", re.compile(r"outer_dimension_partitions|__[xy]nn_fusion|__onednn|lapack_")),
    ("gpu", re.compile(r"kind=kInput|__cublas|__cudnn|__triton|operation_queue_id|cusolver")),
)


@dataclass(slots=True, eq=False, repr=False)
class Kernel:
    instruction: Instruction
    computation: Computation
    parent: Kernel | None  # the loop, branch or wrapper that runs it
    role: Role
    index: int  # in `Program.kernels`
    digest: str  # equal for kernels that do the same work in the same way, whatever feeds them
    producers: list[Kernel]
    consumers: list[Kernel]
    trips: float = 1.0  # runs for each run of the module; a loop of unknown length counts as one trip
    trips_known: bool = True
    in_branch: bool = False

    @property
    def name(self) -> str:
        return self.instruction.name

    @property
    def root(self) -> Instruction:
        """The root of a fusion; any other kernel is its own root."""
        return self.instruction.callees[0].root if is_fusion(self.instruction) else self.instruction

    def members(self) -> list[Instruction]:
        """What runs in this kernel: the instruction itself, or its body and the fusions nested in that."""
        if not (self.instruction.callees and is_fusion(self.instruction)):
            return [self.instruction]
        members, seen = list(self.instruction.callees[0].instructions), set()
        for member in members:
            if member.callees and is_fusion(member) and member.callees[0] not in seen:
                seen.add(member.callees[0])
                members += member.callees[0].instructions
        return members

    def last_members(self, count: int) -> list[Instruction]:
        """From the root backwards."""
        return self.members()[: -count - 1 : -1]

    def __repr__(self) -> str:
        return f"<Kernel {self.name}>"


def is_fusion(instruction: Instruction) -> bool:
    return instruction.opcode == "fusion" and bool(instruction.callees)


def role_of(instruction: Instruction) -> Role:
    opcode = instruction.opcode
    if instruction.callees and opcode in CONTROL_FLOW:
        return "control"
    if instruction.callees and opcode in ("call", "async-start"):
        return "wrapper"
    return "continuation" if opcode.endswith("-done") or opcode == "async-update" else "work"


def _role_and_digest(instruction: Instruction) -> tuple[Role, str]:
    role = role_of(instruction)
    # The bodies of loops and calls are judged kernel by kernel.
    return role, _work_digest(instruction) if role == "work" else instruction.form.digest


def _work_digest(instruction: Instruction) -> str:
    if instruction.callees:
        instruction = _unwrapped(instruction)
    digest = instruction.form.digest
    if not is_fusion(instruction):  # a fusion's body holds its operands' shapes
        digest += "".join([operand.shape.text for operand in instruction.operands])
    return digest + callee_digest(instruction) if instruction.callees else digest


def _unwrapped(instruction: Instruction) -> Instruction:
    """The lone operation in a `wrapped_*` fusion, which runs just as it did without the wrapper."""
    if not is_fusion(instruction):
        return instruction
    body, normalized = instruction.callees[0], instruction.form.normalized
    lone = len(body.instructions) == len(instruction.operands) + 1 and body.root.opcode not in FREE
    if lone and normalized.get("kind") in ("kLoop", "kInput") and len(normalized) == 1:
        return body.root if len(set(body.root.operands)) == len(body.root.operands) else instruction
    return instruction


class Program:
    """A module with its kernels in run order; those of a loop or call follow it. Read-only once built."""

    def __init__(self, module: Module, backend: Backend = "unknown") -> None:
        self.module = module
        self.exists = True
        self.kernels: list[Kernel] = []
        self.kernel_of: dict[Instruction, Kernel] = {}
        self._named_backend = backend
        self._visited: set[Computation] = set()
        self._described: dict[tuple[Form, ...], tuple[Role, str]] = {}
        for root in self.roots:
            self._visit(root, None, ())
        if len(self._visited) > len(self.roots):
            self._count_trips()

    def emptied(self) -> Program:
        """A stand-in without kernels, for the side on which a module does not exist."""
        empty = copy.copy(self)
        empty.kernels, empty.kernel_of, empty.exists = [], {}, False
        return empty

    @cached_property
    def roots(self) -> list[Computation]:
        """The entry; or in a module that was cut off before it, whatever has no caller."""
        module = self.module
        if NO_ENTRY not in module.damage:
            return [module.entry]
        called = {c for body in module.computations.values() for i in body.instructions for c in i.callees}
        return [
            module.entry,
            *(c for c in module.computations.values() if c not in called and c is not module.entry),
        ]

    @cached_property
    def backend(self) -> Backend:
        """From the dump's file name if that tells, else from what only one compiler writes."""
        if self._named_backend != "unknown":
            return self._named_backend
        forms = {kernel.instruction.form for kernel in self.kernels}
        text = " ".join(f"{f.shape.text} {' '.join(map('='.join, f.attributes))}" for f in forms)
        return next((backend for backend, mark in _BACKEND_MARKS if mark.search(text)), "unknown")

    @cached_property
    def optimized(self) -> bool:
        """Whether it has what only the compiler adds."""
        return self.module.scheduled or any(is_fusion(kernel.instruction) for kernel in self.kernels)

    def user_line(self, kernel: Kernel, focus: Instruction | None = None) -> str | None:
        """The user's source line. A kernel that the compiler made up borrows that of a neighbour."""
        if not self.has_lines:
            return None
        sources = self.module.sources
        if kernel.instruction.opcode == "while" and not kernel.instruction.metadata:
            # Older releases keep a loop's line only in its condition.
            tests = (i for condition in kernel.instruction.callees[:1] for i in condition.instructions[::-1])
            focus = next((i for i in tests if i.metadata), focus)
        if line := sources.user_line((focus or kernel.instruction).metadata):
            return line
        neighbours = *kernel.consumers[:_NEARBY_KERNELS], *kernel.producers[:_NEARBY_KERNELS], kernel.parent
        for near in filter(None, (kernel, *neighbours)):
            for instruction in (near.instruction, *near.last_members(_MEMBERS_FOR_A_LINE)):
                if instruction.metadata and (line := sources.user_line(instruction.metadata)):
                    return line
        return None

    @cached_property
    def has_lines(self) -> bool:
        """Whether any metadata names a source line. Without, searches for one can be skipped."""
        texts = (i.metadata for body in self.module.computations.values() for i in body.instructions)
        return bool(self.module.sources.tables) or any("source_file" in text for text in texts if text)

    def scope(self, kernel: Kernel) -> str:
        own = scope(kernel.instruction.metadata)
        if own or not is_fusion(kernel.instruction):
            return own
        return next(filter(None, (scope(i.metadata) for i in kernel.last_members(_MEMBERS_FOR_A_SCOPE))), "")

    def _visit(
        self, computation: Computation, parent: Kernel | None, arguments: tuple[object, ...]
    ) -> object:
        # The depth of this recursion is that of the calls, which the reader limits.
        if computation in self._visited:
            return parent
        # Who wrote each value: a kernel, None, or for a tuple one such answer for each element.
        writers: dict[Instruction, object] = {}
        self._visited.add(computation)
        kernels, kernel_of, described = self.kernels, self.kernel_of, self._described
        inputs: tuple[object, ...]
        key: tuple[Form, ...] | None
        for instruction in computation.instructions:
            form, operands = instruction.form, instruction.operands
            if len(operands) == 1:  # spelled out for the usual lengths, since this runs for every instruction
                inputs, key = (writers[operands[0]],), (form, operands[0].form)
            elif len(operands) == 2:
                inputs = writers[operands[0]], writers[operands[1]]
                key = form, operands[0].form, operands[1].form
            else:
                inputs, key = tuple(map(writers.__getitem__, operands)), None
            if form.opcode in _NOT_LAUNCHED:
                writers[instruction] = _forwarded(instruction, inputs, arguments)
                continue
            if key is None or instruction.callees:
                role, digest = _role_and_digest(instruction)
            else:
                role, digest = described.get(key) or described.setdefault(key, _role_and_digest(instruction))
            kernel = Kernel(instruction, computation, parent, role, len(kernels), digest, [], [])
            kernels.append(kernel)
            writers[instruction] = kernel_of[instruction] = kernel
            if role == "wrapper":
                result = self._visit(instruction.callees[0], kernel, inputs)
                if form.opcode == "call":
                    writers[instruction] = result
                    continue
            for producer in _flattened(inputs) if tuple in map(type, inputs) else inputs:
                if isinstance(producer, Kernel) and not (
                    producer.consumers and producer.consumers[-1] is kernel
                ):
                    producer.consumers.append(kernel)
                    kernel.producers.append(producer)
            if role == "control":
                for number, callee in enumerate(instruction.callees, 1):
                    self._visit(callee, kernel, () if form.opcode == "while" else inputs[number : number + 1])
        return writers[computation.root]

    def _count_trips(self) -> None:
        inside: dict[Computation, list[Kernel]] = {}
        for kernel in self.kernels:
            inside.setdefault(kernel.computation, []).append(kernel)
        runs = dict.fromkeys(self.roots, (1.0, True, False))
        for computation in reversed(list(self.module.computations.values())):  # callers first
            for kernel in inside.get(computation, ()):
                kernel.trips, kernel.trips_known, kernel.in_branch = runs[computation]
                if kernel.role not in ("control", "wrapper"):
                    continue
                opcode = kernel.instruction.opcode
                count = trip_count(kernel.instruction) if opcode == "while" else 1
                for callee in kernel.instruction.callees:
                    trips, known, branch = runs.get(callee, (0.0, True, False))
                    runs[callee] = (
                        min(trips + kernel.trips * (1 if count is None else count), MOST_RUNS),
                        known and kernel.trips_known and count is not None,
                        branch or kernel.in_branch or opcode == "conditional",
                    )


def _forwarded(instruction: Instruction, inputs: tuple[object, ...], arguments: tuple[object, ...]) -> object:
    opcode = instruction.opcode
    if opcode == "tuple":
        return inputs
    if opcode == "parameter":
        number = int(instruction.form.argument)
        return arguments[number] if number < len(arguments) else None
    source = inputs[0] if inputs else None
    if opcode == "get-tuple-element" and isinstance(source, tuple):
        index = instruction.form.index
        return source[index] if index < len(source) else None
    return source


def _flattened(writers: tuple[object, ...]) -> list[object]:
    """The writers, followed by those inside their tuples. A tuple that occurs twice is opened once."""
    found, opened = list(writers), set()
    for writer in found:
        if isinstance(writer, tuple) and id(writer) not in opened:
            opened.add(id(writer))
            found += writer
    return found
