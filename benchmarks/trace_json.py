"""Peak memory and CPU time of `hlodiff top` on a JSON trace, beside merely parsing the file.

python -m benchmarks.trace_json [EVENTS]
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

EVENTS = 1_000_000
OPS = 2000


def generate(path: Path, events: int) -> None:
    """One GPU stream, with the arguments that jax.profiler gives each kernel."""
    names = [
        {"ph": "M", "pid": 1, "name": "process_name", "args": {"name": "/device:GPU:0"}},
        {"ph": "M", "pid": 1, "tid": 7, "name": "thread_name", "args": {"name": "Stream #7(Compute)"}},
    ]
    details = "regs:16 static_shared:0 dynamic_shared:0 grid:1024,1,1 block:128,1,1 occ_pct:100"
    with path.open("w") as file:
        file.write(f'{{"traceEvents": [{json.dumps(names)[1:-1]}')
        for number in range(events):
            op = number % OPS
            arguments = {
                "correlation_id": str(number),
                "hlo_module": "jit_step",
                "hlo_op": f"fusion.{op}",
                "kernel_details": details,
                "name": f"jit(step)/jit(main)/layer_{op}/mul",
                "tf_op": "XlaModule:",
            }
            event = {"ph": "X", "pid": 1, "tid": 7, "ts": 2 * number, "dur": 1.5, "name": f"fusion_{op}"}
            file.write(f",{json.dumps({**event, 'args': arguments})}")
        file.write(",{}]}")


def usage(*arguments: str) -> tuple[float, float]:
    """Peak megabytes and CPU seconds of one Python process."""
    process = subprocess.Popen(
        [sys.executable, *arguments], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    _, status, used = os.wait4(process.pid, 0)
    assert status == 0, arguments
    return used.ru_maxrss / 1024, used.ru_utime + used.ru_stime


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        trace = Path(folder, "generated.trace.json")
        generate(trace, int(sys.argv[1]) if len(sys.argv) > 1 else EVENTS)
        print(f"{trace.stat().st_size / 1e6:.0f} MB")
        parse = f"import gc, json; gc.disable(); json.load(open({str(trace)!r}))"
        for name, command in (
            ("hlodiff top", ("-m", "hlodiff", "top", str(trace))),
            ("json.load", ("-c", parse)),
        ):
            megabytes, seconds = usage(*command)
            print(f"{name}: {megabytes:,.0f} MB, {seconds:.1f} s")
