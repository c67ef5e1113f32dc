"""The text of the lines that a dump names, where it is safe to read and still fits the dump."""

from __future__ import annotations

import ast
import os
import tokenize
import warnings
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path

from hlodiff._ir.model import Module
from hlodiff._ir.sources import Frame, op_name

# No one writes a longer file by hand, and parsing it would hold up the report.
_MOST_BYTES = 2 << 20
# Without columns, one line proves little. If this share of a file's lines misses, the file has changed.
_MOST_MISFITS = 0.1
_LONGEST_TAIL = 8  # parts of a path; few projects nest deeper
_TRACING_NODES = (ast.Call, ast.BinOp, ast.UnaryOp, ast.Compare, ast.Subscript, ast.Attribute, ast.AugAssign)
_OPERATORS: Mapping[type, tuple[str, ...]] = {
    ast.Add: ("add",),
    ast.Sub: ("sub",),
    ast.Mult: ("mul",),
    ast.Div: ("div",),
    ast.MatMult: ("dot_general",),
    ast.Pow: ("pow", "integer_pow", "square"),
}
# Functions that give a primitive of their own name, so `sin` is not taken for a `cos` in the same columns.
_NAMED_PRIMITIVES = frozenset(
    {"tanh", "exp", "log", "sin", "cos", "sqrt", "rsqrt", "abs", "relu", "silu", "sort"}
)
_KNOWN_PRIMITIVES = _NAMED_PRIMITIVES | {name for names in _OPERATORS.values() for name in names}
_Span = tuple[int, int, int, int]
_Evidence = dict[Frame, set[str]]  # the names of the forward operations that a frame itself traced


class SourceFiles:
    """Python files under one folder. A dump can name any path, so nothing else is ever opened."""

    def __init__(self, root: str | os.PathLike[str] = ".") -> None:
        self._root = Path(os.path.realpath(root))
        self._files: dict[Path, _ParsedFile | None] = {}

    def of(self, *modules: Module) -> SourceText:
        """The text as these modules of one build saw it. An unoptimized one has the most lines."""
        return SourceText(self, modules)

    def candidates(self, name: str) -> Iterable[_ParsedFile]:
        """The dump may come from another machine or checkout, so ever shorter ends of its path are tried."""
        parts = [part for part in name.replace("\\", "/").split("/") if part]
        if not name.endswith(".py") or "\0" in name:
            return
        for tail in (
            name,
            *("/".join(parts[n:]) for n in range(max(0, len(parts) - _LONGEST_TAIL), len(parts))),
        ):
            path = Path(os.path.realpath(self._root / tail))
            if path.suffix == ".py" and path.is_relative_to(self._root):
                if path not in self._files:
                    self._files[path] = _read(path)
                if file := self._files[path]:
                    yield file


class SourceText:
    def __init__(self, files: SourceFiles, modules: Iterable[Module]) -> None:
        self._files = files
        self._evidence: defaultdict[str, _Evidence] = defaultdict(dict)
        self._matches: dict[str, tuple[_ParsedFile, set[int]] | None] = {}
        for module in modules:
            every = {i.metadata for c in module.computations.values() for i in c.instructions}
            for metadata in every:
                frames = module.sources.user_frames(metadata)
                for frame in frames:
                    self._evidence[frame.file].setdefault(frame, set())
                if frames and frames[0] == next(module.sources.frames(metadata)):
                    self._evidence[frames[0].file][frames[0]] |= _primitive(metadata)

    def line(self, location: str | None) -> str | None:
        """The text of `file:line`, without its indentation."""
        name, _, number = (location or "").rpartition(":")
        match = self._match(name)
        if match and number in map(str, match[1]):
            return match[0].lines[int(number) - 1].strip()
        return None

    def file(self, name: str) -> tuple[str, ...] | None:
        """All lines of a file, if each one that the dump names fits."""
        match = self._match(name)
        if match and match[1] >= {frame.line for frame in self._evidence[name]}:
            return match[0].lines
        return None

    def _match(self, name: str) -> tuple[_ParsedFile, set[int]] | None:
        """The file, and the numbers of its lines that fit."""
        if name not in self._matches:
            evidence = self._evidence.get(name)
            found = ((f, f.fitting(evidence)) for f in self._files.candidates(name)) if evidence else ()
            self._matches[name] = max(found, key=lambda match: len(match[1]), default=None)
        return self._matches[name]


