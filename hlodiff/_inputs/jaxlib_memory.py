"""The memory of a JAX `Compiled`, written as XLA would dump it, so that one reader serves both."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from hlodiff._inputs.files import File
from hlodiff._inputs.protobuf_schema import Schema
from hlodiff._ir.shape import HOST_MEMORY

ASSIGNMENT_SUFFIX, REPORT_SUFFIX = "-buffer-assignment.txt", "-memory-usage-report.txt"

_SCHEMA = Schema(
    {
        "Hlo": "module:1:Module assignment:3:Assignment",
        "Module": "computations:3:Computation*",
        "Computation": "instructions:2:Instruction* id:5:int64 root:6:int64",
        "Instruction": "name:1:string opcode:2:string id:35:int64 callees:38:int64*",
        "Assignment": "values:1:Value* allocations:3:Allocation*",
        "Value": "id:1:int64 place:3:Place",
        "Place": "name:2:string path:3:int64* instruction:4:int64",
        "Allocation": (
            "index:1:int64 size:2:int64 thread_local:3:bool parameter:5:bool number:6:int64 live_out:7:bool "
            "colour:8:int64 assigned:9:Assigned* constant:12:bool"
        ),
        "Assigned": "value:1:int64 offset:2:int64 size:3:int64",
    }
)


def memory_file_of(compiled: Any) -> File | None:
    """The buffer assignment; else the totals alone; or None, where the back end tells nothing."""
    try:
        stats = compiled.memory_analysis()
    except (AttributeError, NotImplementedError, RuntimeError):
        return None
    if stats is None:
        return None
    try:
        suffix, lines = ASSIGNMENT_SUFFIX, list(_assignment_lines(*_protos(compiled, stats)))
    except (AttributeError, LookupError, RuntimeError):  # it has none, or one that does not fit its module
        suffix, lines = REPORT_SUFFIX, list(_report_lines(stats))
    return File(f"<Compiled>{suffix}", "".join(f"{line}\n" for line in lines).encode())


def _protos(compiled: Any, stats: Any) -> tuple[Any, Any]:
    if whole := getattr(stats, "serialized_hlo_proto", b""):  # before jax 0.6
        hlo = _SCHEMA.message("Hlo").FromString(whole)
        return hlo.module, hlo.assignment
    module = compiled.runtime_executable().hlo_modules()[0].as_serialized_hlo_module_proto()
    assignment = stats.serialized_buffer_assignment_proto
    return _SCHEMA.message("Module").FromString(module), _SCHEMA.message("Assignment").FromString(assignment)


def _assignment_lines(module: Any, assignment: Any) -> Iterator[str]:
    if not assignment.allocations:
        raise LookupError
    instructions = [i for computation in module.computations for i in computation.instructions]
    names = {i.id: (i.name, list[int]()) for i in instructions}
    # The text does not show what an asynchronous start wraps. Its result is element 1 of the start.
    roots = {computation.id: computation.root for computation in module.computations}
    names.update({roots[i.callees[0]]: (i.name, [1]) for i in instructions if i.opcode == "async-start"})
    places = {value.id: value.place for value in assignment.values}
    yield "BufferAssignment:"
    for allocation in assignment.allocations:
        if allocation.thread_local:
            continue
        traits = {
            f"color {allocation.colour}": allocation.colour,
            f"parameter {allocation.number}": allocation.parameter,
            "constant": allocation.constant,
            "maybe-live-out": allocation.live_out,
        }
        held = "".join(f", {trait}" for trait, holds in traits.items() if holds)
        yield f"allocation {allocation.index}: size {allocation.size}{held}:"
        for each in allocation.assigned:
            place = places[each.value]
            name, prefix = (place.name, []) if place.name else names[place.instruction]
            path = ",".join(map(str, [*prefix, *place.path]))
            yield f" value: <{each.value} {name}{{{path}}}> (size={each.size},offset={each.offset}):"


def _report_lines(stats: Any) -> Iterator[str]:
    for space, colour, prefix in (("default", 0, ""), ("host", HOST_MEMORY, "host_")):
        parts = ("argument", "output", "temp", "alias")
        *held, shared = (getattr(stats, f"{prefix}{part}_size_in_bytes", 0) for part in parts)
        yield f"Memory Space: {space} (color={colour})"
        yield f"Total bytes: {sum(held) - shared} (from memory_analysis)"
