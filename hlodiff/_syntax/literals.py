"""One spelling for constants: `1`, `1.0` and `1e0` are the same f32."""

from __future__ import annotations

import re
import struct

from hlodiff._ir.form import ELIDED
from hlodiff._ir.shape import Shape

_SHOWN = 16  # elements
_BLANK = re.compile(r"/\*[^*]*\*/|\s+")
_NUMBER = re.compile(r"(?<![\w.])-?\d[\d.]*(?:[eE][+-]?\d+)?")
# Each type with the digits that tell any two of its values apart.
_DIGITS = {"f32": 9, "c64": 9, "f16": 5, "bf16": 4}


def canonical_literal(text: str, shape: Shape) -> str:
    text = _BLANK.sub("", text)
    if "..." in text:
        return ELIDED if text in (ELIDED, "...") else text
    element_type = shape.element_type
    if element_type == "pred":
        return text.replace("true", "1").replace("false", "0")
    if shape.is_tuple:
        return _NUMBER.sub(lambda m: re.sub(r"\.0*$", "", m[0]), text)
    if element_type.startswith(("f", "bf", "c")):
        # Only small literals are ever shown, and finding the shortest spelling is slow.
        most_digits = _DIGITS.get(element_type, 0) if shape.count <= _SHOWN else 0
        return _NUMBER.sub(lambda m: _float(m[0], element_type, most_digits), text)
    return text


def _float(text: str, element_type: str, most_digits: int) -> str:
    """The value that the type holds for this text, shortened if `most_digits` or fewer tell it apart."""
    if text == "-0":  # XLA's parser takes this for the integer 0, so a reprinted module loses the sign
        return "0"
    try:
        value = _rounded(float(text), element_type)
        for digits in range(1, most_digits + 1):
            short = float(f"{value:.{digits}g}")
            if _rounded(short, element_type) == value:
                value = short
                break
    except (ValueError, OverflowError):
        return text
    return repr(value) if repr(value) == "-0.0" else repr(value).removesuffix(".0")


def _rounded(value: float, element_type: str) -> float:
    if element_type == "bf16":
        (bits,) = struct.unpack("<I", struct.pack("<f", value))
        nearest_even = (bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000
        value = struct.unpack("<f", struct.pack("<I", nearest_even))[0]
    elif element_type in _DIGITS:
        code = "<e" if element_type == "f16" else "<f"
        value = struct.unpack(code, struct.pack(code, value))[0]
    return value
