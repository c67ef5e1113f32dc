"""Protobuf classes for the few fields that are read from a message.

They are built from descriptors, so that no generated code ties us to one protobuf release.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import Any


class Schema:
    """Each message is declared as `name:number:type ...`; a star marks a repeated field."""

    def __init__(self, messages: Mapping[str, str]) -> None:
        self._messages = messages

    @cached_property
    def _pool(self) -> Any:
        from google.protobuf import descriptor_pb2, descriptor_pool

        file = descriptor_pb2.FileDescriptorProto(name="hlodiff.proto", package="hlodiff", syntax="proto2")
        for name, declarations in self._messages.items():
            message = file.message_type.add(name=name)
            for declaration in declarations.split():
                label, number, kind = declaration.removesuffix("*").split(":")
                field: Any = message.field.add(name=label, number=int(number))
                field.label = field.LABEL_REPEATED if declaration.endswith("*") else field.LABEL_OPTIONAL
                if kind in self._messages:
                    field.type, field.type_name = field.TYPE_MESSAGE, f".hlodiff.{kind}"
                else:
                    field.type = getattr(field, f"TYPE_{kind.upper()}")
        pool = descriptor_pool.DescriptorPool()
        pool.AddSerializedFile(file.SerializeToString())
        return pool

    def message(self, name: str) -> Any:
        """The class of one message."""
        from google.protobuf import message_factory

        return message_factory.GetMessageClass(self._pool.FindMessageTypeByName(f"hlodiff.{name}"))
