"""All use of jaxlib, whose HLO entry points move between releases. HLO text never comes here."""

from __future__ import annotations

import re
from functools import cache
from importlib import import_module
from typing import Any

from hlodiff._errors import HloDiffError, TextError
from hlodiff._ir.kernels import Backend

_JAXLIB_MODULES = ("jaxlib._hlo", "jaxlib._jax", "jaxlib.xla_extension")  # newest first
_BACKENDS: dict[str, Backend] = {"cpu": "cpu", "tpu": "tpu", "gpu": "gpu", "cuda": "gpu", "rocm": "gpu"}
_FIELD_1 = b"\n"  # the tag of a string or message in field 1
_NEEDS_JAX = "Install hlodiff's jax extra (`pip install jax` is enough)"
_LONGEST_CAUSE = 200  # characters of jaxlib's message, which may quote the whole module
_TWO_COMPUTATIONS = """HloModule m
f {
  ROOT a = f32[] constant(0)
}
ENTRY e {
  ROOT b = f32[] call(), to_apply=f
}"""
_MLIR_PLACE = re.compile(r'(?:loc\("-"|<unknown>|-):(\d+):(\d+)\)?: (?:error: )?(.*)')


def _entry_point(name: str, problem: str) -> Any:
    for module in _JAXLIB_MODULES:
        try:
            return getattr(import_module(module), name)
        except (ImportError, AttributeError):
            continue
    raise HloDiffError(problem)


def _cause(error: Exception) -> str:
    if isinstance(error, MemoryError):
        raise error
    return str(error).strip().partition("\n")[0][:_LONGEST_CAUSE]


def module_text_from_proto(module_proto: bytes, source: str) -> str:
    """The text of a serialized `HloModuleProto`."""
    problem = (
        f"{source}: reading an HLO protobuf needs jaxlib. {_NEEDS_JAX}, or dump with --xla_dump_hlo_as_text."
    )
    module_type = _entry_point("HloModule", problem)
    from hlodiff._inputs.instruction_ids import with_local_ids

    try:
        if _wants_local_ids():
            module_proto = with_local_ids(module_proto)
        return str(module_type.from_serialized_hlo_module_proto(module_proto).to_string())
    except Exception as error:  # jaxlib's error types move too
        raise HloDiffError(
            f"{source}: jaxlib cannot read this HLO protobuf ({_cause(error)}). "
            "Use the jaxlib that wrote it, or dump text."
        ) from None


@cache
def _wants_local_ids() -> bool:
    from hlodiff._inputs.instruction_ids import counts_locally

    sample = _entry_point("hlo_module_from_text", "this jaxlib has no HLO parser")(_TWO_COMPUTATIONS)
    return counts_locally(sample.as_serialized_hlo_module_proto())


def module_text_from_mlir(mlir: str | bytes, source: str, first_line: int = 1) -> str:
    """The HLO of a StableHLO module, given as text or bytecode."""
    problem = (
        f"{source}:{first_line}:1: this looks like StableHLO, which only jaxlib can convert. {_NEEDS_JAX}, "
        "or save lowered.compile().as_text()."
    )
    convert = _entry_point("mlir", problem).mlir_module_to_xla_computation
    options = _entry_point("HloPrintOptions", problem)()
    options.print_large_constants = True  # or two modules that differ in one would be the same
    try:
        return str(
            convert(mlir, use_tuple_args=False, return_tuple=False).get_hlo_module().to_string(options)
        )
    except Exception as error:
        place = _MLIR_PLACE.search(str(error)) if isinstance(mlir, str) else None
        cause = place[3][:_LONGEST_CAUSE] if place else _cause(error)
        raise TextError(
            f"this looks like StableHLO, but jaxlib cannot convert it ({cause}). "
            "Check that it is whole and use the jax that wrote it, or save lowered.compile().as_text().",
            first_line + int(place[1]) - 1 if place else first_line,
            int(place[2]) if place else 1,
            source,
        ) from None


def module_text_from_file(content: bytes, source: str) -> str:
    """Field 1 leads from an `HloSnapshot` to its `HloProto`, from there to the module, and to its name."""
    for _ in range(2):
        first = _first_field(content)
        content = first if first.startswith(_FIELD_1) else content
    return module_text_from_proto(content, source)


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


def device_of(compiled: Any) -> tuple[Backend, str]:
    """The back end of a `Compiled` and the name of its chip, as far as it tells."""
    try:
        device = compiled.runtime_executable().local_devices()[0]
        return _BACKENDS.get(device.platform, "unknown"), str(device.device_kind)
    except (AttributeError, LookupError, NotImplementedError, RuntimeError):  # compiled without a device
        return "unknown", ""
