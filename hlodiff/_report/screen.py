"""Builds terminal text. Everything that goes through here stays text, whatever a dump holds."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, field

from hlodiff._wording import clipped, one_line

_STYLES = {"bold": "1", "dim": "2", "red": "1;31", "green": "32", "yellow": "33", "cyan": "36"}


@dataclass
class Screen:
    width: int = 100
    colour: bool = False
    lines: list[str] = field(default_factory=list)

    def add(self, text: str = "", style: str = "", indent: int = 0, hang: int = 0) -> None:
        """One paragraph, wrapped. Lines after the first are indented by `hang` more."""
        first, later = " " * indent, " " * (indent + hang)
        wrapped = textwrap.wrap(
            clipped(one_line(text), 4000),
            max(self.width, indent + hang + 10),
            initial_indent=first,
            subsequent_indent=later,
            break_on_hyphens=False,
        )
        self.lines += [self._styled(line, style) for line in wrapped or [""]]

    def table(
        self, header: Sequence[str], rows: Sequence[Sequence[str]], align: str, indent: int = 0
    ) -> None:
        """`align` has `<` or `>` for each column. The widest text columns give way in a narrow window."""
        cells = [[one_line(cell) for cell in row] for row in (header, *rows)]
        widths = [min(self.width, max(len(row[n]) for row in cells)) for n in range(len(header))]
        flexible = [n for n, side in enumerate(align) if side == "<"]
        while flexible and indent + sum(widths) + 2 * len(widths) - 2 > self.width:
            widest = max(flexible, key=widths.__getitem__)
            if widths[widest] <= 8:
                break
            widths[widest] -= 1
        for number, row in enumerate(cells):
            text = "  ".join(f"{clipped(cell, w):{side}{w}}" for cell, side, w in zip(row, align, widths))
            self.lines.append(self._styled(" " * indent + text.rstrip(), "" if number else "dim"))

    def _styled(self, text: str, style: str) -> str:
        return f"\x1b[{_STYLES[style]}m{text}\x1b[0m" if self.colour and style and text else text

    def __str__(self) -> str:
        return "\n".join(self.lines)
