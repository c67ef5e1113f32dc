"""The options that a jaxlib has, and their defaults, from the protobuf descriptor inside its library."""

from __future__ import annotations

import mmap
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from hlodiff._experiments.compiler import CompileError, Compiler

_DESCRIPTOR_START = b"\n\rxla/xla.proto\x12\x03xla"
_LONGEST_DESCRIPTOR = 1 << 20  # bytes; real ones are far shorter
_VARINT, _LENGTH_DELIMITED = 0, 2  # protobuf's wire types
_MESSAGE_TYPE = 4  # the field of a file's descriptor
_DEBUG_OPTIONS = (3, 3)  # the fields that lead to them in CompileOptions


@dataclass(frozen=True)
class Option:
    name: str
    default: str  # as a flag spells it
    others: tuple[str, ...]  # values worth a try: the opposite, an enum's other values, a list less one entry


def options_of(compiler: Compiler) -> dict[str, Option]:
    answer = compiler.ask({"task": "defaults"})
    serialized = bytes.fromhex(answer["options"])
    for number in _DEBUG_OPTIONS:
        serialized = next((content for n, content in _fields(serialized) if n == number), b"")
    defaults = _message_class(_descriptor(answer["library"])).FromString(serialized)
    found = (_option(field, getattr(defaults, field.name)) for field in defaults.DESCRIPTOR.fields)
    return {option.name: option for option in found}


def _option(field: Any, value: Any) -> Option:
    if isinstance(value, bool):
        return Option(field.name, str(value).lower(), (str(not value).lower(),))
    if field.enum_type is None:
        return Option(field.name, str(value), ())
    names = {v.number: v.name for v in field.enum_type.values}
    if isinstance(value, int):
        return Option(field.name, names[value], tuple(n for number, n in names.items() if number != value))
    entries = [names[number] for number in value]
    return Option(
        field.name, ",".join(entries), tuple(",".join(e for e in entries if e != out) for out in entries)
    )


def _descriptor(library: str) -> Any:
    from google.protobuf.descriptor_pb2 import DescriptorProto

    with open(library, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        start = content.find(_DESCRIPTOR_START)
        # Nothing marks its end, so it cannot be parsed as a whole.
        fields = _fields(content[start : start + _LONGEST_DESCRIPTOR] if start >= 0 else b"")
        messages = (DescriptorProto.FromString(text) for number, text in fields if number == _MESSAGE_TYPE)
        for message in messages:
            if message.name == "DebugOptions":
                return message
    raise CompileError("its library does not describe its options")


def _message_class(described: Any) -> Any:
    """With only the fields that a flag can set, and that need no other file's types."""
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    file = descriptor_pb2.FileDescriptorProto(name="options.proto", package="xla")
    message = file.message_type.add(name=described.name, enum_type=described.enum_type)
    enums = {f".xla.{described.name}.{enum.name}" for enum in described.enum_type}
    for field in described.field:
        if field.type_name in enums or not (field.type_name or field.label == field.LABEL_REPEATED):
            kept = message.field.add(name=field.name, number=field.number, type=field.type, label=field.label)
            if field.type_name:
                kept.type_name = field.type_name
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(f"xla.{described.name}"))


def _fields(message: bytes) -> Iterator[tuple[int, bytes]]:
    """The number and content of each field that has a length, up to the first of a fixed width."""
    position = 0
    while position < len(message):
        tag, position = _varint(message, position)
        number, wire_type = divmod(tag, 8)
        if wire_type not in (_VARINT, _LENGTH_DELIMITED):
            return
        length, position = _varint(message, position)
        if wire_type == _LENGTH_DELIMITED:
            yield number, message[position : position + length]
            position += length


def _varint(message: bytes, position: int) -> tuple[int, int]:
    value = 0
    for count, byte in enumerate(message[position : position + 10]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value, position + count + 1
    return value, len(message)
