"""Live bytes at the peak against jaxlib's own figure, from a dump, from a `Compiled` and from text alone.

python -m benchmarks.memory FOLDER...

Each folder, at any depth, holds variants that `training_step.py` has dumped.
"""

from __future__ import annotations

import json
import sys
from dataclasses import replace
from pathlib import Path
from statistics import median
from types import SimpleNamespace
from typing import Any

import hlodiff
from hlodiff._cost.memory.usage import estimated_memory, memory_of
from hlodiff._inputs.jaxlib_memory import memory_file_of

TOLERANCE = 0.05


def stand_in(told: dict[str, Any]) -> Any:
    """A `Compiled` of another environment, as far as hlodiff asks it anything."""
    stats = {name: bytes.fromhex(v) if isinstance(v, str) else v for name, v in told["stats"].items()}
    module = SimpleNamespace(as_serialized_hlo_module_proto=lambda: bytes.fromhex(told["module"]))
    return SimpleNamespace(
        as_text=lambda: told["text"],
        memory_analysis=lambda: SimpleNamespace(**stats),
        runtime_executable=lambda: SimpleNamespace(hlo_modules=lambda: [module]),
    )


def ratios(folder: Path) -> dict[str, float]:
    entry = hlodiff.load(folder).entries[-1]
    told = json.loads((folder / "compiled.json").read_text())
    stats = told.get("stats", {})
    dumped, guessed = memory_of(entry), estimated_memory(entry)
    assert dumped and guessed
    found = {}
    if figure := stats.get("peak_memory_in_bytes"):
        # On CPU, jaxlib's figure can leave out every temporary.
        without = (
            stats["argument_size_in_bytes"] + stats["output_size_in_bytes"] - stats["alias_size_in_bytes"]
        )
        if figure > without + stats["temp_size_in_bytes"] / 100:
            found["dump / jaxlib, live"] = dumped.live_bytes / figure
    if "temp_size_in_bytes" in stats:
        parts = (stats[f"{part}_size_in_bytes"] for part in ("argument", "output", "temp"))
        found["dump / jaxlib, allocated"] = dumped.peak / (sum(parts) - stats["alias_size_in_bytes"])
    if told.get("text"):
        compiled = stand_in(told)
        own = replace(hlodiff.load(compiled).entries[0], memory_file=memory_file_of(compiled))
        if (memory := memory_of(own)) and memory.basis == "assignment":
            found["Compiled / dump, live"] = memory.live_bytes / dumped.live_bytes
    if guessed.basis == "schedule":
        found["text / dump, live"] = guessed.live_bytes / dumped.live_bytes
        found["text / dump, allocated"] = guessed.peak / dumped.peak
    return found


def main(*roots: str) -> None:
    columns: dict[str, list[float]] = {}
    for folder in sorted(file.parent for root in roots for file in Path(root).rglob("compiled.json")):
        found = ratios(folder)
        print(
            f"{folder.parent.name}/{folder.name}".ljust(28),
            "; ".join(f"{k} {v:.3f}" for k, v in found.items()),
        )
        for name, ratio in found.items():
            columns.setdefault(name, []).append(ratio)
    for name, values in sorted(columns.items()):
        errors = [abs(ratio - 1) for ratio in values]
        close = sum(error <= TOLERANCE for error in errors)
        print(
            f"{name}: {close} of {len(values)} within {TOLERANCE:.0%}, median error {median(errors):.1%}, "
            f"range {min(values):.3f} to {max(values):.3f}"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
