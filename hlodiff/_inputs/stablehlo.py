"""StableHLO, which jaxlib converts to the unoptimized HLO that the compiler would get."""

from __future__ import annotations

import re
from collections.abc import Iterator

from hlodiff._inputs.jaxlib_adapter import module_text_from_mlir
from hlodiff._inputs.module_texts import ModuleText, looks_like_hlo
from hlodiff._inputs.pasted import cleaned, line_prefix
from hlodiff._ir.form import ELIDED, digest
from hlodiff._ir.model import Module
from hlodiff._syntax.reader import read_module

BYTECODE_MAGIC = b"ML\xefR"
_OPENING = re.compile(r'(?<![\w.#"])module (?:@|attributes |\{)|"builtin\.module"\(')
_MODULE = re.compile(rf"^(?:{_OPENING.pattern})", re.M)
_FIRST_LINE = re.compile(rf"^[ \t]*(?:#\w+ = |func\.func |{_OPENING.pattern})", re.M)
_LAST_LINE = re.compile(r"^[ \t]*(?:\}|#\w+ = |#-\}).*", re.M)
_ALIAS = re.compile(r"^[ \t]*(#\w+) = ", re.M)
_NAME = re.compile(r'module @"?([^\s"]+)')
_DEVICE_COUNT = re.compile(r"mhlo\.num_(partitions|replicas) = (\d+)")
# MLIR leaves out large constants, as HLO text does. They cross the conversion as calls of this name.
_PLACEHOLDER = "hlodiff_elided"
# So do weights, which would take minutes to print as numbers. A digest keeps them comparable.
_LEAST_WEIGHT_DIGITS = 50_000
_ELIDED = re.compile(
    r"(?:stablehlo|mhlo)\.constant "
    rf'(?:dense_resource<__elided__>|dense<"(0x[^"]{{{_LEAST_WEIGHT_DIGITS},}})">) : '
)
_CONVERTED_PLACEHOLDER = re.compile(rf'custom-call\(\), custom_call_target="{_PLACEHOLDER}"')

# PyTorch/XLA prints locations for people to read, in a form that MLIR's parser refuses.
_PLACE = r"([^\s\"#]+):(\d+):(\d+)"
_PRETTY = rf'\[unknown\]|#loc\d*|"[^"\n]*"(?:\(#loc\d*\))?|{_PLACE}'
_PRETTY_ALIAS = re.compile(r"^(#loc\d*) = (.*(?:\n at .*)?)$", re.M)
_PRETTY_AT_END = re.compile(rf"(?<=[^\s=,]) ({_PRETTY})$", re.M)
_PRETTY_ARGUMENT = re.compile(rf"(%\w+: [^%\s]+(?: \{{[^%\n]*\}})?) ({_PRETTY})(?=[,)])")


def is_stablehlo(text: str) -> bool:
    return "func.func" in text and ("stablehlo." in text or "mhlo." in text) and not looks_like_hlo(text)


def module_texts(text: str) -> list[ModuleText]:
    """Each module, without the prose or log lines around it."""
    text = cleaned(text)
    opening = _OPENING.search(text)
    if opening and (prefix := line_prefix(text, opening.start())):
        text = prefix.sub("", text)
    texts, line, previous = [], 1, 0
    later_starts = list(_later_starts(text))
    for start, stop in zip([0, *later_starts], [*later_starts, len(text)]):
        first = _FIRST_LINE.search(text, start, stop)
        start = first.start() if first else start
        ends = [last.end() for last in _LAST_LINE.finditer(text, start, stop)]
        line += text.count("\n", previous, start)
        texts.append(ModuleText(text[start : ends[-1] if ends else stop], line))
        previous = start
    return texts


def _later_starts(text: str) -> Iterator[int]:
    """Where each later module starts. `#loc` aliases stand before and after one, so a repeated one tells."""
    start = 0
    for module in list(_MODULE.finditer(text))[1:]:
        cut, seen = module.start(), set()
        for alias in _ALIAS.finditer(text, start, module.start()):
            if alias[1] in seen:
                cut = alias.start()
                break
            seen.add(alias[1])
        yield (start := cut)


def name_in(text: str) -> str:
    found = _NAME.search(text)
    return found[1] if found else ""


def read_stablehlo(content: str | bytes, source: str, first_line: int = 1) -> Module:
    if isinstance(content, bytes):
        return read_module(module_text_from_mlir(content, source), source)
    mlir = _ELIDED.sub(_placeholder, content)
    text = _CONVERTED_PLACEHOLDER.sub(f"constant({ELIDED})", module_text_from_mlir(mlir, source, first_line))
    header, _, rest = text.partition("\n")
    # The conversion goes through a protobuf, which has no place for these.
    counts = dict(_DEVICE_COUNT.findall(content))
    header += f", num_partitions={counts.get('partitions', 1)}, replica_count={counts.get('replicas', 1)}"
    return read_module(f"{header}\n{rest}", source)


def _placeholder(constant: re.Match[str]) -> str:
    config = f' {{backend_config = "digest {digest(constant[1])}"}}' if constant[1] else ""
    return f"stablehlo.custom_call @{_PLACEHOLDER}(){config} : () -> "


def with_standard_locations(text: str) -> str:
    """PyTorch/XLA's StableHLO as MLIR reads it. Every line keeps its number."""
    text = _PRETTY_ALIAS.sub(lambda m: f"{m[1]} = loc({_location(m[2])})", text)
    text = _PRETTY_ARGUMENT.sub(lambda m: f"{m[1]} loc({_location(m[2])})", text)
    text = _PRETTY_AT_END.sub(lambda m: f" loc({_location(m[1])})", text)
    # MLIR wants an alias defined before a location that is built from it, and half of them come last.
    aliases = re.compile(r"^#loc\d* = loc\(.*(?:\n at .*)?", re.M)
    definitions = " ".join(found.replace("\n", "") for found in aliases.findall(text))
    return f"{definitions} " + aliases.sub(lambda m: "\n" * m[0].count("\n"), text)


def _location(pretty: str) -> str:
    if "\n at " in pretty:
        return f"callsite({pretty})"
    if pretty.startswith(("#", '"')):
        return pretty
    place = re.fullmatch(r'([^"]+):(\d+):(\d+)', pretty)
    return '"{}":{}:{}'.format(place[1].replace("\\", "/"), place[2], place[3]) if place else "unknown"
