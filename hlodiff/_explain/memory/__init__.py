"""What fills the peak, and what keeps it alive."""

from hlodiff._explain.explainer import Explainer, Symptom
from hlodiff._explain.memory.donation import ALIAS_LOST
from hlodiff._explain.memory.peak import PEAK_MEMORY_GREW

CAUSES: tuple[Explainer, ...] = (ALIAS_LOST,)
SYMPTOMS: tuple[Symptom, ...] = (PEAK_MEMORY_GREW,)
