"""PyTorch/XLA dumps (`XLA_SAVE_TENSORS_FILE`): one record for each execution, indexed in one pass."""

from __future__ import annotations

import re
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from hlodiff._errors import HloDiffError
from hlodiff._inputs.build import Build, BuildEntry
from hlodiff._inputs.files import File
from hlodiff._inputs.torch_record import (
    GET_HLO,
    INSTRUCTION,
    GraphFormat,
    GraphText,
    Record,
    TorchDump,
    TorchFrame,
)
from hlodiff._ir.form import digest

_INFO, _BEGIN, _END = "TensorsGraphInfo:", "## BEGIN_GRAPH", "## END_GRAPH"
_SNIFFED = 1 << 20  # characters in which a dump's first record must start
_LOOK_BACK = 1024  # characters for the lines that open a record
_HASH_ROOM = 200  # characters for the hash, between a graph and its end marker
_LINE_ROOM = 2000  # characters for an instruction, up to its metadata
_FORMAT_STARTS: dict[str, GraphFormat] = {
    "IR {": "lazy IR",
    "#loc": "StableHLO",
    "module": "StableHLO",
    "digraph": "DOT",
}
_OPENING = re.compile(r"\[(\w+)\] *\n(?:Graph Name: ?([^\n]*)\n)?(?=TensorsGraphInfo:|\Z)")
_FRAME = re.compile(r"^ +(\S+) \((.*):(\d{1,9})\) *$", re.M)  # a copy from a terminal pads its lines
_ROOTS = re.compile(r"Hashes: \(([^)\n]*)\)")
_HASH = re.compile(r"\nGraph Hash: *([0-9a-f]+)\s*\Z")
_SHARDING = re.compile(r"#OUTPUT_SHARDING_BEGIN([^#]*)#OUTPUT_SHARDING_END")
_MODULE_NAME = re.compile(r"HloModule ([\w.\-]+)")
_NAMES_AND_PLACES = re.compile(
    r"%[\w.\-]+|, (?:metadata|location|scope|xla_shape)=.*|^(?:#loc|module @).*|\(#loc\d*\)", re.M
)
_OPERATION = re.compile(r"[ )]([a-z][\w:\-]*)\(|= (\w+\.\w+)|direction=(\w+)")


def is_torch_dump(file: File) -> bool:
    start = file.text_head(_SNIFFED)
    return _BEGIN in start or _INFO in start


def index_dump(file: File) -> TorchDump:
    notes: list[str] = []
    source = file.label
    indexer = _Indexer(source)
    chunks = file.text_chunks(lambda: notes.append(f"{source}: the compressed data ends early."))
    line = 1
    for section in _record_texts(chunks):
        for text in _one_graph_each(section):
            if _INFO in text or _BEGIN in text:
                indexer.add(text, line)
            elif INSTRUCTION.search(text):
                notes.append(f"{source}:{line}: these instructions belong to no record, and are left out.")
            line += text.count("\n")
    if not indexer.records:
        raise HloDiffError(f"{source}: holds no PyTorch/XLA record. Set XLA_SAVE_TENSORS_FILE to write one.")
    return TorchDump(source, tuple(indexer.records), (*notes, *_notes(source, indexer.records)))


def torch_build(file: File) -> Build:
    """One entry for each distinct graph."""
    dump = index_dump(file)
    counts = Counter(r.key for r in dump.records)
    entries = [
        BuildEntry(
            source=f"{file.label}:{r.line}",
            read=r.body.module,
            name=r.body.name,
            stage="unoptimized",
            torch_hash=r.graph_hash,
            line=r.line,
            count=counts[r.key],
            frame=r.frame,
            instructions=r.instructions,
        )
        for r in dump.records
        if r.new and r.body
    ]
    # StableHLO is converted when a module is read.
    notes = tuple(note for note in dump.notes if note != _format_note(file.label, "StableHLO"))
    return Build(file.label, tuple(entries), notes)


def _format_note(source: str, name: str) -> str:
    return f"{source} holds {name}, which can be listed but not compared in full. {GET_HLO}"


def _notes(source: str, records: list[Record]) -> Iterator[str]:
    for name in sorted({r.body.format for r in records if r.body} - {"HLO"}):
        yield _format_note(source, name)
    for record in records:
        if record.is_cut:
            yield f"{source}:{record.line}: this record is cut off, so its graph is only partly known."


