"""Reading a generated xplane trace, against walking it with `jax.profiler.ProfileData`. Needs the jax extra.

python benchmarks/xplane.py [EVENTS]
"""

from __future__ import annotations

import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from hlodiff._timing.profile import read_profile

EVENTS = 1_000_000
OPS = 500
# The stats of each event, as real traces have them. Text is a reference to a stat name, as it is there.
# `event` and `run` stand for the number of the event and of its run.
_COMMON = {"hlo_op": "fusion.{op}", "hlo_module": "jit_step", "program_id": 7}
_GPU = {
    **_COMMON,
    "correlation_id": "event",
    "scope_range_id": "event",
    "kernel_details": "regs:{op}",
    "tf_op": "Xla",
}
_CPU = {**_COMMON, "run_id": "run", "device_ordinal": 0, "_p": "event", "_src": "thunk_executor.cc"}
KINDS = {"gpu": ("/device:GPU:0", "Stream #7(Compute)", _GPU), "cpu": ("/host:CPU", "tf_XLAEigen/1", _CPU)}


def _varint(number: int) -> bytes:
    out = bytearray()
    while number > 127:
        out.append(number & 127 | 128)
        number >>= 7
    return bytes([*out, number])


def _field(number: int, value: int | bytes) -> bytes:
    if isinstance(value, int):
        return _varint(number << 3) + _varint(value)
    return _varint(number << 3 | 2) + _varint(len(value)) + value


def _table(number: int, ids: dict[str, int]) -> bytes:
    entries = []
    for name, key in ids.items():
        value = _field(1, key) + _field(2, name.encode())
        entries.append(_field(number, _field(1, key) + _field(2, value)))
    return b"".join(entries)


def generate(kind: str, events: int) -> bytes:
    plane, line, stats = KINDS[kind]
    ids = {name: number for number, name in enumerate(stats, 1)}

    def stat(name: str, value: int | str) -> bytes:
        if isinstance(value, int):
            content = _field(4, value)
        else:
            content = _field(7, ids.setdefault(value, len(ids) + 1))
        return _field(4, _field(1, ids[name]) + content)

    varying = {name: value for name, value in stats.items() if value in ("event", "run")}
    fixed = {name: value for name, value in stats.items() if name not in varying}
    tails = [
        b"".join(stat(name, v.format(op=op) if isinstance(v, str) else v) for name, v in fixed.items())
        for op in range(OPS)
    ]
    parts = [_field(2, line.encode())]
    for number in range(events):
        run, op = divmod(number, OPS)
        own = b"".join([stat(name, number if value == "event" else run) for name, value in varying.items()])
        times = _field(2, number * 9_000_000) + _field(3, 4_000_000 + number % 997 * 1000)
        parts.append(_field(4, _field(1, op + 1) + times + own + tails[op]))
    names = _table(4, {f"fusion_{op}": op + 1 for op in range(OPS)})
    return _field(1, _field(2, plane.encode()) + _field(3, b"".join(parts)) + names + _table(5, ids))


def _ours(path: Path) -> int:
    return sum(total.events for total in read_profile(path).totals.values())


def _theirs(path: Path) -> int:
    from jax.profiler import ProfileData

    count = 0
    for plane in ProfileData.from_file(str(path)).planes:
        for line in plane.lines:
            for event in line.events:
                count += bool(event.name and event.duration_ns and dict(event.stats)["hlo_op"])
    return count


def seconds(kind: str, events: int) -> tuple[float, float]:
    """CPU seconds of our reader and of ProfileData."""
    import jax.profiler  # noqa: F401  (its import is not part of the walk)

    def timed(walk: Callable[[Path], int]) -> float:
        start = time.process_time()
        assert walk(path) == events
        return time.process_time() - start

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "generated.xplane.pb")
        path.write_bytes(generate(kind, events))
        return timed(_ours), timed(_theirs)


def measure(events: int = EVENTS) -> float:
    """Our CPU time over that of ProfileData, on a GPU trace."""
    ours, theirs = seconds("gpu", events)
    return ours / theirs


if __name__ == "__main__":
    size = int(sys.argv[1]) if len(sys.argv) > 1 else EVENTS
    for name in KINDS:
        own, other = seconds(name, size)
        print(f"{name}: hlodiff {own:.2f} s, ProfileData {other:.2f} s, ratio {own / other:.2f}")
