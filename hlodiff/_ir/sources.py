"""Metadata: which line and scope of the user's program an instruction comes from."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Literal, NamedTuple

from hlodiff._ir.form import small_number

Phase = Literal["forward", "backward", "recomputation"]

_STRING = r'"[^"\\]*(?:\\.[^"\\]*)*"'
_FIELD = re.compile(rf"(?<!\w)(\w+)\s*=\s*({_STRING}|[^\s,]*)", re.DOTALL)
_OP_NAME = re.compile(rf"op_name\s*=\s*({_STRING})")
_ROW = re.compile(rf"(\d+)\s+({_STRING}|\{{[^{{}}]*\}})")
_ESCAPE = re.compile(rb"\\([0-7]{1,3}|x[0-9a-fA-F]{1,2}|.)", re.DOTALL)
_LETTER_ESCAPES = dict(zip(b"abfnrtv", b"\a\b\f\n\r\t\v"))
_LIBRARY = re.compile(
    r"(?:^|[/\\])(?:(?:site|dist)-packages|lib[/\\]python[\d.]*|jax[/\\]_src|torch_xla|torch[/\\](?:nn|optim|autograd|utils|_\w+))[/\\]|^<frozen"
)
# jax and Python's own library, which say nothing about what an operation is for.
_JAX_OR_STDLIB = re.compile(
    r"(?:^|[/\\])(?:jax|jaxlib)[/\\]|^<frozen|lib[/\\]python[\d.]*[/\\](?!\w+-packages)"
)
_INSTALL_FOLDER = re.compile(r"^.*(?:site|dist)-packages[/\\]")
# jax_hlo_source_file_canonicalization_regex can strip every folder. Then a file of flax or optax is known
# by its name together with that of a function in it.
_BARE_LIBRARY_FILES = {
    "linear.py": r"(?:Dense|Linear)(?:General)?\.|Embed\.|_?Conv\w*\.|Einsum\.",
    "normalization.py": r"_compute_stats|_normalize",
    "attention.py": r"dot_product_attention_weights|MultiHeadDotProductAttention\.|make_attention_mask",
    "stochastic.py": r"Dropout\.",
    "pooling.py": r"pool$",
    "dtypes.py": r"promote_dtype",
    "axes_scan.py": r"scan\.",
    "train_state.py": r"TrainState\.apply_gradients",
    "base.py": r"with_extra_args_support",
    "transform.py": r"scale(?:_by_\w+)?\.<locals>",
    "update.py": r"apply_updates",
    "numerics.py": r"safe_\w+|abs_sq",
    "linear_algebra.py": r"global_norm",
    "_tree_math.py": r"tree_",
    "_schedule.py": r"\w+_schedule\.",
    "_join.py": r"join_schedules",
    **dict.fromkeys(("_combining.py", "_clipping.py", "_adding.py", "_accumulation.py"), r".*\.update_fn"),
    **dict.fromkeys(("_classification.py", "_regression.py"), r"\w+_(?:cross_entropy|loss|error)"),
}
_DEEPEST_STACK = 1000  # Python's own limit
_TRANSFORM = re.compile(r"\b(?:transpose|jvp|vmap|checkpoint|remat)\(")
_GENERATED_SCOPE = re.compile(
    r"p?jit\(.*|while|body|cond|branch_\d+_fun|closed_call|checkpoint|rematted_computation|"
)


def unquote(text: str) -> str:
    """The content of a C string literal. Other text comes back as it is."""
    if text[:1] not in ("'", '"'):
        return text
    if "\\" not in text:
        return text[1:-1]
    raw = _ESCAPE.sub(_unescape, text[1:-1].encode("utf-8", "backslashreplace"))
    return raw.decode("utf-8", "backslashreplace")


def _unescape(match: re.Match[bytes]) -> bytes:
    code = match[1]
    if code[:1] in b"01234567":
        return bytes([int(code, 8) & 255])
    if len(code) > 1:
        return bytes([int(code[1:], 16)])
    return bytes([_LETTER_ESCAPES.get(code[0], code[0])])


def fields(metadata: str) -> dict[str, str]:
    return {key: unquote(value) for key, value in _FIELD.findall(metadata)}


def op_name(metadata: str) -> str:
    found = _OP_NAME.search(metadata)
    return unquote(found[1]) if found else ""


def scope(metadata: str) -> str:
    """The user's name scopes: `layer1/mlp` for `jit(step)/transpose(jvp(layer1))/mlp/dot_general`."""
    if not metadata:
        return ""
    return _scope(_first_name(op_name(metadata)).rpartition("/")[0])


def _first_name(name: str) -> str:
    """XLA writes the names of merged operations as `a/x;a/y`, or as `a/(x:y)`."""
    name = name.partition("[")[0].partition(";")[0]
    shared, bracket, alternatives = name.partition("/(")
    return f"{shared}/{alternatives.partition(':')[0]}" if bracket and ":" in alternatives else name


