"""Normalizes attributes: one spelling each, without noise or defaults."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import lru_cache
from types import MappingProxyType

from hlodiff._ir.form import Attributes, Form, digest, new_form
from hlodiff._ir.shape import Shape
from hlodiff._ir.sources import unquote
from hlodiff._syntax import devices
from hlodiff._syntax.backend_config import canonical_json
from hlodiff._syntax.literals import canonical_literal
from hlodiff._syntax.shapes import with_layouts

_NOISE = frozenset({"origin", "original_value", "origin_recovery_table", "statistics", "async_group_id"})
_NOISY_FRONTEND_ATTRIBUTES = frozenset({"fingerprint_before_lhs", "is_spmd_generated"})
# Their `backend_config` is the address of a Python object, which differs in every process.
_TARGETS_WITH_AN_ADDRESS = frozenset(
    {"xla_python_cpu_callback", "xla_python_gpu_callback", "CustomSPMDPartitioning", "InspectSharding"}
)
ADDRESS = "<address>"

_DEFAULTS = {
    **dict.fromkeys(
        (
            "alias_passthrough_params",
            "constrain_layout",
            "custom_call_has_side_effect",
            "indices_are_sorted",
            "is_composite",
            "is_host_transfer",
            "is_scheduled",
            "is_stable",
            "unique_indices",
            "use_global_device_ids",
        ),
        "false",
    ),
    **dict.fromkeys(
        (
            "buffer_donor",
            "frontend_attributes",
            "input_batching_dims",
            "input_output_alias",
            "lhs_batch_dims",
            "lhs_contracting_dims",
            "operand_batching_dims",
            "output_to_operand_aliasing",
            "replica_groups",
            "rhs_batch_dims",
            "rhs_contracting_dims",
            "scatter_indices_batching_dims",
            "start_indices_batching_dims",
            "window",
        ),
        "{}",
    ),
    **dict.fromkeys(("batch_group_count", "feature_group_count", "num_partitions", "replica_count"), "1"),
    "algorithm": "unset",
    "api_version": "API_VERSION_ORIGINAL",
    "async_execution_thread": '"main"',
    "execution_thread": '"main"',
    "schedule": "SCHEDULE_NONE",
}
_TOPK_DEFAULTS = {**_DEFAULTS, "is_stable": "true", "largest": "true"}

_STRING = r'"[^"\\]*(?:\\.[^"\\]*)*"'
# With an optional closing quote, or an unclosed string would be scanned again from each escaped quote.
_PIECE = re.compile(rf"({_STRING}?)|(?:\s|/\*[^*]*\*/)+", re.DOTALL)
_STRUCTURE = re.compile(rf"{_STRING}?|[{{}}(),]", re.DOTALL)
_SHARDING_METADATA = re.compile(
    rf'({_STRING}?)| ?metadata=\{{(?:{_STRING}|\{{(?:{_STRING}|[^"{{}}])*\}}|[^"{{}}])*\}}'
)
_DEFAULT_WINDOW_FIELD = re.compile(
    r"(?:stride|[lr]hs_dilate)=1(?:x1)*|pad=0_0(?:x0_0)*|rhs_reversal=0(?:x0)*"
)
_MLIR_DICTIONARY = re.compile(r'\{\s*(?:[\w.$]+|"[^"]*")\s*(?:[=,][^\x00-\x08\x0b-\x1f]*)?\}')
_SEPARATOR = re.compile(r", (?:/\*index=\d+\*/)?")
_DESCRIPTOR = re.compile(r"(?<=[{,]descriptor=)\d+")


def make_form(
    opcode: str, shape: Shape, argument: str, attributes: Attributes, callee_keys: tuple[str, ...] = ()
) -> Form:
    literal = canonical_literal(argument, shape) if opcode == "constant" else ""
    normalized = normalize(attributes, opcode)
    # A fusion's aliasing depends on how its parameters are numbered; the hash adds it afterwards.
    skipped = "output_to_operand_aliasing" if opcode == "fusion" and callee_keys else ""
    hashed = [item for item in normalized.items() if item[0] != skipped]
    key = digest(repr((opcode, shape.text, literal, hashed, callee_keys)))
    return new_form(opcode, shape, argument, literal, attributes, normalized, callee_keys, key)


@lru_cache(maxsize=1 << 10)
def normalize(attributes: Attributes, opcode: str = "") -> Mapping[str, str]:
    normalized, defaults = {}, _TOPK_DEFAULTS if opcode == "topk" else _DEFAULTS
    for key, written in sorted(attributes):
        if key == "backend_config":
            value = _backend_config(written, opcode, unquote(dict(attributes).get("custom_call_target", "")))
        else:
            value = "" if key in _NOISE else _spelled(key, written)
        if value and value != defaults.get(key):
            normalized[key] = value
    return MappingProxyType(normalized)


@lru_cache(maxsize=1 << 10)  # collectives that differ only in their channel have one long list of devices
def _spelled(key: str, written: str) -> str:
    return _SPELLINGS.get(key, _compact)(written)


def normalized_as(form: Form, attributes: Attributes, literal: str = "") -> Form:
    """Prints like `form`, but means what it would with these attributes, and perhaps another literal."""
    other = make_form(form.opcode, form.shape, form.argument, attributes, form.callee_keys)
    key = (
        digest(repr((form.opcode, form.shape.text, literal, dict(other.normalized))))
        if literal
        else other.digest
    )
    return replace(other, attributes=form.attributes, literal=literal or other.literal, digest=key)


def _compact(text: str) -> str:
    """Without comments and blanks, except one blank between two words."""
    if text[:1] in ("'", '"'):
        return '"' + re.sub(r'(["\\])', r"\\\1", unquote(text)).replace("\n", "\\n") + '"'
    if text.isascii() and text.isprintable() and " " not in text and "/*" not in text:
        return text

    def shrink(match: re.Match[str]) -> str:
        start, end = match.span()
        between_words = start and text[start - 1].isalnum() and text[end : end + 1].isalnum()
        return match[1] or (" " if between_words else "")

    return _PIECE.sub(shrink, text)


def _items(braces: str) -> list[str]:
    """The comma-separated items directly inside one pair of braces."""
    items, depth, start = [], 0, 1
    for match in _STRUCTURE.finditer(braces):
        mark = match[0]
        if mark in ("{", "("):
            depth += 1
        elif mark in ("}", ")"):
            depth -= 1
        elif mark == "," and depth == 1:
            items.append(braces[start : match.start()])
            start = match.end()
    return [item for item in (*items, braces[start:-1]) if item]


def _unordered(text: str) -> str:
    text = _compact(text)
    return "{" + ",".join(sorted(_items(text))) + "}" if text[:1] == "{" else text


def _frontend_attributes(text: str) -> str:
    if text[:1] != "{":
        return _compact(text)
    pairs = (item.partition("=") for item in _items(_compact(text)))
    # XLA prints a value that looks like JSON without its quotes.
    kept = {k: _compact(unquote(v)) if v[:2] == '"{' else v for k, _, v in pairs}
    if name := kept.get("async_collective_name"):  # of an instruction, whose number is noise
        kept["async_collective_name"] = re.sub(r"\.\d+", "", name)
    items = [f"{k}={v}" for k, v in sorted(kept.items()) if k not in _NOISY_FRONTEND_ATTRIBUTES]
    return "{" + ",".join(items) + "}"


@lru_cache(maxsize=1 << 10)
def _backend_config(text: str, opcode: str, target: str) -> str:
    if target in _TARGETS_WITH_AN_ADDRESS:
        return ADDRESS
    content = unquote(text)
    if (config := canonical_json(content, opcode, target)) is not None:
        return config
    if _MLIR_DICTIONARY.fullmatch(content):
        compact = _compact(content)
        return _DESCRIPTOR.sub(ADDRESS, compact) if target.startswith("xla_ffi_python_") else compact
    # Opaque bytes. Escaping keeps `\377` apart from a backslash and digits.
    if "\\x" in content:
        return text
    return json.dumps(content) if content else ""


def _window(text: str) -> str:
    parts = _compact(text).strip("{}").split()
    return "{" + " ".join(sorted(p for p in parts if not _DEFAULT_WINDOW_FIELD.fullmatch(p))) + "}"


def _all(word: str) -> Callable[[str], str]:
    """For a list whose default is `word` throughout."""

    def spell(text: str) -> str:
        words = _compact(text).lower().strip("{}")
        return "" if set(words.split(",")) == {word} else f"{{{words}}}"

    return spell


def _shapes(text: str) -> str:
    if '"' not in text:  # this leaves the slower `_compact` little to do
        text = _SEPARATOR.sub(",", text)
    return with_layouts(_compact(text))


_SPELLINGS: dict[str, Callable[[str], str]] = {
    "allow_spmd_sharding_propagation_to_output": _all("false"),
    "allow_spmd_sharding_propagation_to_parameters": _all("false"),
    "buffer_donor": _unordered,
    "channel_id": lambda _: "set",  # the module's hash records which instructions share one
    "entry_computation_layout": _shapes,
    "frontend_attributes": _frontend_attributes,
    "input_output_alias": lambda text: _unordered(text).replace(",may-alias", ""),
    "operand_layout_constraints": _shapes,
    "operand_precision": _all("default"),
    "outfeed_shape": _shapes,
    "output_to_operand_aliasing": _unordered,
    "padding": lambda text: "x".join(re.sub(r"^(-?\d+_-?\d+)_0$", r"\1", d) for d in text.split("x")),
    "replica_groups": lambda text: devices.replica_groups(_compact(text)),
    "sharding": lambda text: devices.tile_assignments(_SHARDING_METADATA.sub(r"\1", _compact(text))),
    "slice": lambda text: re.sub(r"(\[\d+:\d+):1\]", r"\1]", _compact(text)),
    "type": lambda text: "" if text in ("FLOAT", "SIGNED", "UNSIGNED") else text,  # a comparison's default
    "window": _window,
}
