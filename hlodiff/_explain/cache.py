"""Results that several explainers ask for, computed once."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import TypeVar
from weakref import WeakKeyDictionary

_Key = TypeVar("_Key")
_Result = TypeVar("_Result")


def cached_weakly(function: Callable[[_Key], _Result]) -> Callable[[_Key], _Result]:
    """Keeps each result as long as its argument lives. The result must not refer to that argument."""
    results: WeakKeyDictionary[_Key, _Result] = WeakKeyDictionary()

    @wraps(function)
    def cached(key: _Key) -> _Result:
        if key not in results:
            results[key] = function(key)
        return results[key]

    return cached
