"""A loop whose body is written out: for every trip, as a Python loop does, or for a few trips at a time."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator

from hlodiff._align.values import Values
from hlodiff._explain.explainer import Explanation, NeutralChange, Regression
from hlodiff._explain.groups import added_kernels, all_memory_rows, changed_time_rows
from hlodiff._explain.neighbours import loops_around, with_body
from hlodiff._ir.kernels import Kernel, Program
from hlodiff._ir.loops import trip_count
from hlodiff._ir.opcodes import heavy_work
from hlodiff._ir.sources import Frame
from hlodiff._ledger.module import Ledger, LoopPair, RowSet
from hlodiff._wording import counted, size

_LEAST_COPIED = 10  # operations. Compilers unroll smaller loops by themselves.
# Of the copies that unrolling would make. The compiler shares what is the same in every trip.
_LEAST_SHARE_FOUND = 0.5
_SAME_LOOP_SHARE = 0.5  # a counterpart with less than this share of a loop's kernels is some other loop
_SAME_WORK_FACTOR = 1.5  # within this factor, a larger body only makes up for fewer trips
_NOTABLE_PEAK_FACTOR = 1.05  # a smaller rise may be only the compiler packing buffers anew
_MOST_KERNELS = 3  # that the finding names
# These fetch one trip's slice and keep count, so they go when the loop does.
_BOOKKEEPING = frozenset({"dynamic-slice", "dynamic-update-slice", "carried", "loop", "loop result"})


def _written_out(ledger: Ledger) -> Iterator[Explanation]:
    matching = ledger.alignment.matching
    if matching is None or len(matching.after) <= len(matching.before):
        return
    bodies = _lost_loops(ledger)
    if not bodies:
        return
    extra = _operations(matching.after, ledger.after.program.kernels)
    extra -= _operations(matching.before, ledger.before.program.kernels)
    unrolled, copied = [], 0
    for loop, body in bodies.items():
        once = _operations(matching.before, body)
        further_trips = max((trip_count(loop.instruction) or 0) - 1, 1)
        expected = Counter({label: count * further_trips for label, count in once.items()})
        found = expected & extra
        if found and found.total() >= _LEAST_SHARE_FOUND * expected.total():
            unrolled.append(loop)
            copied += found.total()
            extra -= found
    if copied >= _LEAST_COPIED:
        yield _explained(ledger, unrolled)


def _lost_loops(ledger: Ledger) -> dict[Kernel, tuple[Kernel, ...]]:
    """The outermost loops that only the build before has, each with what it runs, the largest first."""
    lost: dict[Kernel, tuple[Kernel, ...]] = {}
    for loop in ledger.before.kernels_with("while"):
        if lost.keys().isdisjoint(loops_around(loop)):
            body = with_body(ledger.before, loop)
            partners = (k for k in ledger.alignment.group_of_before[loop].after if k.role == "control")
            kept = max((len(with_body(ledger.after, partner)) for partner in partners), default=0)
            if kept < _SAME_LOOP_SHARE * len(body):
                lost[loop] = body
    return dict(sorted(lost.items(), key=lambda item: -len(item[1])))


def _operations(values: Values, kernels: Iterable[Kernel]) -> Counter[str]:
    """By kind. Values and not instructions, so that cloning into fusions does not count."""
    computed = {value for k in kernels if k.role == "work" for value in values.of_kernel[k].computed}
    arrays = (v for v in computed if values.operands[v] and values.instructions[v].shape.first.count > 1)
    return Counter(label for v in arrays if (label := values.labels[v]) not in _BOOKKEEPING)


def _explained(ledger: Ledger, loops: list[Kernel]) -> Explanation:
    before, after = ledger.before, ledger.after
    copies = [kernel for kernel in added_kernels(ledger) if kernel.role == "work"]
    trips = trip_count(loops[0].instruction)
    loop = "A loop" if trips is None else f"A loop of {counted(trips, 'trip')}"
    message = (
        f"{loop} is unrolled: its body is repeated in the graph, which has "
        f"{after.program.module.size:,} instructions in place of {before.program.module.size:,}."
        f"{_higher_peak(ledger)}"
    )
    was = _loop_frame(before.program, loops[0])
    locations = _lines_of_copies(after.program, copies, was)
    return Explanation(
        message,
        after.costliest_first(copies)[:_MOST_KERNELS],
        kind="loop unrolled",
        location=next(iter(locations), None),
        further_lines=locations[1:],
        effects=(f"The other build has the loop at {was.location}.",) if was else (),
        serving=tuple(copies),
        # Stacked weights come apart too, so even the optimizer's kernels change.
        rows=RowSet(changed_time_rows(ledger), all_memory_rows(ledger), compiles=True),
    )


def _loop_frame(program: Program, loop: Kernel) -> Frame | None:
    # Older releases keep a loop's line only in its condition.
    candidates = (loop.instruction, *reversed(loop.instruction.callees[0].instructions))
    return next((frame for i in candidates for frame in program.module.sources.user_frames(i.metadata)), None)


def _lines_of_copies(program: Program, copies: list[Kernel], loop: Frame | None) -> tuple[str, ...]:
    """The line with the most copies in the function that had the loop, and then that of the program."""
    in_function: Counter[str] = Counter()
    innermost: Counter[str] = Counter()
    members = [member for kernel in copies for member in kernel.members() if member.metadata]
    # The optimizer's light operations multiply too, once the weights are no longer stacked.
    for instruction in [member for member in members if heavy_work(member.form)] or members:
        frames = program.module.sources.user_frames(instruction.metadata)
        innermost.update(frame.location for frame in frames[:1])
        if loop and loop.function:
            in_function.update([f.location for f in frames if f.function == loop.function][:1])
    return tuple(
        dict.fromkeys(line for votes in (in_function, innermost) for line, _ in votes.most_common(1))
    )


def unrolled_further(ledger: Ledger) -> list[LoopPair]:
    """The loops that do the same work in fewer trips."""
    matching, found = ledger.alignment.matching, []
    for pair in ledger.loop_pairs():
        if matching and pair.after_trips < pair.before_trips:
            body_before = _operations(matching.before, with_body(ledger.before, pair.before)).total()
            body_after = _operations(matching.after, with_body(ledger.after, pair.after)).total()
            work = body_before * pair.before_trips, body_after * pair.after_trips
            if body_after >= _SAME_WORK_FACTOR * body_before and max(work) < _SAME_WORK_FACTOR * min(work):
                found.append(pair)
    return found


def _larger_bodies(ledger: Ledger) -> Iterator[Explanation]:
    """Whoever sets `unroll` has chosen the larger graph, so this leaves the compile account alone."""
    if loops := unrolled_further(ledger):
        _, loop, before, after = loops[0]
        yield Explanation(
            "A loop's body is repeated, to do the work of several trips in one: the graph has "
            f"{ledger.after.program.module.size:,} instructions in place of "
            f"{ledger.before.program.module.size:,}.{_higher_peak(ledger)}",
            (loop,),
            effects=(f"{loop.name} is unrolled: it makes {counted(after, 'trip')} in place of {before:,}.",),
            serving=tuple(k for pair in loops for k in with_body(ledger.after, pair.after)),
            replaced=tuple(k for pair in loops for k in with_body(ledger.before, pair.before)),
            rows=RowSet(memory=all_memory_rows(ledger)),
        )


def _higher_peak(ledger: Ledger) -> str:
    before, after = ledger.before.memory, ledger.after.memory
    if before is None or after is None or after.peak <= _NOTABLE_PEAK_FACTOR * before.peak:
        return ""
    return (
        " Buffers of several copies can then be live at once: "
        f"peak memory is {size(after.peak)} in place of {size(before.peak)}."
    )


UNROLLED_FURTHER = NeutralChange(
    "graph-growth",
    "Unrolling can run faster. If it takes too much memory or compiles too long, unroll less.",
    _larger_bodies,
)
LOOP_UNROLLED = Regression(
    "graph-growth",
    "Write the loop with jax.lax.scan or fori_loop (in Flax, nn.scan or nnx.scan), and leave `unroll` at 1.",
    _written_out,
)
