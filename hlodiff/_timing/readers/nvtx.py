"""The NVTX ranges that XLA opens around modules and instructions."""

from __future__ import annotations

import re
from functools import lru_cache

from hlodiff._timing.events import Label, Origin, program_id


@lru_cache(maxsize=1 << 16)
def range_label(text: str) -> Label | None:
    """What a range names: a module, with an empty op, or an instruction. None for anyone else's range."""
    is_thunk = "Thunk:#" in text
    if not is_thunk and "XlaModule:#" not in text:
        return None
    op = _field("hlo_op", text) if is_thunk else ""
    origin = Origin(_field("hlo_module", text), program_id(_field("program_id", text)))
    return Label(origin, op, "") if op or origin.module else None


def _field(key: str, text: str) -> str:
    # The last one: `name=` comes first and may hold anything.
    found = re.findall(f"[#,]{key}=([^,#]+)", text)
    return str(found[-1]) if found else ""