def _record_texts(chunks: Iterable[str]) -> Iterator[str]:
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


class _RecordSections(NamedTuple):
    head: str  # the stack and the root hashes
    graph: str
    graph_hash: str | None
    tail: str
    cut: bool


def _split_record(text: str) -> _RecordSections:
    # By position, since one record may be 100 MB and each slice is a copy.
    begin, end = text.find(_BEGIN), text.rfind(_END)
    ended = end >= 0
    if begin < 0:
        begin = len(text)
    if not ended:
        end = len(text)
    hashed = _HASH.search(text, max(begin, end - _HASH_ROOM), end)
    # A hash that the file ends in may have lost digits.
    whole_hash = hashed[1] if hashed and (ended or hashed[0].endswith("\n")) else None
    return _RecordSections(
        head=text[:begin],
        graph=text[begin + len(_BEGIN) : hashed.start() + 1 if hashed else end],
        graph_hash=whole_hash,
        tail=text[end:],
        cut=not ended and not hashed,
    )


class _Indexer:
    def __init__(self, source: str) -> None:
        self.records: list[Record] = []
        self._source = source
        self._first: dict[str, Record] = {}
        self._stacks: dict[str, tuple[TorchFrame, ...]] = {}
        self._keys: dict[str, str] = {}

    def add(self, text: str, line: int) -> None:
        head, graph, graph_hash, tail, cut = _split_record(text)
        roots = found[1] if (found := _ROOTS.search(head)) else ""
        key = graph_hash or self._key(graph, roots)
        known = self._first.get(key)
        opening, sharding = _OPENING.match(head), _SHARDING.search(tail)
        record = Record(
            index=len(self.records),
            line=line,
            key=key,
            graph_hash=graph_hash,
            new=known is None,
            instructions=sum(1 for _ in INSTRUCTION.finditer(graph)),
            kind=opening[1] if opening else "",
            name=(opening[2] or "").rstrip() if opening else "",
            stack=self._stack(head),
            root_hashes=known.root_hashes if known else roots,
            last_operation=known.last_operation if known else _last_operation(graph),
            output_sharding=" ".join(sharding[1].split()) if sharding else "",
            body=known.body if known else self._body(graph, line + head.count("\n"), cut),
        )
        self.records.append(record)
        self._first.setdefault(key, record)

    def _stack(self, head: str) -> tuple[TorchFrame, ...]:
        text = head.partition("Hashes: (")[0]
        if text not in self._stacks:
            self._stacks[text] = tuple(
                TorchFrame(f, file, int(line)) for f, file, line in _FRAME.findall(text)
            )
        return self._stacks[text]

    def _key(self, graph: str, roots: str) -> str:
        """Stands in for the hash. One graph may print with other metadata, or with a shared node twice."""
        exact = digest(roots + graph)
        if exact not in self._keys:
            # The root hashes cover the wiring, but not which scalars share an input.
            lines = {line for line in _NAMES_AND_PLACES.sub("", graph).split("\n") if " = " in line}
            inputs = graph.count("xla::device_data(")
            self._keys[exact] = digest(repr((roots, inputs, sorted(lines)))) if roots else exact
        return self._keys[exact]

    def _body(self, graph: str, line: int, cut: bool) -> GraphText:
        start = graph[:_LINE_ROOM].lstrip()
        kind: GraphFormat = next(
            (kind for word, kind in _FORMAT_STARTS.items() if start.startswith(word)), "HLO"
        )
        name: str = kind
        if kind == "HLO":
            name = found[1] if (found := _MODULE_NAME.match(start)) else ""
        packed = zlib.compress(graph.encode("utf-8", "backslashreplace"), level=1)
        return GraphText(source=self._source, line=line, format=kind, name=name, cut=cut, packed=packed)


def _last_operation(graph: str) -> str:
    """The opcode, and any direction, of the last instruction before the root."""
    end = graph.rfind("\n  ROOT ")
    if end < 0:
        end = len(graph)
    equals = max(0, graph.rfind(" = ", 0, end))
    start = graph.rfind("\n", 0, equals) + 1
    line = graph[start : min(end, start + _LINE_ROOM)].partition("\n")[0].partition(", metadata=")[0]
    return " ".join("".join(groups) for groups in _OPERATION.findall(line))
