"""Where the parts of a chart lead."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Links:
    """The ids of a page's elements. A notebook has none, and its charts are the same without links."""

    lines: Mapping[str, str] = field(default_factory=dict)  # by location
    groups: Mapping[int, str] = field(default_factory=dict)  # by the group's identity
    findings: Mapping[int, str] = field(default_factory=dict)  # by the finding's identity
