"""PyTorch/XLA dumps (`XLA_SAVE_TENSORS_FILE`): one record for each execution, indexed in one pass."""

from __future__ import annotations

import re
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Literal, NamedTuple

from hlodiff._errors import HloDiffError
from hlodiff._inputs.build import Build, Entry
from hlodiff._inputs.files import File
from hlodiff._ir.form import digest
from hlodiff._ir.model import Module
from hlodiff._ir.sources import is_library
from hlodiff._syntax.reader import read_module

Format = Literal["HLO", "lazy IR", "StableHLO", "DOT"]
GET_HLO = "To get HLO, run again with XLA_SAVE_TENSORS_FMT=hlo XLA_IR_DEBUG=1 XLA_HLO_DEBUG=1."

_INFO, _BEGIN, _END = "TensorsGraphInfo:", "## BEGIN_GRAPH", "## END_GRAPH"
_LOOK_BACK = 1024  # room for the lines that open a record
_OPENING = re.compile(r"\[(\w+)\] *\n(?:Graph Name: ?([^\n]*)\n)?(?=TensorsGraphInfo:|\Z)")
_FRAME = re.compile(r"^ +(\S+) \((.*):(\d{1,9})\) *$", re.M)  # a copy from a terminal pads its lines
_ROOTS = re.compile(r"Hashes: \(([^)\n]*)\)")
_HASH = re.compile(r"\nGraph Hash: *([0-9a-f]+)\s*\Z")
_SHARDING = re.compile(r"#OUTPUT_SHARDING_BEGIN([^#]*)#OUTPUT_SHARDING_END")
_INSTRUCTION = re.compile(r"\n +(?:ROOT )?\S+ = ")
_NAMES_AND_PLACES = re.compile(
    r"%[\w.\-]+|, (?:metadata|location|scope|xla_shape)=.*|^(?:#loc|module @).*|\(#loc\d*\)", re.M
)
_OPERATION = re.compile(r"[ )]([a-z][\w:\-]*)\(|= (\w+\.\w+)|direction=(\w+)")


class Frame(NamedTuple):
    function: str
    file: str
    line: int

    @property
    def place(self) -> str:
        return f"{self.file}:{self.line}"


@dataclass(frozen=True, slots=True, eq=False)
class Body:
    """The text of one graph. It is kept compressed, since most graphs are never asked for."""

    source: str
    line: int
    format: Format
    name: str
    cut: bool
    packed: bytes = field(repr=False)

    @property
    def text(self) -> str:
        return zlib.decompress(self.packed).decode()

    def module(self) -> Module:
        if self.format != "HLO":
            raise HloDiffError(f"{self.source}:{self.line}: this graph is {self.format}, not HLO. {GET_HLO}")
        text = self.text
        if self.cut and not _INSTRUCTION.search(text):
            raise HloDiffError(
                f"{self.source}:{self.line}: the record ends before its graph. Copy the dump again."
            )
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
    stack: tuple[Frame, ...] = ()  # innermost first
    root_hashes: str = ""
    last_operation: str = ""  # tells apart two reads on one line
    output_sharding: str = ""
    body: Body | None = None

    @property
    def user_stack(self) -> tuple[Frame, ...]:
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
    def is_execution(self) -> bool:
        """torch.compile also writes a record when it only compiles."""
        return self.kind == "dynamo" or not (self.stack and self.stack[0].function == "extract_graph_helper")


@lru_cache(1024)
def _user_frames(stack: tuple[Frame, ...]) -> tuple[Frame, ...]:
    return tuple(f for f in stack if not is_library(f.file)) or stack


class Dump(NamedTuple):
    source: str
    records: tuple[Record, ...]
    notes: tuple[str, ...]


def is_torch_dump(file: File) -> bool:
    start = file.text_head(1 << 20)
    return _BEGIN in start or _INFO in start


def index_dump(file: File) -> Dump:
    notes: list[str] = []
    indexer = _Indexer(file.label)
    chunks = file.text_chunks(lambda: notes.append(f"{file.label}: the compressed data ends early."))
    line = 1
    for section in _sections(chunks):
        for text in _one_graph_each(section):
            if _INFO in text or _BEGIN in text:
                indexer.add(text, line)
            elif _INSTRUCTION.search(text):
                notes.append(
                    f"{file.label}:{line}: these instructions belong to no record, and are left out."
                )
            line += text.count("\n")
    if not indexer.records:
        raise HloDiffError(
            f"{file.label}: holds no PyTorch/XLA record. Set XLA_SAVE_TENSORS_FILE to write one."
        )
    return Dump(file.label, tuple(indexer.records), (*notes, *_notes(file.label, indexer.records)))


def torch_build(file: File) -> Build:
    """One entry for each distinct graph."""
    dump = index_dump(file)
    counts = Counter(r.key for r in dump.records)
    entries = [
        Entry(
            f"{file.label}:{r.line}",
            r.body.module,
            r.body.name,
            "unoptimized",
            torch_hash=r.graph_hash,
            line=r.line,
            count=counts[r.key],
            frame=r.frame,
            instructions=r.instructions,
        )
        for r in dump.records
        if r.new and r.body
    ]
    return Build(file.label, tuple(entries), dump.notes)


