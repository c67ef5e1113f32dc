"""Keeps a terminal report to one screen, and counts what it leaves out."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from hlodiff._report.screen import Screen
from hlodiff._report.summary import joined
from hlodiff._wording import clipped, counted

SCREEN_LINES = 50


@dataclass
class Sheet:
    """A screen with a budget of lines."""

    screen: Screen
    show_all: bool
    hidden: list[str] = field(default_factory=list)

    @property
    def room(self) -> int:
        closing = 2 + 200 // self.screen.width
        return 1 << 60 if self.show_all else SCREEN_LINES - closing - len(self.screen.lines)

    def draft(self) -> Screen:
        return Screen(self.screen.width, self.screen.colour)

    def put(self, draft: Screen, most: int) -> None:
        """Adds the draft, cut short where it is longer than `most` lines or than the room."""
        most = min(self.room, 1 << 60 if self.show_all else most)
        if len(draft.lines) <= most:
            self.screen.lines += draft.lines
        elif most > 0:
            self.screen.lines += [*draft.lines[: most - 1], "   ... (--all)"]

    def paragraphs(self, texts: Sequence[str], most: int, style: str = "", hang: int = 0) -> None:
        draft = self.draft()
        for text in texts:
            draft.add(self.short(text, 300), style, hang=hang)
        self.put(draft, most)

    def short(self, text: str, width: int) -> str:
        return text if self.show_all else clipped(text, width)

    def count(self, number: int, noun: str) -> None:
        if number > 0:
            self.hidden.append(counted(number, noun))

    def close(self) -> None:
        if self.hidden:
            draft = self.draft()
            if self.screen.lines[-1:] != [""]:
                draft.add()
            draft.add(f"{joined(self.hidden)} not shown (--all)", "dim")
            self.screen.lines += draft.lines[: max(SCREEN_LINES - len(self.screen.lines), 0)]
