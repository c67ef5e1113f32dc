"""What only a trace shows."""

from hlodiff._explain.explainer import Symptom
from hlodiff._explain.measured.slower import BELOW_HLO, KERNEL_SLOWER

SYMPTOMS: tuple[Symptom, ...] = (
    BELOW_HLO,
    KERNEL_SLOWER,
)
