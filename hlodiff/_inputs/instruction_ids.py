"""Renumbers the instructions of an old `HloModuleProto`, so that a new jaxlib can read it.

Until 2025, ids ran through a whole module. Since then they count within a computation, and XLA sizes each
computation by its largest id. With the old ids, that takes memory for computations times instructions.
"""

from __future__ import annotations

from typing import Any

from hlodiff._inputs.protobuf_schema import Schema

_LOCAL_BITS = 32  # the computation's id stands above these
# The fields that hold ids. Protobuf carries all others along unread.
SCHEMA = Schema(
    {
        "Module": "computations:3:Computation* schedule:7:Schedule",
        "Computation": "instructions:2:Instruction* id:5:int64 root_id:6:int64",
        "Instruction": "id:35:int64 operand_ids:36:int64* control_predecessor_ids:37:int64*",
        "Schedule": "sequences:1:Scheduled*",
        "Scheduled": "computation_id:1:int64 sequence:2:Sequence",
        "Sequence": "instruction_ids:1:int64*",
    }
)


def counts_locally(module_proto: bytes) -> bool:
    """Whether a module with several computations has the new ids."""
    return _has_new_ids(SCHEMA.message("Module").FromString(module_proto))


def with_local_ids(module_proto: bytes) -> bytes:
    module = SCHEMA.message("Module").FromString(module_proto)
    if _has_new_ids(module):
        return module_proto
    renumbered = {}
    for computation in module.computations:
        base = computation.id << _LOCAL_BITS
        ids = renumbered[computation.id] = {i.id: base + n for n, i in enumerate(computation.instructions)}
        computation.root_id = ids[computation.root_id]
        for instruction in computation.instructions:
            instruction.id = ids[instruction.id]
            for references in (instruction.operand_ids, instruction.control_predecessor_ids):
                references[:] = [ids[before] for before in references]
    for scheduled in module.schedule.sequences:
        order = scheduled.sequence.instruction_ids
        order[:] = [renumbered[scheduled.computation_id][before] for before in order]
    return bytes(module.SerializeToString())


def _has_new_ids(module: Any) -> bool:
    return any(computation.root_id >> _LOCAL_BITS for computation in module.computations)