def _primitive(metadata: str) -> set[str]:
    name = op_name(metadata).partition("[")[0]
    if "transpose(" in name or ";" in name:
        return set()
    return {part.removeprefix("jit(").rstrip(")") for part in name.replace("jvp(", "").split("/")[-2:]}


def _read(path: Path) -> _ParsedFile | None:
    try:
        if not path.is_file() or path.stat().st_size > _MOST_BYTES:
            return None
        with tokenize.open(path) as stream, warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about the user's escapes, which are not our business
            return _ParsedFile(stream.read())
    except (OSError, SyntaxError, ValueError, RecursionError, MemoryError):
        return None


class _ParsedFile:
    def __init__(self, text: str) -> None:
        self.lines = tuple(text.removesuffix("\n").split("\n"))
        self._spans: dict[_Span, ast.AST] = {}
        self._by_line: defaultdict[int, list[ast.AST]] = defaultdict(list)
        self._functions: defaultdict[str, list[range]] = defaultdict(list)
        for node in ast.walk(ast.parse(text)):
            if not isinstance(node, (ast.expr, ast.stmt)):
                continue
            last = node.end_lineno or node.lineno
            self._spans[node.lineno, last, node.col_offset, node.end_col_offset or 0] = node
            if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)):
                self._functions[node.name].append(range(node.lineno, last + 1))
            elif isinstance(node, (*_TRACING_NODES, ast.For, ast.Assign, ast.Tuple)):
                self._by_line[node.lineno].append(node)
            if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and last > node.lineno:
                # In a chain of calls over several lines, Python gives each the line of its method's name.
                method = node.func
                line, start = method.end_lineno or 0, (method.end_col_offset or 0) - len(method.attr)
                self._spans[line, last, start, node.end_col_offset or 0] = node
                self._by_line[line].append(node)

    def fitting(self, evidence: _Evidence) -> set[int]:
        verdicts: defaultdict[int, list[bool]] = defaultdict(list)
        for frame, names in evidence.items():
            verdicts[frame.line].append(self._fits(frame, names))
        fitting = {line for line, fits in verdicts.items() if all(fits)}
        exact = all(frame.end_column > frame.column for frame in evidence)
        return fitting if exact or len(fitting) >= (1 - _MOST_MISFITS) * len(verdicts) else set()

    def _fits(self, frame: Frame, names: set[str]) -> bool:
        function = frame.function.rpartition(".")[2]
        if function.isidentifier() and not any(frame.line in lines for lines in self._functions[function]):
            return False
        if frame.end_column in (0, frame.column) and frame.end_line <= frame.line:
            return any(_could_trace(node, names, alone=False) for node in self._by_line[frame.line])
        node = self._spans.get((frame.line, frame.end_line, frame.column, frame.end_column))
        return node is not None and _could_trace(node, names, alone=True)


def _could_trace(node: ast.AST, names: set[str], alone: bool) -> bool:
    """Whether an expression may have given these primitives. `alone` if nothing else on its line did."""
    expected: tuple[str, ...] = ()
    if isinstance(node, (ast.BinOp, ast.AugAssign)):
        expected = _OPERATORS.get(type(node.op), ())
    elif (
        isinstance(node, ast.Call)
        and isinstance(node.func, ast.Attribute)
        and node.func.attr in _NAMED_PRIMITIVES
    ):
        expected = (node.func.attr,)
    if not expected or not names & _KNOWN_PRIMITIVES:
        return (
            alone
            or isinstance(node, (ast.Call, ast.For))
            or not names & (_NAMED_PRIMITIVES | {"dot_general"})
        )
    return not names.isdisjoint(expected)
