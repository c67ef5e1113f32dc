"""What the columns of a benchmark table mean."""

from __future__ import annotations

import re
from typing import Literal, NamedTuple

Better = Literal["higher", "lower"] | None

# These say how a model was run, and measure nothing.
SETTINGS = ("dev", "device", "accelerator", "test", "mode", "backend", "xla", "dynamo", "dtype", "batch_size")
RANKING_COLUMNS = ("abs_latency", "speedup")  # the first that both tables have ranks the models

_HIGHER = re.compile(r"speedup|compression|throughput|(?:per_|/)s(?:ec|\b)|flops|accuracy|calls_captured")
_LOWER = re.compile(r"latency|time(?!stamp)|mem|graph_breaks|unique_graphs|skips|autograd_c|(?:^|_)m?s$")
_RATIO = re.compile(r"speedup|ratio(?!n)")
_COUNT = re.compile(r"graph|calls|skips|autograd_c")


class ColumnUnit(NamedTuple):
    name: str
    scale: float = 1  # turns the runners' numbers into seconds or bytes


def better_when(column: str) -> Better:
    if _HIGHER.search(column):
        return "higher"
    return "lower" if _LOWER.search(column) else None


def unit_of(column: str) -> ColumnUnit:
    if column == "abs_latency":
        return ColumnUnit("s", 1e-3)
    if column == "compilation_latency":
        return ColumnUnit("s")
    if column.endswith("peak_mem"):
        return ColumnUnit("bytes", 1e9)
    if _RATIO.search(column):
        return ColumnUnit("ratio")
    return ColumnUnit("count" if _COUNT.search(column) else "unknown")
