"""Code that executes more instructions, or shares them among fewer threads, for no more particular reason."""

from __future__ import annotations

from collections.abc import Iterator

from hlodiff._explain.code.rises import Rise, about, change_of_emitter, rises
from hlodiff._explain.explainer import Explanation, Regression
from hlodiff._ledger.module import Ledger
from hlodiff._wording import counted, listed

_CLEARLY = 1.5  # times. Counts differ by less between any two releases of LLVM.


def _find(ledger: Ledger) -> Iterator[Explanation]:
    for rise in rises(ledger):
        old, new = rise.old_code, rise.new_code
        # With more work in the HLO, more instructions are no news.
        flops = ledger.new.of(rise.news).flops / max(ledger.old.of(rise.olds).flops, 1)
        if rise.after.instructions > _CLEARLY * max(flops, 1) * rise.before.instructions:
            yield Explanation(
                _instructions(ledger, rise),
                rise.news,
                kind="instructions",
                effects=change_of_emitter(old, new),
            )
        elif (
            old.blocks > _CLEARLY * new.blocks
            or old.blocks * old.threads > _CLEARLY * new.blocks * new.threads
        ):
            was, now = (
                f"{counted(code.blocks, 'block')} of {counted(code.threads, 'thread')}" for code in (old, new)
            )
            message = f"{rise.news[0].name} leaves most of the GPU idle: it runs as {now}, in place of {was}."
            yield Explanation(message, rise.news, kind="threads")


def _instructions(ledger: Ledger, rise: Rise) -> str:
    runs = ledger.new.runs[rise.news[0].index] or 1
    was, now = (about(count.instructions / runs) for count in (rise.before, rise.after))
    same = [k.digest for k in rise.olds] == [k.digest for k in rise.news]
    names = listed((kernel.name for kernel in rise.news), 2)
    return f"The emitted code of {names} executes about {now} instructions in place of {was}" + (
        ", for the same HLO." if same else "."
    )


DEARER_CODE = Regression(
    "dearer-code",
    "Compare the code on the page (--html). `hlodiff cure` looks for a flag that brings back the old.",
    _find,
)
