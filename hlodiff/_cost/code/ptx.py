"""The kernels of a PTX file, and the memory that each declares."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

_ENTRY = re.compile(r"^(?:\.\w+ )?\.entry ([\w$]+)", re.MULTILINE)
_ARRAY = re.compile(r"^\s*\.(shared|local) \.align \d+ \.b8\s+[\w$]+\[(\d{1,12})\]", re.MULTILINE)


class PtxKernel(NamedTuple):
    symbol: str
    file: str
    text: str
    shared_bytes: int  # for each block
    local_bytes: int  # for each thread: arrays that LLVM could not keep in registers


def ptx_kernels(file: str, text: str) -> Iterator[PtxKernel]:
    starts = list(_ENTRY.finditer(text))
    for start, limit in zip(starts, [*(match.start() for match in starts[1:]), len(text)]):
        if (end := text.rfind("\n}", start.start(), limit)) >= 0:
            body = text[start.start() : end + 2]
            arrays = _ARRAY.findall(body)
            shared, local = (sum(int(n) for space, n in arrays if space == s) for s in ("shared", "local"))
            yield PtxKernel(start[1], file, body, shared, local)
