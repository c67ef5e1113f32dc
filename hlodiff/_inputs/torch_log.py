"""The output of `PT_XLA_DEBUG=1`, which may be mixed with anything else that the program printed."""

from __future__ import annotations

import re
from collections import Counter
from typing import NamedTuple

from hlodiff._inputs.files import File

_LINE = re.compile(r"(?<!Post )(Compilation|Execution) Analysis: +([^\n]*)")
_HASH = re.compile(r"Graph Hash: *([0-9a-f]+)")


class Log(NamedTuple):
    """Everything is keyed by graph hash."""

    source: str
    compiles: Counter[str]
    executions: Counter[str]
    causes: dict[str, str]  # in the log's own words


def is_log(file: File) -> bool:
    return _LINE.search(file.text_head()) is not None


def read_log(file: File) -> Log:
    log = Log(file.label, Counter(), Counter(), {})
    previous: dict[str, str] = {}
    cause: dict[str, str] = {}
    for kind, text in _LINE.findall(file.text()):
        if found := _HASH.match(text):
            (log.compiles if kind == "Compilation" else log.executions)[found[1]] += 1
            if kind in cause:
                log.causes.setdefault(found[1], cause[kind])
        elif previous.get(kind) == f"{kind} Cause" and not text.startswith(("===", kind)):
            cause[kind] = text.strip()
        previous[kind] = text.strip()
    return log
