"""LLVM IR as XLA dumps it, cut into functions, blocks and statements. Operands stay text."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

NAME = r'(?:"[^"\n]*"|[-\w.$]+)'
_DEFINE = re.compile(rf"^define ([^@\n]*)@({NAME})\(", re.MULTILINE)
_LABEL = re.compile(rf"({NAME}):")
_STATEMENT = re.compile(rf"  (?:(%{NAME}) = )?(?:(?:must|no)?tail )?(\w+) ?(.*)")
_TARGET = re.compile(rf"label (%{NAME})")
_CALLEE = re.compile(rf"@({NAME})\(")
_EMITTER = re.compile(r"xla_cpu_emitter__(\w{1,80}?)__hlo_opcode")
_CLUTTER = re.compile(
    r", ![\w.]+ !\d+|, align \d+|(?<! ) +; preds = .*| (?:captures|dereferenceable)\(\w+\)"
    r"| (?:noalias|nonnull|noundef|readonly|writeonly|nocapture|inbounds|nuw|nsw|align \d+)(?= )"
)


def without_clutter(text: str) -> str:
    """For people: without the metadata and attributes, which fill the lines and say nothing of cost."""
    return _CLUTTER.sub("", text)


class LlvmInstruction(NamedTuple):
    result: str  # `%name`, or empty
    opcode: str
    operands: str

    @property
    def callee(self) -> str:
        called = _CALLEE.search(self.operands) if self.opcode == "call" else None
        return called[1].strip('"') if called else ""


@dataclass(slots=True, eq=False)
class BasicBlock:
    label: str  # `%name`; empty for an entry block without one
    statements: list[LlvmInstruction]

    @property
    def targets(self) -> list[str]:
        last = self.statements[-1]
        return _TARGET.findall(last.operands) if last.opcode in ("br", "switch") else []


@dataclass(frozen=True, eq=False)
class LlvmFunction:
    name: str
    exported: bool
    text: str

    @property
    def signature(self) -> str:
        return self.text.partition("\n")[0]

    def blocks(self) -> list[BasicBlock]:
        """The entry first."""
        blocks = [BasicBlock("", [])]
        statements = blocks[0].statements
        for line in self.text.split("\n")[1:]:
            if found := _STATEMENT.match(line):
                statements.append(LlvmInstruction(found[1] or "", found[2], found[3]))
            elif line.startswith("    ") and statements:  # a case of a switch
                statements[-1] = statements[-1]._replace(operands=statements[-1].operands + line)
            elif label := _LABEL.match(line):
                statements = []
                blocks.append(BasicBlock(f"%{label[1]}", statements))
        return [block for block in blocks if block.statements]


@dataclass(frozen=True, eq=False)
class LlvmFile:
    name: str
    text: str

    @cached_property
    def functions(self) -> dict[str, LlvmFunction]:
        """Without one that the file's end cuts short."""
        functions, starts = {}, list(_DEFINE.finditer(self.text))
        for start, limit in zip(starts, [*(m.start() for m in starts[1:]), len(self.text)]):
            if (end := self.text.find("\n}", start.start(), limit)) >= 0:
                name, hidden = start[2].strip('"'), start[1].startswith(("internal ", "private "))
                functions[name] = LlvmFunction(name, not hidden, self.text[start.start() : end + 2])
        return functions

    @cached_property
    def emitter(self) -> str:
        """In XLA's words, such as `loop_fusion_kernel_emitter`. Older releases do not say."""
        named = _EMITTER.search(self.text)
        return named[1] if named else ""

    @cached_property
    def range_ends(self) -> dict[str, int]:
        """The upper end of each `!range` annotation, by its number."""
        ranges = re.findall(r"^(!\d+) = !\{i32 0, i32 (\d{1,10})\}$", self.text, re.MULTILINE)
        return {number: int(end) for number, end in ranges}
