"""One spelling for each `backend_config`.

XLA's own are protobuf messages printed as JSON, whose defaults come and go between releases. Any other
belongs to a user's kernel, which may read every byte of it, so nothing is dropped from those.
"""

from __future__ import annotations

import json
import re
from typing import Any

# Cost estimates, and records of which pass made an instruction.
_NOISE = frozenset({"reification_cost", "is_spmd_generated", "fusion_formation_source"})
# A custom call's JSON is XLA's if it has one of these, or if its target starts with two underscores.
_XLA_FIELD = re.compile(
    r"operation_queue_id|wait_on_operation_queues|force_earliest_schedule|outer_dimension_partitions"
    r"|(?:gemm|cudnn_\w+|fusion|collective|custom_call)_backend_config|onednn_\w+_config"
    r"|custom_call_config|flag_configs|scoped_memory_configs"
)
# Optional numbers, whose presence XLA tests: algorithm 0 is a choice, and no algorithm is none.
_OPTIONAL = frozenset(
    {
        *("selected_algorithm", "workspace_size", "lhs_stride", "rhs_stride", "loop_index"),
        *("boolean_value", "integer_value", "integer"),
    }
)
_OPTIONAL_WITHIN = {"dynamic_variables": ("init", "step")}
# XLA tests the presence of most nested messages. It reads these alike when absent and when empty.
_SAME_WHEN_EMPTY = frozenset(
    {
        *("collective_backend_config", "fusion_backend_config", "fusion_config", "precision_config"),
        *("dot_dimension_numbers", "aliasing_operands", "tuning_knobs"),
    }
)
_PAYLOADS = frozenset({"opaque", "attributes", "body", "serialized_graph"})
# The zero of an enum is printed by name. Most are named after their field; these are not.
_ENUM_ZEROS = {
    "epilogue": "DEFAULT",
    "backend": "DEFAULT",
    "algorithm": "ALG_UNSET",
    "math_type": "DEFAULT_MATH",
}
_ZERO_ENDINGS = ("_INVALID", "_UNSPECIFIED", "_DEFAULT")
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,19}")


def canonical_json(content: str, opcode: str, target: str) -> str | None:
    """None if the content is no JSON object."""
    try:
        config = json.loads(content)
        if not isinstance(config, dict):
            return None
        foreign = opcode.startswith("custom-call") and not target.startswith("__")
        if not foreign or any(map(_XLA_FIELD.fullmatch, config)):
            config = _without_defaults(config, "")
        # XLA's printer sorts the keys in a dump, and not in `as_text()`.
        return json.dumps(config, sort_keys=True, separators=(",", ":")) if config else ""
    except (ValueError, RecursionError):
        return None


def _without_defaults(value: Any, field: str) -> Any:
    if isinstance(value, list):
        return [_without_defaults(item, field) for item in value]
    if isinstance(value, dict):
        pruned = ((key, _without_defaults(item, key)) for key, item in value.items() if key not in _NOISE)
        return {key: item for key, item in pruned if not _is_default(key, item, field)}
    if isinstance(value, str) and field not in _PAYLOADS and _INTEGER.fullmatch(value):
        return int(value)  # protobuf quotes 64-bit integers
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _is_default(field: str, value: Any, parent: str) -> bool:
    # A number as a key is an entry of a map, which has no defaults.
    if field in _OPTIONAL or field in _OPTIONAL_WITHIN.get(parent, ()) or field.isdigit():
        return False
    if isinstance(value, dict):
        return not value and field in _SAME_WHEN_EMPTY
    if isinstance(value, str) and value:
        kind = field.rpartition("_")[2].upper()
        return value == _ENUM_ZEROS.get(field) or value.endswith(tuple(kind + end for end in _ZERO_ENDINGS))
    return not value
