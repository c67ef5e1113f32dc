"""The chips that estimates can assume, with their makers' published peaks (dense, for one device)."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from hlodiff._errors import HloDiffError
from hlodiff._ir.kernels import Backend


class MatmulPeaks(NamedTuple):
    """TFLOP/s of the matrix units, by the width of the operands. 32 bits is the default precision's rate."""

    bits8: float
    bits16: float
    bits32: float
    bits64: float

    def for_bits(self, bits: int) -> float:
        return next((peak for width, peak in zip((8, 16, 32), self) if bits <= width), self.bits64)


@dataclass(frozen=True, slots=True)
class Device:
    """Bandwidths are in GB/s, which is also bytes a nanosecond."""

    name: str
    backend: Backend
    architecture: str  # as in the file names of a GPU dump
    name_pattern: str  # finds the name that dumps and traces give it
    capacity_gib: float | None
    memory_bandwidth: float
    link_bandwidth: float  # to the other devices, in one direction
    host_bandwidth: float
    vector_tflops: float  # f32, outside the matrix units
    matmul: MatmulPeaks


_P = MatmulPeaks
# The first row whose pattern matches a name wins. Where a dump names no chip, the first of its architecture
# does. A chip that comes with several memories has its smallest here; a dump or a trace corrects that.
_TABLE = (
    Device("v100", "gpu", "sm_7.0", "V100", 16, 900, 150, 16, 15.7, _P(125, 125, 15.7, 7.8)),
    Device("t4", "gpu", "sm_7.5", r"\bT4\b", 15, 320, 16, 16, 8.1, _P(130, 65, 8.1, 0.25)),
    Device("a100", "gpu", "sm_8.0", r"\bA[18]00\b", 40, 1555, 300, 32, 19.5, _P(624, 312, 156, 19.5)),
    Device("a10", "gpu", "sm_8.6", r"\bA10G?\b", 22, 600, 32, 32, 31.2, _P(250, 125, 62.5, 0.49)),
    Device("l40s", "gpu", "sm_8.9", "L40", 45, 864, 32, 32, 91.6, _P(733, 362, 183, 1.4)),
    Device("l4", "gpu", "sm_8.9", r"\bL4\b", 22, 300, 32, 32, 30.3, _P(242, 121, 60, 0.47)),
    Device("rtx4090", "gpu", "sm_8.9", "RTX 4090", 24, 1008, 32, 32, 82.6, _P(330, 165, 82.6, 1.3)),
    Device("h100", "gpu", "sm_9.0", r"\bH[18]00\b", 80, 3352, 450, 64, 67, _P(1979, 989, 494, 67)),
    Device("h200", "gpu", "sm_9.0", "H200", 140, 4800, 450, 64, 67, _P(1979, 989, 494, 67)),
    Device("b200", "gpu", "sm_10.0", "B[23]00", 179, 7700, 900, 64, 75, _P(4500, 2250, 1100, 37)),
    Device("rtx5090", "gpu", "sm_12.0", "RTX 5090", 32, 1792, 64, 64, 105, _P(419, 210, 105, 1.6)),
    # One of the MI250X's two dies, which is what XLA sees as a device.
    Device("mi250x", "gpu", "gfx90a", "MI2[15]0", 64, 1638, 200, 36, 24, _P(192, 192, 48, 48)),
    Device("mi300x", "gpu", "gfx942", "MI300", 192, 5300, 448, 64, 163, _P(2615, 1307, 163, 163)),
    Device("mi325x", "gpu", "gfx942", "MI325", 256, 6000, 448, 64, 163, _P(2615, 1307, 163, 163)),
    Device("mi355x", "gpu", "gfx950", "MI35[05]", 288, 8000, 538, 64, 157, _P(5033, 2517, 157, 79)),
    # A TPU rounds f32 operands to bf16 by default, and emulates f64. Its vector rates are our estimates.
    Device("v3", "tpu", "", "TPU v3", 16, 450, 70, 16, 2, _P(61, 61, 61, 1)),
    Device("v4", "tpu", "", "TPU v4", 32, 1228, 270, 16, 8, _P(275, 275, 275, 4)),
    Device("v5e", "tpu", "", "TPU v5(?: lite|e)", 16, 819, 180, 16, 6, _P(394, 197, 197, 3)),
    Device("v5p", "tpu", "", "TPU v5p?$", 95, 2765, 540, 16, 14, _P(918, 459, 459, 7)),
    Device("v6e", "tpu", "", "TPU v6", 32, 1640, 360, 32, 7, _P(1836, 918, 918, 14)),
    # One of the chip's two cores, which is what JAX sees as a device.
    Device("tpu7x", "tpu", "", "TPU ?v?7", 96, 3690, 300, 32, 9, _P(2307, 1153, 1153, 18)),
    # A few cores of a server. XLA:CPU widens 16-bit operands, so they gain nothing.
    Device("cpu", "cpu", "", "^cpu$", None, 12, 6, 12, 0.05, _P(0.08, 0.08, 0.08, 0.04)),
)
DEVICES = {device.name: device for device in _TABLE}
# Without a sign of any back end, the rules for GPU apply.
DEFAULT_DEVICES = {
    "gpu": DEVICES["h100"],
    "tpu": DEVICES["v5e"],
    "cpu": DEVICES["cpu"],
    "unknown": DEVICES["h100"],
}


def device_named(name: str) -> Device:
    try:
        return DEVICES[name.lower()]
    except KeyError:
        raise HloDiffError(f"there is no device called {name}. They are: {', '.join(DEVICES)}.") from None


@dataclass(frozen=True, slots=True)
class Overheads:
    """What a back end costs beyond the peaks. docs/performance.md says which of these were fitted."""

    launch_ns: float
    efficiency: float  # the share of a peak that a large kernel reaches
    collective_ns: float  # the latency of one collective
    sync_ns: float  # to bring a loop's or a branch's predicate to the host
    line_bytes: int  # the least that one access to memory moves
    kernel_error: float  # relative, of the estimate for a kernel that changed
    release_error: float  # relative, of the estimate for a whole module when the compiler changed


OVERHEADS = {
    "gpu": Overheads(
        launch_ns=2200,
        efficiency=0.75,
        collective_ns=12_000,
        sync_ns=8000,
        line_bytes=32,
        kernel_error=0.08,
        release_error=0.01,
    ),
    "tpu": Overheads(
        launch_ns=400,
        efficiency=0.75,
        collective_ns=5000,
        sync_ns=0,
        line_bytes=512,
        kernel_error=0.15,
        release_error=0.03,
    ),
    "cpu": Overheads(
        launch_ns=100,
        efficiency=0.75,
        collective_ns=60_000,
        sync_ns=0,
        line_bytes=64,
        kernel_error=0.3,
        release_error=0.12,
    ),
}
