"""Undoes what logs, Markdown and web pages do to a text. Every line keeps its number."""

from __future__ import annotations

import re

# A module may start on the line of its fence.
_FENCE = re.compile(r"^[ \t>]*(?:```|~~~)(?:(?=[^\n]*HloModule)|[^\n]*)", re.M)
# Only at either end of a line: elsewhere it may be part of a string.
_COLOUR = re.compile(r"\x1b\[[\d;]{0,30}m(?=[^\"\n]{0,40}$)|^\x1b\[[\d;]{0,30}m", re.M)
_WEB_INDENT = re.compile(r"^(?:[\xa0 ]|\\xa0)+", re.M)  # no-break spaces, also as Windows-1252 leaves them
_CURLY_QUOTES = re.compile(r"[\u201c\u201d]|\\x9[34]")  # those of Windows-1252 have become escapes
# What a logger or a Markdown quote puts before every line.
_KNOWN_PREFIXES = (
    re.compile(r"^(?:[IWEF]\d{4} |\d{4}-\d\d-\d\d[ T])[^\]\n]{0,200}:\d+\] ?", re.M),
    re.compile(r"^\d{4}-\d\d-\d\dT[\d:.]+Z ?", re.M),
    re.compile(r"^(?:\[[\w :.,\-]{1,60}\]:?|\(\w+ pid=\d+[^)\n]{0,60}\)|>) ?", re.M),
)
_LONGEST_PREFIX = 200  # characters; no logger writes more before a line


def cleaned(text: str) -> str:
    # Each cheap test spares most texts a scan by a regular expression.
    text = text.removeprefix("\ufeff")
    if "\r" in text:
        text = re.sub(r"\r\n?", "\n", text)
    if "`" in text or "~" in text:
        text = _FENCE.sub("", text)
    if "\x1b" in text:
        text = _COLOUR.sub("", text)
    if "\xa0" in text or "\\xa0" in text:
        text = _WEB_INDENT.sub("  ", text)
    if '="' not in text:  # no string is quoted as XLA does it
        if not text.isascii() or "\\x9" in text:
            text = _CURLY_QUOTES.sub('"', text)
        if "&quot;" in text or "-&gt;" in text:
            import html

            text = html.unescape(text)
    return text


def line_prefix(text: str, header: int) -> re.Pattern[str] | None:
    """What stands before every line, to judge by the line that has `HloModule` at `header`."""
    line = text.rfind("\n", 0, header) + 1
    prefix = text[line:header].rstrip()
    if not prefix:
        return None
    if known := next((pattern for pattern in _KNOWN_PREFIXES if pattern.match(text, line)), None):
        return known
    next_line = text.find("\n", header) + 1
    if not next_line or len(prefix) > _LONGEST_PREFIX:
        return None
    # Anything else that the next line repeats but for its numbers: a rank, a container, a line number.
    words = [re.escape(word.rstrip()) for word in re.split(r"\d+", prefix)]
    guess = re.compile("^" + r"[ \t]{0,20}\d{1,20}(?!\d)".join(words), re.M)
    return guess if guess.match(text, next_line) else None
