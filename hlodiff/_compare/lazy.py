"""A tuple whose items are worked out when they are first read."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

_Item = TypeVar("_Item")


class LazyTuple(Sequence[_Item]):
    """For details that reports show of a few modules only. It is pickled as a plain tuple."""

    __slots__ = ("_source",)

    def __init__(self, make: Callable[[], Iterable[_Item]]) -> None:
        self._source: Callable[[], Iterable[_Item]] | tuple[_Item, ...] = make

    def _items(self) -> tuple[_Item, ...]:
        source = self._source
        if not isinstance(source, tuple):
            source = self._source = tuple(source())
        return source

    def __getitem__(self, index: Any) -> Any:
        return self._items()[index]

    def __iter__(self) -> Iterator[_Item]:
        return iter(self._items())

    def __len__(self) -> int:
        return len(self._items())

    def __eq__(self, other: object) -> bool:
        return self._items() == other

    def __hash__(self) -> int:
        return hash(self._items())

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, (self._items(),)

    def __repr__(self) -> str:
        return repr(self._items())
