"""One cause, as every command reports it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from hlodiff._align.modules import plain_name
from hlodiff._display import ShowsItself
from hlodiff._edits.model import Edit
from hlodiff._ir.form import digest
from hlodiff._ledger.figures import Figures

Severity = Literal["warning", "hint"]
State = Literal["new", "existing", "resolved"]
Account = Literal["time", "memory", "compiles"]
_PRIVATE = {"private": True}
_KEY_DIGITS = 12  # hexadecimal


class Impact(NamedTuple):
    """What the policy judges: how much worse the side that a finding describes is."""

    figures: Figures = Figures()
    measured_ns: float | None = None
    beyond_noise: bool = False  # whether that measurement is too large to be noise
    error: Figures = Figures()  # of the estimates in its own rows
    explained: bool = True  # whether it names a cause
    stated: Severity | None = None  # the severity that a user's rule gave it, which the policy keeps
    # The rise of its whole module. Set only if that took over no work from another module.
    module_rise: Figures | None = None


class Significance(NamedTuple):
    """What the policy found, in the account where a finding matters most."""

    account: Account | None = None
    share: float = 0  # of that account, on the better side
    share_of_rise: float | None = None  # None unless the account rose
    failed: tuple[str, ...] = ()  # the metrics whose thresholds it reaches, which makes it a warning


@dataclass(frozen=True, slots=True, repr=False)
class Finding(ShowsItself):
    """One cause, with its repeats folded in and its side effects under it."""

    rule: str
    severity: Severity
    state: State
    module: str
    before: tuple[str, ...]  # kernel names
    after: tuple[str, ...]
    locations: tuple[str, ...]  # `file:line` in the user's code
    message: str
    advice: str
    effects: tuple[str, ...] = ()
    count: int = 1
    scopes: tuple[str, ...] = ()
    # Indices into the module's groups: the rows that it owns, or else those that hold its kernels.
    groups: tuple[int, ...] = ()
    estimated_bytes: int | None = None  # the net change in the traffic of its rows
    estimated_ns: float | None = None  # the net change in its rows; None if it is not about time
    memory_bytes: int | None = None  # the net change at the peak; None if it is not about memory
    measured_ns: float | None = None  # the change in time of its groups
    real: bool | None = None  # whether that stands out from the noise in any of them
    key: str = ""  # names the finding without any instruction's name or number
    accepted: bool = False
    # The rest is not public, and not in the JSON.
    impact: Impact = field(default=Impact(), metadata=_PRIVATE)
    significance: Significance = field(default=Significance(), metadata=_PRIVATE)
    edit: Edit | None = field(default=None, metadata=_PRIVATE)  # at or upstream of its line
    buffers: tuple[int, ...] = field(default=(), metadata=_PRIVATE)  # the memory rows that it owns
    # The keys of its side effects. An older accepted-findings file may list those as findings.
    former_keys: tuple[str, ...] = field(default=(), metadata=_PRIVATE)

    @property
    def is_new_warning(self) -> bool:
        return self.severity == "warning" and self.state == "new" and not self.accepted

    @property
    def has_cost(self) -> bool:
        """False for one that only describes a change."""
        return self.severity == "warning" or self.significance.account is not None

    def to_dict(self) -> dict[str, Any]:
        values = (
            (f.name, getattr(self, f.name)) for f in self.__dataclass_fields__.values() if not f.metadata
        )
        return {name: list(value) if isinstance(value, tuple) else value for name, value in values}

    def __repr__(self) -> str:
        kernels = ", ".join((self.after or self.before)[:2])
        return f"<Finding {self.state} {self.severity} {self.rule} {kernels}>"


def key_of(rule: str, kind: str, shapes: Iterable[str]) -> str:
    return hashed_key(rule, (kind, sorted(shapes)))


def hashed_key(rule: str, identity: object) -> str:
    """Users store keys, so what goes into one must never change."""
    return f"{rule}:{digest(repr(identity))[:_KEY_DIGITS]}"


def same_finding(first: Finding, second: Finding) -> bool:
    """Whether two comparisons show one cause: of one kind and shape, or else at one line."""
    if (first.rule, plain_name(first.module)) != (second.rule, plain_name(second.module)):
        return False
    return first.key == second.key or not set(first.locations[:1]).isdisjoint(second.locations)
