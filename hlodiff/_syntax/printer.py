"""IR to text that XLA's parser reads back."""

from __future__ import annotations

from collections.abc import Iterable

from hlodiff._ir.model import Computation, Instruction, Module

_LIST_KEYS = ("branch_computations", "called_computations")


def module_text(module: Module) -> str:
    header = "".join(f", {key}={value}" for key, value in module.attributes)
    parts = [f"HloModule {module.name}{header}", *module.sources.tables]
    if module.partial:
        parts.append("... partial: the original text is incomplete")
    parts += [computation_text(c, c is module.entry) for c in module.computations.values()]
    return "\n\n".join(parts) + "\n"


def computation_text(computation: Computation, is_entry: bool = False) -> str:
    lines = [f"{'ENTRY ' if is_entry else ''}%{computation.name} {{"]
    lines += [f"  {instruction_text(i, i is computation.root)}" for i in computation.instructions]
    return "\n".join([*lines, "}" + "".join(f", {key}={value}" for key, value in computation.attributes)])


def instruction_text(instruction: Instruction, is_root: bool = False) -> str:
    form = instruction.form
    parts = [f"{form.opcode}({form.argument or _references(instruction.operands)})"]
    parts += [f"{key}={value}" for key, value in form.attributes]
    for key in dict.fromkeys(form.callee_keys):
        names = ", ".join(f"%{c.name}" for k, c in zip(form.callee_keys, instruction.callees) if k == key)
        parts.append(f"{key}={{{names}}}" if key in _LIST_KEYS else f"{key}={names}")
    if instruction.control_predecessors:
        parts.append(f"control-predecessors={{{_references(instruction.control_predecessors)}}}")
    if instruction.metadata:
        parts.append(f"metadata={{{instruction.metadata}}}")
    shape = f"{form.shape} " if form.shape.text else ""
    return f"{'ROOT ' if is_root else ''}{_references([instruction])} = {shape}{', '.join(parts)}"


def _references(instructions: Iterable[Instruction]) -> str:
    # `%t#0` is written out as a get-tuple-element, which every XLA can read, and that needs a plain name.
    return ", ".join("%" + i.name.replace("#", ".element.") for i in instructions)
