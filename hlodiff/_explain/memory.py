"""Memory: lost donation, large constants and the peak."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from hlodiff._explain.context import Change, Costed, Lead, Rule, present
from hlodiff._ir.donations import Path, donations
from hlodiff._ir.kernels import Kernel
from hlodiff._ir.loops import through_copies
from hlodiff._ir.model import Instruction
from hlodiff._ir.shape import Shape
from hlodiff._wording import listed, size

MIB = 1 << 20
_WORKSPACE_ADVICE = "The largest is a library's workspace. See whether its operation changed library (--all)."


def _leaf(parameter: Instruction, path: Path) -> Shape:
    return dict(parameter.shape.leaves()).get(path, parameter.shape)


def _lost_aliases(change: Change) -> Iterator[Lead]:
    old_module, new_module = change.old.program.module, change.new.program.module
    olds, news = donations(old_module), donations(new_module)
    # Buffers of one size may swap their outputs, so only a fall in their number is a loss.
    lost = Counter(_leaf(*buffer).logical for buffer in olds)
    lost.subtract(_leaf(*buffer).logical for buffer in news)
    if not +lost or change.alignment.matching is None:
        return
    partners = change.alignment.parameter_pairs()
    for (old, path), output in olds.items():
        new, shape = partners.get(old), _leaf(old, path)
        if new is not None and (new, path) not in news and lost[shape.logical] > 0:
            lost[shape.logical] -= 1
            yield _lost_alias(change, new, _leaf(new, path), output)


def _lost_alias(change: Change, parameter: Instruction, shape: Shape, output: Path | None) -> Lead:
    writer = None if output is None else _writer_of(change, output)
    copies = [
        k
        for k in change.new.holding("copy", "copy-start")
        if k.instruction.operands
        and through_copies(k.instruction.operands[0]) is parameter
        and not change.alignment.group_of_after[k].before
    ]
    which = f"Output {'.'.join(map(str, output))}" if output else "The output"
    written = f", written by {writer.name}," if writer else ""
    filled = f", and {listed(k.name for k in copies)} fills it from the argument first" if copies else ""
    return Lead(
        f"Parameter {parameter.form.argument} ({parameter.name}, {shape.logical}) is not donated. "
        f"{which}{written} needs {size(shape.bytes)} of its own{filled}.",
        (*present(writer), *copies),
        change.new.bytes(copies) or shape.bytes,
    )


def _writer_of(change: Change, output: Path) -> Kernel | None:
    program, result = change.new.program, change.alignment.output_now(output)
    root = program.module.entry.root
    while result is not None and result not in program.kernel_of and result.operands and result is not root:
        result = result.operands[0]
    return program.kernel_of.get(result) if result else None


def _large_constants(side: Costed) -> Iterator[Lead]:
    program = side.program
    if not any(form.opcode == "constant" and form.shape.bytes >= MIB for form in program.module.forms):
        return
    fused = {i: k for k, i in side.instructions("constant")}
    for computation in program.module.computations.values():
        for constant in computation.instructions:
            if constant.opcode != "constant" or constant.shape.bytes < MIB:
                continue
            users = [u for view in (constant, *computation.users[constant]) for u in computation.users[view]]
            readers = [program.kernel_of[u] for u in users if u in program.kernel_of][:1]
            yield Lead(
                f"{constant.name}, {constant.shape.logical}, puts {size(constant.shape.bytes)} "
                "into the executable and slows compiling.",
                present(fused.get(constant)) or tuple(readers),
                constant.shape.bytes,
                "warning",
                focus=constant,
                kind=constant.shape.logical,
                slot=constant.shape.logical,
            )


def _higher_peak(change: Change) -> Iterator[Lead]:
    old, new = change.old.memory, change.new.memory
    if old is None or new is None:
        return
    measures = [("Peak memory", old.peak, new.peak), ("Temporary memory", old.temp, new.temp)]
    for name, before, after in measures:
        if before is None or after is None or after < 1.1 * before or after - before < new.peak / 100:
            continue
        kernels = {kernel.name: kernel for kernel in change.new.program.kernels}
        grown = change.grown_buffers
        owners = tuple(dict.fromkeys(kernels[b.instruction] for b in grown[:3] if b.instruction in kernels))
        only_moved = 2 * (new.peak - old.peak) < after - before
        if only_moved:
            reason = f"Other allocations shrink, so the peak goes from {size(old.peak)} to {size(new.peak)}."
        elif grown:
            largest = listed(f"{b.instruction} {b.shape} ({size(b.bytes)})" for b in grown)
            reason = f"New or larger buffers: {largest}."
        else:
            reason = "No buffer grew: more are live at once." if old.buffers and new.buffers else ""
        is_workspace = (
            owners and owners[0].instruction.opcode == "custom-call" and grown[0].shape[:3] == "s8["
        )
        yield Lead(
            f"{name} is {size(after)} in place of {size(before)}, by the compiler's buffer assignment.",
            owners,
            after - before,
            "warning" if after - before >= max(MIB, old.peak / 10) and not only_moved else "hint",
            kind=f"below 2^{after.bit_length()}",  # so that accepting one rise does not accept any
            advice=_WORKSPACE_ADVICE if is_workspace else "",
            effects=(reason,) if reason else (),
        )
        return


ALIAS_LOST = Rule(
    "alias-lost",
    "Donate the argument (donate_argnums), and check that an output has its shape, type and sharding.",
    changes=_lost_aliases,
    explains_rules=("peak-memory-grew",),
)
LARGE_CONSTANT = Rule(
    "large-constant",
    "Pass the array as an argument instead of closing over it.",
    defects=_large_constants,
    explains_rules=("peak-memory-grew", "constant-baked-in"),
)
PEAK_MEMORY_GREW = Rule(
    "peak-memory-grew",
    "Donate arguments, recompute large activations with jax.checkpoint, or check the scheduler's flags.",
    changes=_higher_peak,
)
