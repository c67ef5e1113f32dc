"""Builds frozen dataclasses at the speed of plain ones. A diff needs many thousands."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import field, fields, make_dataclass
from typing import Any, TypeVar, cast

_Class = TypeVar("_Class", bound=Callable[..., object])


def quick_constructor(frozen: _Class) -> _Class:
    """Called like `frozen`, a frozen dataclass with slots and plain defaults, and gives an instance of it.

    A frozen class sets each field through `object.__setattr__`, which is ten times slower than assigning it.
    This fills an unfrozen class with the same slots, and then changes the object's class.
    """
    target: Any = frozen

    def freeze(self: object) -> None:
        self.__class__ = target

    unfrozen = make_dataclass(
        target.__name__,
        [(f.name, f.type, field(default=f.default)) for f in fields(target)],
        bases=target.__bases__,
        namespace={"__post_init__": freeze, "__doc__": "Becomes frozen when it is filled."},
        repr=False,
        eq=False,
        slots=True,
    )
    return cast(_Class, unfrozen)
