"""What a rule reports."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

from hlodiff._display import ShowsItself

Severity = Literal["warning", "hint"]
State = Literal["new", "existing", "resolved"]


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
    groups: tuple[int, ...] = ()  # indices into the module's groups
    estimated_bytes: int | None = None  # at stake in each run of the module; negative when resolved
    estimated_ns: float | None = None  # the net change in its rows; None if it is not about time
    memory_bytes: int | None = None  # the net change at the peak; None if it is not about memory
    measured_ns: float | None = None  # the change in time of its groups
    real: bool | None = None  # whether that stands out from the noise in any of them
    key: str = ""  # names the finding without any instruction's name or number
    accepted: bool = False
    timed_groups: tuple[int, ...] = ()  # `groups` and those of its side effects; not in the JSON

    @property
    def is_new_warning(self) -> bool:
        return self.severity == "warning" and self.state == "new" and not self.accepted

    def to_dict(self) -> dict[str, Any]:
        values = ((name, getattr(self, name)) for name in self.__dataclass_fields__ if name != "timed_groups")
        return {name: list(value) if isinstance(value, tuple) else value for name, value in values}

    def __repr__(self) -> str:
        kernels = ", ".join((self.after or self.before)[:2])
        return f"<Finding {self.state} {self.severity} {self.rule} {kernels}>"
