"""Writes out what HLO's shorthands leave implicit, as XLA's parser does."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

from hlodiff._ir.form import Form
from hlodiff._ir.model import Computation, Instruction
from hlodiff._ir.opcodes import ELEMENTWISE, NATIVE_ASYNC
from hlodiff._ir.shape import UNKNOWN_SHAPE, Shape, array_shape, tuple_shape
from hlodiff._syntax.spelling import make_form, normalized_as

# These stay on the `async-start`; every other attribute describes the wrapped operation.
_OF_THE_WRAPPER = frozenset(
    {
        "async_execution_thread",
        "backend_config",
        "frontend_attributes",
        "output_to_operand_aliasing",
        "sharding",
    }
)


@lru_cache(maxsize=1 << 12)
def _element_form(shape: Shape, index: int) -> Form:
    return make_form("get-tuple-element", shape, "", (("index", str(index)),))


def element_form(of: Shape, index: int) -> Form:
    """The get-tuple-element that `%t#index` stands for."""
    return _element_form(of.elements[index] if index < len(of.elements) else UNKNOWN_SHAPE, index)


def with_inferred_shape(form: Form, operands: Sequence[Instruction]) -> Form:
    shapes = [operand.shape for operand in operands]
    shape = UNKNOWN_SHAPE
    if UNKNOWN_SHAPE in shapes:
        return form
    if form.opcode == "tuple":
        shape = tuple_shape(shapes)
    elif form.opcode == "get-tuple-element" and shapes and form.integers("index"):
        shape = element_form(shapes[0], form.integers("index")[0]).shape
    elif form.opcode in ("compare", "is-finite") and shapes:
        shape = array_shape("pred", list(map(str, shapes[0].dimensions)))
    elif (form.opcode in ELEMENTWISE or form.opcode == "copy") and shapes:
        shape = shapes[min(1, len(shapes) - 1)]  # the first operand of a select or clamp is no guide
    return make_form(form.opcode, shape, form.argument, form.attributes, form.callee_keys)


def is_async_start(form: Form) -> bool:
    """Whether this is sugar like `slice-start`, rather than an opcode of its own."""
    base, _, stage = form.opcode.rpartition("-")
    elements = form.shape.elements
    if stage != "start" or base in ("async", "copy") or len(elements) < 2 or not elements[0].is_tuple:
        return False
    if base not in NATIVE_ASYNC or base == "all-reduce" or not elements[1].is_tuple:
        return True
    # With several operands, both readings have one shape. The releases that wrap these write this field.
    return "communication_domain" in dict(form.attributes).get("backend_config", "")


def without_repeats(wrapped: Form, wrapper: Form) -> Form:
    """The wrapped operation without what its `async-start` says too, since the sugar prints only that."""
    repeated = {
        key
        for key in _OF_THE_WRAPPER
        if key in wrapped.normalized and wrapped.normalized[key] == wrapper.normalized.get(key)
    }
    inner, outer = wrapped.config(), wrapper.config()
    if inner and all(key in outer and outer[key] == value for key, value in inner.items()):
        repeated.add("backend_config")
    kept = tuple(attribute for attribute in wrapped.attributes if attribute[0] not in repeated)
    return normalized_as(wrapped, kept) if repeated else wrapped


def async_start(
    name: str, form: Form, operands: Sequence[Instruction], callees: tuple[Computation, ...]
) -> tuple[Form, Computation]:
    outer = tuple(a for a in form.attributes if a[0] in _OF_THE_WRAPPER)
    inner = tuple(a for a in form.attributes if a[0] not in _OF_THE_WRAPPER)
    parameters = tuple(
        Instruction(f"{name}.operand.{n}", make_form("parameter", operand.shape, str(n), ()), (), (), (), "")
        for n, operand in enumerate(operands)
    )
    wrapped = make_form(
        form.opcode.removesuffix("-start"), form.shape.elements[1], "", inner, form.callee_keys
    )
    root = Instruction(f"{name}.wrapped", wrapped, parameters, callees, (), "")
    thread = form.normalized.get("async_execution_thread")
    body = Computation(name, (*parameters, root), root, (("execution_thread", thread),) if thread else ())
    return make_form("async-start", form.shape, "", outer, ("calls",)), body


def continues_async(form: Form, operands: Sequence[Instruction]) -> bool:
    started = bool(operands) and operands[0].opcode in ("async-start", "async-update")
    return started and form.opcode.endswith(("-update", "-done"))


def async_continuation(form: Form) -> Form:
    """Older text repeats the start's callee and thread on each later step."""
    attributes = tuple(a for a in form.attributes if a[0] != "async_execution_thread")
    return make_form("async-" + form.opcode.rpartition("-")[2], form.shape, "", attributes)
