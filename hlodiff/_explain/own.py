"""Rules that users write: plain functions of a `RuleContext`."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property

from hlodiff._errors import HloDiffError
from hlodiff._explain.context import Change, Costed, Lead, Rule, present
from hlodiff._explain.finding import Severity
from hlodiff._ir.kernels import Kernel
from hlodiff._ir.model import Instruction, Module


class RuleContext:
    """What a user's rule is given: one module, its counterpart in the other build, and a way to report."""

    def __init__(self, rule: str, view: Change) -> None:
        self._rule, self._view = rule, view
        self._leads: list[Lead] = []

    @property
    def module(self) -> Module:
        return self._view.new.program.module

    @property
    def other(self) -> Module | None:
        """The same module in the other build, if that has it."""
        program = self._view.old.program
        return program.module if program.exists else None

    def counterparts(self, at: Instruction | str) -> tuple[Instruction, ...]:
        """The kernels of `other` that do the work of the kernel that holds this instruction."""
        kernel = self._kernels.get(self._resolve(at))
        return tuple(k.instruction for k in self._view.counterparts(present(kernel)))

    def report(
        self, at: Instruction | str | None, message: str, *, severity: Severity = "warning", advice: str = ""
    ) -> None:
        """A fault at an instruction of `module` or a node of its graph. None means the whole module."""
        if severity not in ("warning", "hint"):
            raise HloDiffError(f'rule {self._rule}: severity is {severity!r}; use "warning" or "hint".')
        focus = None if at is None else self._resolve(at)
        kernels = present(self._kernels.get(focus)) if focus else ()
        kind = f"{severity} {focus.opcode if focus else 'module'}"
        slot = f"{kind} {focus.shape.logical}" if focus and not kernels else kind
        cost = self._view.new.bytes(kernels)
        self._leads.append(
            Lead(str(message), kernels, cost, severity, focus=focus, kind=kind, slot=slot, advice=str(advice))
        )

    def _resolve(self, at: Instruction | str) -> Instruction:
        if isinstance(at, str) and at in self._by_name:
            return self._by_name[at]
        if isinstance(at, Instruction) and at in self._names:
            return at
        raise HloDiffError(
            f"rule {self._rule}: {at!r} is no instruction of {self.module.name}. "
            "Pass one of context.module, or a node of its graph()."
        )

    @cached_property
    def _names(self) -> dict[Instruction, str]:
        return self.module.node_names()

    @cached_property
    def _by_name(self) -> dict[str, Instruction]:
        return {name: instruction for instruction, name in self._names.items()}

    @cached_property
    def _kernels(self) -> dict[Instruction, Kernel]:
        """The kernel that runs each instruction, also one inside a fusion or a reducer."""
        program = self._view.new.program
        found = dict(program.kernel_of)
        for kernel in program.kernels:
            pending = list(kernel.instruction.callees) if kernel.role == "work" else []
            for computation in pending:
                if computation.root not in found:
                    found.update(dict.fromkeys(computation.instructions, kernel))
                    pending += [callee for i in computation.instructions for callee in i.callees]
        return found

    def __repr__(self) -> str:
        return f"<RuleContext {self._rule} on {self.module.name}>"


RuleFunction = Callable[[RuleContext], None]


def name_of(function: RuleFunction) -> str:
    name = getattr(function, "__name__", "")
    if not callable(function) or not name.isidentifier():
        raise HloDiffError(
            f"rules takes functions made with def, whose names become the rules' names; got {function!r}. "
            "To choose among the built-in rules, use select or ignore."
        )
    return name.replace("_", "-").strip("-") or name


def as_rule(function: RuleFunction, change: Change, backwards: Change) -> Rule:
    """It runs on each side in turn, so its reports are sorted into new, existing and resolved like any."""
    name = name_of(function)
    run: Callable[[RuleContext], object] = function

    def defects(side: Costed) -> list[Lead]:
        context = RuleContext(name, change if side is change.new else backwards)
        # A generator, or a list of faults, would otherwise pass for a clean result.
        if run(context) is not None:
            raise HloDiffError(f"rule {name}: returns or yields a value. Call context.report(...) instead.")
        return context._leads

    return Rule(name, "", defects=defects, stands_alone=True, tied_to_kernels=True)
