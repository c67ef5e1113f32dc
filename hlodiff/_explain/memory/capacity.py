"""A peak that the device cannot hold."""

from __future__ import annotations

from collections.abc import Iterator

from hlodiff._cost.memory.buffer_groups import groups_at_peak
from hlodiff._explain.explainer import Explanation, Symptom
from hlodiff._explain.memory.rise import buffers_phrase
from hlodiff._ledger.module import Ledger, RowSet
from hlodiff._wording import size

_GIB = 1 << 30
_CURES = {
    "saved for backward": "Recompute it with jax.checkpoint, save less in its policy, or offload it.",
    "argument": "Shard it over more devices, keep it in a narrower type, or offload it to the host.",
    "output": "Donate an argument of its shape (donate_argnums), or shard it over more devices.",
    "constant": "Pass it as an argument instead of closing over it.",
}
_USUAL_CURE = "Compute it in slices (jax.lax.map or scan), shard it, or use a smaller batch."


def _does_not_fit(ledger: Ledger, unclaimed: RowSet) -> Iterator[Explanation]:
    """For one build alone. Between two, the cause of the rise is the finding."""
    side, memory = ledger.after, ledger.after.memory
    capacity = (side.chip.device.capacity_gib or 0) * _GIB
    # A chip that is only guessed may be a larger board, and a module before optimization is not yet sharded.
    if ledger.alignment.two_sided or not memory or side.chip.evidence in ("architecture", "default"):
        return
    if memory.basis == "signature" or not 0 < capacity < memory.peak:
        return
    for largest in groups_at_peak(memory, side.program)[:1]:
        yield Explanation(
            f"The peak of {'an estimated ' if memory.estimated else ''}{size(memory.peak)} does not fit "
            f"into the {size(capacity)} of the {side.chip.device.name}. Its largest part is "
            f"{size(largest.bytes)} ({largest.purpose}): {buffers_phrase(largest)}.",
            (),
            _CURES.get(largest.purpose, _USUAL_CURE),
            location=largest.location,
            rows=RowSet(memory=unclaimed.memory),
        )


OUT_OF_MEMORY = Symptom("out-of-memory", "", _does_not_fit, names_a_cause=True)