def _notes(source: str, records: list[Record]) -> Iterator[str]:
    bodies = [(r, r.body) for r in records if r.body]
    for name in sorted({body.format for _, body in bodies} - {"HLO"}):
        yield f"{source} holds {name}, which can be listed but not compared in full. {GET_HLO}"
    for record, body in bodies:
        if body.cut:
            yield f"{source}:{record.line}: this record is cut off, so its graph is only partly known."


def _sections(chunks: Iterable[str]) -> Iterator[str]:
    """The text, cut before each record. A rerun after a crash may start one in the middle of a line."""
    held: list[str] = []
    tail, searched = "", 0
    for chunk in chunks:
        text, start = tail + chunk, 0
        while (found := text.find(_INFO, searched)) >= 0:
            opening = _OPENING.search(text, max(searched, found - _LOOK_BACK), found)
            cut = opening.start() if opening else found
            section, held = "".join([*held, text[start:cut]]), []
            yield section
            start, searched = cut, found + len(_INFO)
        keep = max(start, len(text) - _LOOK_BACK)
        held.append(text[start:keep])
        tail, searched = text[keep:], max(0, searched - keep)
    yield "".join([*held, tail])


def _one_graph_each(section: str) -> Iterator[str]:
    """Pasted graphs may come without their stacks."""
    start, found = 0, section.find(_BEGIN)
    while found >= 0 and (found := section.find(_BEGIN, found + 1)) >= 0:
        yield section[start:found]
        start = found
    yield section[start:]


class _Indexer:
    def __init__(self, source: str) -> None:
        self.records: list[Record] = []
        self._source = source
        self._first: dict[str, Record] = {}
        self._stacks: dict[str, tuple[Frame, ...]] = {}
        self._keys: dict[str, str] = {}

    def add(self, text: str, line: int) -> None:
        # By position, since one record may be 100 MB and each slice is a copy.
        begin, end = (len(text) if at < 0 else at for at in (text.find(_BEGIN), text.rfind(_END)))
        head, after, ended = text[:begin], text[end:], end < len(text)
        hashed = _HASH.search(text, max(begin, end - 200), end)
        graph = text[begin + len(_BEGIN) : hashed.start() + 1 if hashed else end]
        # A hash that the file ends in may have lost digits.
        graph_hash = hashed[1] if hashed and (ended or hashed[0].endswith("\n")) else None
        roots = found[1] if (found := _ROOTS.search(head)) else ""
        key = graph_hash or self._key(graph, roots)
        known = self._first.get(key)
        stack = head.partition("Hashes: (")[0]
        if stack not in self._stacks:
            self._stacks[stack] = tuple(Frame(f, file, int(n)) for f, file, n in _FRAME.findall(stack))
        opening, sharding = _OPENING.match(head), _SHARDING.search(after)
        record = Record(
            len(self.records),
            line,
            key,
            graph_hash,
            known is None,
            sum(1 for _ in _INSTRUCTION.finditer(graph)),
            opening[1] if opening else "",
            (opening[2] or "").rstrip() if opening else "",
            self._stacks[stack],
            known.root_hashes if known else roots,
            known.last_operation if known else _last_operation(graph),
            " ".join(sharding[1].split()) if sharding else "",
            known.body if known else self._body(graph, line + head.count("\n"), not (ended or hashed)),
        )
        self.records.append(record)
        self._first.setdefault(key, record)

    def _key(self, graph: str, roots: str) -> str:
        """Stands in for the hash. One graph may print with other metadata, or with a shared node twice."""
        exact = digest(roots + graph)
        if exact not in self._keys:
            # The root hashes cover the wiring, but not which scalars share an input.
            lines = {line for line in _NAMES_AND_PLACES.sub("", graph).split("\n") if " = " in line}
            inputs = graph.count("xla::device_data(")
            self._keys[exact] = digest(repr((roots, inputs, sorted(lines)))) if roots else exact
        return self._keys[exact]

    def _body(self, graph: str, line: int, cut: bool) -> Body:
        start = graph[:400].lstrip()
        name = re.match(r"HloModule ([\w.\-]+)", start)
        kind: Format = "HLO"
        if start.startswith("IR {"):
            kind = "lazy IR"
        elif start.startswith(("#loc", "module")):
            kind = "StableHLO"
        elif start.startswith("digraph"):
            kind = "DOT"
        packed = zlib.compress(graph.encode("utf-8", "backslashreplace"), 1)
        return Body(self._source, line, kind, name[1] if name else "" if kind == "HLO" else kind, cut, packed)


def _last_operation(graph: str) -> str:
    end = graph.rfind("\n  ROOT ")
    end = len(graph) if end < 0 else end
    start = graph.rfind("\n", 0, max(0, graph.rfind(" = ", 0, end))) + 1
    line = graph[start : min(end, start + 2000)].partition("\n")[0].partition(", metadata=")[0]
    return " ".join("".join(groups) for groups in _OPERATION.findall(line))
