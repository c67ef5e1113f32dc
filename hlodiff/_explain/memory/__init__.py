"""What fills the peak, and what keeps it alive."""

from hlodiff._explain.explainer import Explainer, Symptom
from hlodiff._explain.memory import (
    capacity,
    checkpoint,
    donation,
    interface,
    larger,
    loops,
    offload,
    overlap,
    packing,
    padding,
    peak,
    residuals,
    reuse,
)

# These bring changed kernels with them, which would otherwise pass for causes of their own.
CAUSES: tuple[Explainer, ...] = (
    donation.ALIAS_LOST,
    offload.OFFLOAD_LOST,
    checkpoint.SAVED_INSTEAD,
    checkpoint.RECOMPUTED_INSTEAD,
    padding.TILE_PADDING,
    loops.FEWER_TRIPS,
)
# These see only the rows that the causes of time have left.
LATE_CAUSES: tuple[Symptom, ...] = (
    interface.MORE_OUTPUTS,
    interface.MORE_ARGUMENTS,
    reuse.ARGUMENT_STILL_READ,
    reuse.ARGUMENT_NOT_REUSED,
    loops.HOISTED,
    loops.STACKED,
    larger.LARGER_BUFFERS,
    residuals.MORE_RESIDUALS,
)
SYMPTOMS: tuple[Symptom, ...] = (
    overlap.LIVES_OVERLAP,
    packing.WORSE_PACKING,
    peak.PEAK_MEMORY_GREW,
    capacity.OUT_OF_MEMORY,
)
