"""How each form of instruction bears on the values of a program."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

from hlodiff._ir.form import ELIDED, Form
from hlodiff._ir.opcodes import COLLECTIVES, ELEMENTWISE, MOVEMENT, base_opcode, heavy_work

_PASS_THROUGH = MOVEMENT | {"opt-barrier", "add-dependency", "domain", "async-update", "bitcast-convert"}
_ANNOTATIONS = ("Sharding", "AssumeGatherIndicesInBound", "annotate_device_placement", "LayoutConstraint")


class FormClass(NamedTuple):
    # `plain`: one array that depends on its operands alone. `move`: its operand's value, stored otherwise.
    # `library` and `collective`: a heavy call that may bundle several values. `element`: a get-tuple-element.
    # parameter, tuple, reduce, fusion, call, while and conditional are their opcodes. `compute`: all others.
    action: str
    label: str  # what is computed, in any shape or implementation
    identity: str  # equal for clones
    landmark: bool  # heavy work, which compilers keep while they rewrite what lies around it


@lru_cache(maxsize=1 << 14)
def classify(form: Form) -> FormClass:
    form_class = _classified(form)
    is_plain = (
        form_class.action == "compute"
        and form_class.identity
        and not (form.callee_keys or form.shape.elements)
    )
    return form_class._replace(action="plain") if is_plain else form_class


def _classified(form: Form) -> FormClass:
    opcode, work = base_opcode(form), heavy_work(form)
    target = form.string("custom_call_target")
    if opcode in _PASS_THROUGH or opcode.endswith("-done") or target in _ANNOTATIONS:
        return FormClass("move", opcode, form.digest, False)
    if opcode in ELEMENTWISE:
        label = opcode + form.normalized.get("direction", "")
        return FormClass("compute", label, f"{label}{form.shape.count}", False)
    if opcode == "constant":
        identity = f"{form.shape.element_type}{form.shape.count} {form.literal}"
        return FormClass("compute", opcode, "" if form.literal == ELIDED else identity, False)
    actions = {"get-tuple-element": "element", "async": "call"}
    action = actions.get(opcode, opcode)
    if opcode in COLLECTIVES:
        action = "collective" if opcode in ("all-reduce", "all-gather", "reduce-scatter") else "library"
    elif form.opcode == "custom-call" and work in ("matmul", "convolution"):
        action = "library"
    elif action in ("call", "fusion", "while", "conditional"):
        action = action if form.callee_keys else "compute"
    elif action not in ("parameter", "tuple", "element", "reduce"):
        action = "compute"
    unique = (
        opcode in ("rng", "infeed", "recv", "missing") or "custom_call_has_side_effect" in form.normalized
    )
    return FormClass(action, work or opcode, "" if unique else form.digest, work is not None)
