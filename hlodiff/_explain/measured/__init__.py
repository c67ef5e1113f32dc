"""What only a trace shows."""

from hlodiff._explain.explainer import Symptom
from hlodiff._explain.measured.slower import BELOW_HLO, KERNEL_SLOWER
from hlodiff._explain.measured.waiting import WAITING_GREW

SYMPTOMS: tuple[Symptom, ...] = (
    WAITING_GREW,
    BELOW_HLO,
    KERNEL_SLOWER,
)
