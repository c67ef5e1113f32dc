"""CPU time and peak memory on the two large PyTorch/XLA dumps: `python benchmarks/torch_dumps.py`."""

from __future__ import annotations

import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

DUMPS = Path(__file__).resolve().parents[2] / "shared" / "data" / "torch_xla"
CASES = ("big_train_2.9", "big_sampler_2.2")


class Row(NamedTuple):
    name: str
    cpu_seconds: float
    peak_mib: float


def measure() -> list[Row]:
    """Each command runs in a process of its own. There are no rows without the dumps."""
    dumps = [DUMPS / case / "dump.hlo.0.xz" for case in CASES]
    return [_run(command, dump) for dump in dumps if dump.exists() for command in ("ls", "steps")]


def _run(command: str, dump: Path) -> Row:
    arguments = [sys.executable, "-m", "hlodiff", command, str(dump)]
    with subprocess.Popen(arguments, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{' '.join(arguments)} failed")
    peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Row(f"{command} {dump.parent.name}", usage.ru_utime + usage.ru_stime, peak_bytes / 2**20)


if __name__ == "__main__":
    rows = measure()
    for row in rows:
        print(f"{row.name:<24}{row.cpu_seconds:6.1f} s{row.peak_mib:7.0f} MiB")
    if not rows:
        print(f"Skipped: the dumps in {DUMPS} are absent.")
