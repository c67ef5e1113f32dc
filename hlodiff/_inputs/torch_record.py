"""One record of a PyTorch/XLA dump: a graph, and the Python stack that ran it."""

from __future__ import annotations

import re
import zlib
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Literal, NamedTuple

from hlodiff._errors import HloDiffError
from hlodiff._inputs.stablehlo import read_stablehlo, with_standard_locations
from hlodiff._ir.model import Module
from hlodiff._ir.sources import is_library
from hlodiff._syntax.reader import read_module

GraphFormat = Literal["HLO", "lazy IR", "StableHLO", "DOT"]

GET_HLO = "To get HLO, run again with XLA_SAVE_TENSORS_FMT=hlo XLA_IR_DEBUG=1 XLA_HLO_DEBUG=1."
INSTRUCTION = re.compile(r"\n +(?:ROOT )?\S+ = ")
# The kinds of the records that stand for the modules of a JAX dump.
JAX_FUNCTION, JAX_OPERATION = "jax function", "jax operation"


class TorchFrame(NamedTuple):
    function: str
    file: str
    line: int

    @property
    def place(self) -> str:
        return f"{self.file}:{self.line}"


@dataclass(frozen=True, slots=True, eq=False)
class GraphText:
    """The text of one graph. It is kept compressed, since most graphs are never asked for."""

    source: str
    line: int
    format: GraphFormat
    name: str
    cut: bool
    packed: bytes = field(repr=False)

    @property
    def text(self) -> str:
        return zlib.decompress(self.packed).decode()

    def module(self) -> Module:
        if self.format == "StableHLO" and not self.cut:
            return read_stablehlo(with_standard_locations(self.text), self.source, self.line)
        if self.format != "HLO":
            raise HloDiffError(f"{self.source}:{self.line}: this graph is {self.format}, not HLO. {GET_HLO}")
        text = self.text
        if self.cut and not INSTRUCTION.search(text):
            problem = "the record ends before its graph. Copy the dump again."
            raise HloDiffError(f"{self.source}:{self.line}: {problem}")
        return read_module(text, self.source, self.line)


@dataclass(frozen=True, slots=True, eq=False)
class Record:
    index: int
    line: int
    key: str  # equal for records that hold one graph
    graph_hash: str | None  # absent before torch_xla 2.2, and from a record that is cut off
    new: bool  # the first record with its key
    instructions: int
    kind: str = ""  # the word in brackets
    name: str = ""
    stack: tuple[TorchFrame, ...] = ()  # innermost first
    root_hashes: str = ""
    last_operation: str = ""  # tells apart two reads on one line
    output_sharding: str = ""
    body: GraphText | None = None

    @property
    def user_stack(self) -> tuple[TorchFrame, ...]:
        return _user_frames(self.stack)

    @property
    def frame(self) -> str | None:
        """The user's line that ran it."""
        return self.user_stack[0].place if self.stack else None

    @property
    def is_barrier(self) -> bool:
        if not self.stack or self.stack[0].function not in ("mark_step", "sync"):
            return False
        return self.stack[0].file.endswith(("xla_model.py", "torch_xla.py")) and not self.is_dynamo

    @property
    def is_dynamo(self) -> bool:
        return self.kind == "dynamo" or any(f.file.endswith("dynamo_bridge.py") for f in self.stack[:3])

    @property
    def is_read(self) -> bool:
        """Whether something other than a barrier or torch.compile forced the graph to run."""
        return bool(self.stack) and not self.is_barrier and not self.is_dynamo

    @property
    def is_jax(self) -> bool:
        return self.kind in (JAX_FUNCTION, JAX_OPERATION)

    @property
    def is_cut(self) -> bool:
        return self.body is not None and self.body.cut

    @property
    def is_execution(self) -> bool:
        """torch.compile also writes a record when it only compiles."""
        return self.kind == "dynamo" or not (self.stack and self.stack[0].function == "extract_graph_helper")


@lru_cache(1024)
def _user_frames(stack: tuple[TorchFrame, ...]) -> tuple[TorchFrame, ...]:
    return tuple(f for f in stack if not is_library(f.file)) or stack


class TorchDump(NamedTuple):
    source: str
    records: tuple[Record, ...]
    notes: tuple[str, ...]
