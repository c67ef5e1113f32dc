"""The few protobuf fields that are read from XSpace and HloProto.

A nested message declared as `bytes` is parsed only if it is needed, and text as `bytes` survives bad UTF-8.
"""

from __future__ import annotations

from functools import cache

from hlodiff._inputs.protobuf_schema import Schema

_MESSAGES = {
    "Space": "planes:1:bytes* errors:2:bytes* warnings:3:bytes*",
    "Plane": "name:2:bytes lines:3:bytes* event_types:4:EventEntry* stat_types:5:StatEntry* stats:6:bytes*",
    "EventEntry": "key:1:int64 value:2:EventType",
    "EventType": "name:2:bytes display_name:4:bytes stats:5:bytes*",
    "StatEntry": "key:1:int64 value:2:StatType",
    "StatType": "name:2:bytes",
    "Line": "name:2:bytes timestamp_ns:3:int64 events:4:bytes*",
    # Two views of many XEvents at once; see columns.py.
    "Events": "type:1:int64* offset_ps:2:int64* duration_ps:3:int64* stats:4:bytes* occurrences:5:int64*",
    "EventStats": "stats:4:StatTypes",
    "StatTypes": "type:1:int64*",
    "Stat": (
        "type:1:int64 real:2:double unsigned:3:uint64 signed:4:int64 text:5:bytes data:6:bytes ref:7:uint64"
    ),
    "Hlo": "module:1:bytes",
    "Module": "computations:3:Computation*",
    "Computation": "instructions:2:Instruction*",
    "Instruction": "name:1:bytes shape:3:Shape",
    "Shape": "type:2:int64 dimensions:3:int64*",
}


message = cache(Schema(_MESSAGES).message)


def text(raw: bytes) -> str:
    return raw.decode("utf-8", "backslashreplace")
