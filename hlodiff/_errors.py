"""The errors that hlodiff raises on purpose."""

from __future__ import annotations


class HloDiffError(Exception):
    """Base of every error raised on purpose. Its text says where, why and what to try."""


class LimitError(HloDiffError):
    """The input is past one of the adjustable limits."""


class TextError(HloDiffError):
    """A fault at one place in a text."""

    def __init__(self, problem: str, line: int = 1, column: int = 1, source: str = "<text>") -> None:
        super().__init__(problem, line, column, source)
        self.problem, self.line, self.column, self.source = problem, line, column, source

    def __str__(self) -> str:
        return f"{self.source}:{self.line}:{self.column}: {self.problem}"


class GrammarError(TextError):
    """The text does not follow the grammar, perhaps only because it stops early."""
