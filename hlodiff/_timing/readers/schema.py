"""The few protobuf fields that are read from XSpace and HloProto.

The classes are built from descriptors, so that no generated code ties us to one protobuf release. A nested
message declared as `bytes` is parsed only if it is needed, and text as `bytes` survives bad UTF-8.
"""

from __future__ import annotations

from functools import cache
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

# `name:number:type`; a star marks a repeated field.
_MESSAGES = {
    "Space": "planes:1:bytes* errors:2:bytes* warnings:3:bytes*",
    "Plane": "name:2:bytes lines:3:bytes* event_types:4:EventEntry* stat_types:5:StatEntry*",
    "EventEntry": "key:1:int64 value:2:EventType",
    "EventType": "name:2:bytes display_name:4:bytes stats:5:bytes*",
    "StatEntry": "key:1:int64 value:2:StatType",
    "StatType": "name:2:bytes",
    "Line": "name:2:bytes timestamp_ns:3:int64 events:4:bytes*",
    # Two views of many XEvents at once; see columns.py.
    "Events": "type:1:int64* offset_ps:2:int64* duration_ps:3:int64* stats:4:bytes*",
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


def _field(declaration: str) -> Any:
    name, number, kind = declaration.removesuffix("*").split(":")
    field: Any = descriptor_pb2.FieldDescriptorProto(name=name, number=int(number))
    field.label = field.LABEL_REPEATED if declaration.endswith("*") else field.LABEL_OPTIONAL
    if kind in _MESSAGES:
        field.type, field.type_name = field.TYPE_MESSAGE, f".hlodiff.{kind}"
    else:
        field.type = getattr(field, f"TYPE_{kind.upper()}")
    return field


@cache
def _pool() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="hlodiff.proto", package="hlodiff", syntax="proto2")
    for name, fields in _MESSAGES.items():
        file.message_type.add(name=name, field=[_field(each) for each in fields.split()])
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(file.SerializeToString())
    return pool


@cache
def message(name: str) -> Any:
    """The class of one of the messages above."""
    return message_factory.GetMessageClass(_pool().FindMessageTypeByName(f"hlodiff.{name}"))


def text(raw: bytes) -> str:
    return raw.decode("utf-8", "backslashreplace")