@lru_cache(maxsize=1 << 12)
def _scope(path: str) -> str:
    # The backward pass of a checkpoint repeats the scopes around it: `transpose(jvp(a))/jvp(a)/checkpoint`.
    outer, again, inner = path.partition("/jvp(")
    start, transposed, repeated = outer.partition("transpose(")
    if again and transposed:
        once, rest = _scopes(repeated), _scopes(inner)
        if rest[: len(once)] == once:
            return "/".join(_scopes(start) + rest)
    return "/".join(_scopes(path))


def _scopes(path: str) -> list[str]:
    parts = (part if "(" in part else part.rstrip(")") for part in _TRANSFORM.sub("", path).split("/"))
    return [part for part in parts if not _GENERATED_SCOPE.fullmatch(part) and "->" not in part]


def phase(metadata: str) -> Phase:
    """The part of a training step. Whatever is not differentiated, the optimizer too, is `forward`."""
    # Searching the undecoded text is enough, and several times faster.
    if "rematted_computation" in (_first_name(op_name(metadata)) if "/(" in metadata else metadata):
        return "recomputation"
    return "backward" if "transpose(" in metadata else "forward"


@lru_cache(maxsize=1 << 10)
def is_library(path: str) -> bool:
    return _LIBRARY.search(path) is not None


class Frame(NamedTuple):
    """One call on the Python stack. What a release does not record is 0 or empty."""

    file: str
    line: int
    end_line: int = 0
    column: int = 0
    end_column: int = 0
    function: str = ""

    @property
    def location(self) -> str:
        return f"{self.file}:{self.line}"


@dataclass(frozen=True, eq=False)
class Sources:
    """A module's stack-frame tables, kept as text until a line is asked for."""

    tables: tuple[str, ...] = ()

    def user_line(self, metadata: str) -> str | None:
        """`file:line` of the innermost frame that is not inside a library."""
        frames = self.user_frames(metadata)
        return frames[0].location if frames else None

    def user_frames(self, metadata: str) -> tuple[Frame, ...]:
        """The frames that are not inside a library, innermost first."""
        place = _without_op_name(metadata)
        if place not in self._user_frames:
            own = (frame for frame in self._stack(place) if not self._is_library(frame.file))
            self._user_frames[place] = tuple(own)
        return self._user_frames[place]

    def library_line(self, metadata: str) -> str | None:
        """`flax/linen/linear.py:287`, if the innermost frame outside jax itself lies in a library."""
        for frame in self.frames(metadata):
            if not self._is_library(frame.file):
                return None
            if not _JAX_OR_STDLIB.search(frame.file):
                return _INSTALL_FOLDER.sub("", frame.location)
        return None

    def frames(self, metadata: str) -> Iterator[Frame]:
        """The Python stack, innermost frame first. Many releases record only that one."""
        return self._stack(_without_op_name(metadata))

    @cached_property
    def _rows(self) -> Mapping[str, dict[str, str]]:
        return {table.split(None, 1)[0]: dict(_ROW.findall(table)) for table in self.tables}

    def _is_library(self, file: str) -> bool:
        return is_library(file) or (file in _BARE_LIBRARY_FILES and file in self._bare_libraries)

    @cached_property
    def _bare_libraries(self) -> frozenset[str]:
        frames = (self._link(number)[0] for number in self._rows.get("StackFrames", ()))
        known = (frame for frame in frames if frame.file in _BARE_LIBRARY_FILES)
        return frozenset(f.file for f in known if re.match(_BARE_LIBRARY_FILES[f.file], f.function))

    @cached_property
    def _user_frames(self) -> dict[str, tuple[Frame, ...]]:
        return {}

    @cached_property
    def _links(self) -> dict[str, tuple[Frame, str]]:
        return {}

    def _stack(self, place: str) -> Iterator[Frame]:
        found = fields(place)
        if file := found.get("source_file"):
            keys = ("source_line", "source_end_line", "source_column", "source_end_column")
            line, end_line, column, end_column = (small_number(found.get(key)) for key in keys)
            yield Frame(file, line, end_line, column, end_column)
        number = found.get("stack_frame_id", "")
        seen: set[str] = set()
        while (
            len(seen) < _DEEPEST_STACK and number not in seen and number in self._rows.get("StackFrames", ())
        ):
            seen.add(number)
            if number not in self._links:
                self._links[number] = self._link(number)
            frame, number = self._links[number]
            if frame.file:
                yield frame

    def _link(self, number: str) -> tuple[Frame, str]:
        """A frame, and the id of its caller."""

        def row(table: str, key: str | None) -> str:
            return self._rows.get(table, {}).get(key or "", "")

        link = fields(row("StackFrames", number).strip("{}"))
        place = fields(row("FileLocations", link.get("file_location_id")).strip("{}"))
        line, end_line, column, end_column = (
            small_number(place.get(key)) for key in ("line", "end_line", "column", "end_column")
        )
        file = unquote(row("FileNames", place.get("file_name_id")))
        function = unquote(row("FunctionNames", place.get("function_name_id")))
        # XLA prints the parent's id plus one.
        caller = str(small_number(link.get("parent_frame_id")) - 1)
        return Frame(file, line, end_line, column, end_column, function), caller


def _without_op_name(metadata: str) -> str:
    """What is left is the same for all operations of one line."""
    if metadata.startswith("op_name=") and (name := _OP_NAME.match(metadata)):
        return metadata[name.end() :]
    return metadata
