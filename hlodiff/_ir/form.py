"""Forms: what an instruction is, apart from its name, operands and metadata."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from hashlib import blake2b
from typing import Any

from hlodiff._ir.quick_constructor import quick_constructor
from hlodiff._ir.shape import Shape

ELIDED = "{...}"
_MOST_DIGITS = 9
_INTEGER = re.compile(r"\d{1,18}")
Attributes = tuple[tuple[str, str], ...]


def digest(text: str) -> str:
    return blake2b(text.encode("utf-8", "surrogatepass"), digest_size=16).hexdigest()


def small_number(text: str | None, default: int = 0) -> int:
    """An index, a count or a line number. Anything else, also of absurd length, gives the default."""
    return int(text) if text and text.isdecimal() and len(text) <= _MOST_DIGITS else default


@dataclass(frozen=True, slots=True, eq=False)
class Form:
    """Shared by all instructions that are spelled alike, so work on it is done once."""

    opcode: str
    shape: Shape
    argument: str  # a parameter's number or a constant's literal, as written
    literal: str  # a constant's literal in its one canonical spelling
    attributes: Attributes  # as written, for printing
    normalized: Mapping[str, str]  # the attributes in canonical spelling, without noise or defaults
    callee_keys: tuple[str, ...]  # for each callee, the attribute that names it
    digest: str  # of all that matters here, except a parameter's number

    def respelled(self, argument: str, attributes: Attributes) -> Form:
        """Means the same, but is written with another parameter number or channel."""
        return new_form(
            self.opcode,
            self.shape,
            argument,
            self.literal,
            attributes,
            self.normalized,
            self.callee_keys,
            self.digest,
        )

    @property
    def index(self) -> int:
        """Of a get-tuple-element."""
        return small_number(self.normalized.get("index"))

    def integers(self, key: str) -> list[int]:
        text = self.normalized.get(key)
        return [*map(int, _INTEGER.findall(text))] if text else []

    def string(self, key: str) -> str:
        return self.normalized.get(key, "").strip('"')

    def config(self) -> dict[str, Any]:
        """The `backend_config` as dotted keys, or nothing if it is not JSON."""
        try:
            stack = [("", json.loads(self.normalized.get("backend_config", "{}")))]
        except (ValueError, RecursionError):
            return {}
        flat = {}
        while stack:
            path, value = stack.pop()
            if isinstance(value, dict):
                stack.extend((f"{path}.{key}" if path else key, v) for key, v in value.items())
            elif path:
                flat[path] = value
        return flat

    def setting(self, name: str) -> Any:
        """One `backend_config` value by the end of its key, since releases nest it differently."""
        if name.rpartition(".")[2] not in self.normalized.get("backend_config", ""):
            return None
        return next((v for key, v in self.config().items() if f".{key}".endswith(f".{name}")), None)


new_form = quick_constructor(Form)
