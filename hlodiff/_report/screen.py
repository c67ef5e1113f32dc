"""For the commands that do not yet hand over a document."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from hlodiff._report.document import Document


@dataclass
class Screen:
    width: int = 100
    colour: bool = False
    text: str = ""

    def __str__(self) -> str:
        return self.text


def adapted(report: Callable[[Any, bool], Document]) -> Callable[[Screen, Any, bool], None]:
    def write(screen: Screen, result: Any, show_all: bool) -> None:
        from hlodiff._report.writers.terminal import terminal_text

        screen.text = terminal_text(report(result, show_all), show_all, screen.width, screen.colour)

    write.report = report  # type: ignore[attr-defined]
    return write
