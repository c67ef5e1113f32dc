"""Lets results show themselves without importing the renderers, which sit above them."""

from __future__ import annotations

from importlib import import_module
from typing import Any


def renderer(name: str) -> Any:
    """A module of `hlodiff._report`. This is the one place where a lower layer reaches upward."""
    return import_module(f"hlodiff._report.{name}")


class ShowsItself:
    """Gives a result its form in a notebook."""

    __slots__ = ()

    def _repr_html_(self) -> str:
        html: str = renderer("notebook").render(self)
        return html
