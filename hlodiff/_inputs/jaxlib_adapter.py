"""All use of jaxlib, whose HLO entry points move between releases. Text input never comes here."""

from __future__ import annotations

from importlib import import_module
from typing import Any

from hlodiff._errors import HloDiffError

_HOMES = ("jaxlib._hlo", "jaxlib._jax", "jaxlib.xla_extension")  # newest first
_FIELD_1 = b"\n"  # the tag of a string or message in field 1


def _entry_point(name: str, source: str) -> Any:
    for home in _HOMES:
        try:
            return getattr(import_module(home), name)
        except (ImportError, AttributeError):
            continue
    raise HloDiffError(
        f"{source}: reading an HLO protobuf needs jaxlib. Install hlodiff's jax extra "
        "(`pip install jax` is enough), or dump text with --xla_dump_hlo_as_text."
    )


def module_text_from_proto(module_proto: bytes, source: str) -> str:
    """The text of a serialized `HloModuleProto`."""
    module_type = _entry_point("HloModule", source)
    try:
        return str(module_type.from_serialized_hlo_module_proto(module_proto).to_string())
    except Exception as error:  # jaxlib's error types move too
        cause = str(error).partition("\n")[0][:200]
        raise HloDiffError(
            f"{source}: jaxlib cannot read this HLO protobuf ({cause}). "
            "Use the jaxlib that wrote it, or dump text."
        ) from None


def module_text_from_file(content: bytes, source: str) -> str:
    """A dump holds an `HloProto`, whose field 1 is the module; a bare module has its name there."""
    first = _first_field(content)
    return module_text_from_proto(first if first.startswith(_FIELD_1) else content, source)


def _first_field(message: bytes) -> bytes:
    """The content of field 1, whose length is a varint of at most five bytes."""
    if not message.startswith(_FIELD_1):
        return b""
    length = 0
    for place, byte in enumerate(message[1:6]):
        length |= (byte & 0x7F) << 7 * place
        if byte < 0x80:
            return message[place + 2 : place + 2 + length]
    return b""


def is_jax_object(value: object) -> bool:
    return callable(getattr(value, "as_text", None))


def is_lowered(value: object) -> bool:
    return callable(getattr(value, "compile", None))


def text_of(value: Any) -> str:
    """The HLO of a `Lowered`, before optimization, or of a `Compiled`, after it."""
    if is_lowered(value):
        try:
            text = value.as_text(dialect="hlo", debug_info=True)
        except TypeError:  # older releases have no `debug_info`
            text = value.as_text(dialect="hlo")
    else:
        text = value.as_text()
    if not isinstance(text, str):
        raise HloDiffError("this back end gives no HLO text. Dump it with XLA_FLAGS=--xla_dump_to=DIR.")
    return text
