"""How a value is spread over devices, in the words of `PartitionSpec` where the dump keeps axis names."""

from __future__ import annotations

import re
from typing import NamedTuple

from hlodiff._ir.form import Form
from hlodiff._ir.model import Module

_BRACES = re.compile(r"\{([^{}]*)\}")
_ONE_SHARDING = re.compile(r"\{(?:[^{}]|\{[^{}]*\})*\}")
# Shardy's attribute, and the named shardings that replaced it.
_NAMED_DIMENSIONS = re.compile(r"(?:<@[\w.]+|\]|\)), ?\[((?:\{[^{}]*\}(?:p\d+)?,? ?)*)\]")
_AXIS = re.compile(r"""\\*["']([^"'\\]+)\\*["']""")
_MESH = re.compile(r"mesh<?\[([^\[\]]+)\]")
_MESH_AXIS = re.compile(rf"{_AXIS.pattern}=(\d{{1,9}})")
_TILES = re.compile(r"devices=\[([\d,]{1,200})\]")


class Sharding(NamedTuple):
    text: str  # canonical; empty if the compiler is free to choose
    axes: tuple[tuple[str, ...], ...] | None = None  # for each dimension; None if the dump has no names

    @property
    def ways(self) -> tuple[int, ...]:
        """Into how many parts each dimension is split. Empty for a value that is not split."""
        tiles = _TILES.search(self.text)
        if not tiles:
            return ()
        counts = [int(n) for n in tiles[1].split(",") if n]
        special = re.search(r"last_tile_dims=\{([^{}]*)\}", self.text)
        extra = special[1].count(",") + 1 if special else int("last_tile_dim_replicate" in self.text)
        return tuple(counts[: len(counts) - extra])

    def __str__(self) -> str:
        if self.axes is not None and any(self.axes):
            names = (", ".join(f'"{axis}"' for axis in dimension) for dimension in self.axes)
            parts = (f"({n})" if len(axes) > 1 else n or "None" for n, axes in zip(names, self.axes))
            return f"P({', '.join(parts)})"
        if split := [f"dimension {d} split {n} ways" for d, n in enumerate(self.ways) if n > 1]:
            return " and ".join(split)
        if "manual" in self.text:
            return "manual"
        return "on one device" if "maximal" in self.text else "replicated" if self.text else "unspecified"


def sharding_of(form: Form) -> Sharding:
    written = dict(form.attributes)
    text = form.normalized.get("sharding", "")
    return Sharding(text, _axes(written.get("frontend_attributes", "")) or _axes(written.get("sharding", "")))


def element_shardings(form: Form) -> list[Sharding]:
    """One for each array of a tuple, or the only one. Empty if there are none."""
    text, written = form.normalized.get("sharding", ""), dict(form.attributes).get("sharding", "")
    if not text.startswith("{{"):
        return [sharding_of(form)] if text else []
    texts, spellings = (_ONE_SHARDING.findall(whole.strip()[1:-1]) for whole in (text, written))
    return [Sharding(element, _axes(spelling)) for element, spelling in zip(texts, spellings)]


def _axes(text: str) -> tuple[tuple[str, ...], ...] | None:
    found = _NAMED_DIMENSIONS.search(text) if "mesh" in text or "sdy" in text else None
    return tuple(tuple(_AXIS.findall(axes)) for axes in _BRACES.findall(found[1])) if found else None


def mesh_of(module: Module) -> tuple[tuple[str, int], ...]:
    """The names and sizes of the mesh's axes. Empty if the dump does not keep them."""
    texts = [dict(module.attributes).get("frontend_attributes", "")]
    texts += (dict(p.form.attributes).get("sharding", "") for p in module.entry.parameters)
    for text in texts:
        if mesh := _MESH.search(text):
            return tuple((name, int(size)) for name, size in _MESH_AXIS.findall(mesh[1]))
    return ()
