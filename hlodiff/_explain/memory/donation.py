"""A donated argument whose buffer no output reuses any more."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from hlodiff._explain.explainer import Explanation, Regression
from hlodiff._explain.neighbours import present
from hlodiff._ir.donations import Path, donations
from hlodiff._ir.kernels import Kernel
from hlodiff._ir.loops import through_copies
from hlodiff._ir.model import Instruction
from hlodiff._ir.shape import Shape
from hlodiff._ledger.module import Ledger, Rows
from hlodiff._wording import listed, size


def _leaf(parameter: Instruction, path: Path) -> Shape:
    return dict(parameter.shape.leaves()).get(path, parameter.shape)


def _lost_aliases(ledger: Ledger) -> Iterator[Explanation]:
    old_module, new_module = ledger.old.program.module, ledger.new.program.module
    olds, news = donations(old_module), donations(new_module)
    # Buffers of one size may swap their outputs, so only a fall in their number is a loss.
    lost = Counter(_leaf(*buffer).logical for buffer in olds)
    lost.subtract(_leaf(*buffer).logical for buffer in news)
    if not +lost or ledger.alignment.matching is None:
        return
    partners = ledger.alignment.parameter_pairs()
    for (old, path), output in olds.items():
        new, shape = partners.get(old), _leaf(old, path)
        if new is not None and (new, path) not in news and lost[shape.logical] > 0:
            lost[shape.logical] -= 1
            yield _lost_alias(ledger, new, _leaf(new, path), output)


def _lost_alias(ledger: Ledger, parameter: Instruction, shape: Shape, output: Path | None) -> Explanation:
    writer = None if output is None else _writer_of(ledger, output)
    copies = [
        k
        for k in ledger.new.holding("copy", "copy-start")
        if k.instruction.operands
        and through_copies(k.instruction.operands[0]) is parameter
        and not ledger.alignment.group_of_after[k].before
    ]
    which = f"Output {'.'.join(map(str, output))}" if output else "The output"
    written = f", written by {writer.name}," if writer else ""
    filled = f", and {listed(k.name for k in copies)} fills it from the argument first" if copies else ""
    return Explanation(
        f"Parameter {parameter.form.argument} ({parameter.name}, {shape.logical}) is not donated. "
        f"{which}{written} needs {size(shape.bytes)} of its own{filled}.",
        (*present(writer), *copies),
        rows=Rows(
            memory=frozenset(
                n
                for n, row in enumerate(ledger.memory_rows)
                if row.after and not row.before and row.after.bytes >= shape.bytes
            )
        ),
    )


def _writer_of(ledger: Ledger, output: Path) -> Kernel | None:
    program, result = ledger.new.program, ledger.alignment.output_now(output)
    root = program.module.entry.root
    while result is not None and result not in program.kernel_of and result.operands and result is not root:
        result = result.operands[0]
    return program.kernel_of.get(result) if result else None


ALIAS_LOST = Regression(
    "alias-lost",
    "Donate the argument (donate_argnums), and check that an output has its shape, type and sharding.",
    _lost_aliases,
)
