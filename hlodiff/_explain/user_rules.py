"""Rules that users write: plain functions of a `RuleContext`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import cast

from hlodiff._errors import HloDiffError
from hlodiff._explain.claims import Claim
from hlodiff._explain.explainer import Defect, Explanation
from hlodiff._explain.finding import Severity, State
from hlodiff._explain.occurrences import can_tell, paired, place_of
from hlodiff._ir.kernels import Kernel
from hlodiff._ir.model import Instruction, Module
from hlodiff._ledger.module import Ledger


class RuleContext:
    """What a user's rule is given: one module, its counterpart in the other build, and a way to report."""

    def __init__(self, rule: str, view: Ledger) -> None:
        self._rule, self._view = rule, view
        self._reports: dict[Explanation, Severity] = {}

    @property
    def module(self) -> Module:
        return self._view.after.program.module

    @property
    def other(self) -> Module | None:
        """The same module in the other build, if that has it."""
        program = self._view.before.program
        return program.module if program.exists else None

    def counterparts(self, at: Instruction | str) -> tuple[Instruction, ...]:
        """The kernels of `other` that do the work of the kernel that holds this instruction."""
        kernel = self._kernels.get(self._resolve(at))
        return tuple(k.instruction for k in self._view.counterparts([kernel] if kernel else []))

    def report(
        self, at: Instruction | str | None, message: str, *, severity: Severity = "warning", advice: str = ""
    ) -> None:
        """A fault at an instruction of `module` or a node of its graph. None means the whole module."""
        if severity not in ("warning", "hint"):
            raise HloDiffError(f'rule {self._rule}: severity is {severity!r}; use "warning" or "hint".')
        focus = None if at is None else self._resolve(at)
        kernels = (self._kernels[focus],) if focus in self._kernels and focus else ()
        kind = f"{severity} {focus.opcode if focus else 'module'}"
        slot = f"{kind} {focus.shape.logical}" if focus and not kernels else kind
        self._reports[Explanation(str(message), kernels, str(advice), kind, focus, slot=slot)] = severity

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
        program = self._view.after.program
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


def user_rule_claims(functions: Iterable[RuleFunction], ledger: Ledger) -> Iterator[tuple[Claim, Severity]]:
    """They own no rows, and state their own severity. What both sides report in one group is existing."""
    for function in functions:
        rule = Defect(name_of(function), "", lambda _: ())
        before, after = _reports(function, ledger.backwards), _reports(function, ledger)
        stayed, resolved, added = paired(list(before), list(after), lambda e: place_of(e, ledger) or e.slot)
        found: list[tuple[State, Explanation, Severity]] = [
            *(("existing", replace(now, replaced=was.kernels), after[now]) for was, now in stayed),
            *(("new", report, after[report]) for report in added if can_tell("new", ledger)),
            *(("resolved", report, before[report]) for report in resolved if can_tell("resolved", ledger)),
        ]
        claims: dict[tuple[State, str, Severity], Claim] = {}
        for state, report, severity in found:
            claim = Claim(rule, state, ledger.backwards if state == "resolved" else ledger)
            claims.setdefault((state, report.kind, severity), claim).explanations.append(report)
        yield from ((claim, severity) for (_, _, severity), claim in claims.items())


def _reports(function: RuleFunction, ledger: Ledger) -> dict[Explanation, Severity]:
    name = name_of(function)
    context, run = RuleContext(name, ledger), cast(Callable[[RuleContext], object], function)
    # A generator, or a list of faults, would otherwise pass for a clean result.
    if ledger.alignment.after.exists and run(context) is not None:
        raise HloDiffError(f"rule {name}: returns or yields a value. Call context.report(...) instead.")
    return context._reports
