"""The NVTX ranges that XLA opens around modules and instructions."""

from __future__ import annotations

import re
from functools import lru_cache

from hlodiff._timing.events import AUTOTUNING, Label, ProgramId, program_id

_COMPILING = re.compile(r"(TSL:)?(XlaAutotuner\w*|XlaPass):#")


@lru_cache(maxsize=1 << 16)
def range_label(text: str) -> Label | None:
    """What a range names: a module, with an empty op, or an instruction. None for anyone else's range."""
    if _COMPILING.match(text):  # all that the compiler runs on the device is a trial
        return Label(AUTOTUNING, "", "")
    is_thunk = "Thunk:#" in text
    if not is_thunk and "XlaModule:#" not in text:
        return None
    op = _field("hlo_op", text) if is_thunk else ""
    origin = ProgramId(_field("hlo_module", text), program_id(_field("program_id", text)))
    return Label(origin, op, "") if op or origin.module else None


def nested(label: Label, identity: object, outer: tuple[Label, object] | None) -> tuple[Label, object]:
    """The label and the module run of a range, given those of the range of XLA's that holds it."""
    if outer and outer[0].origin == AUTOTUNING:
        return outer
    if not label.op:
        return label, identity
    return (outer[0]._replace(op=label.op), outer[1]) if outer else (label, None)


def _field(key: str, text: str) -> str:
    # The last one: `name=` comes first and may hold anything.
    found = re.findall(f"[#,]{key}=([^,#]+)", text)
    return str(found[-1]) if found else ""
