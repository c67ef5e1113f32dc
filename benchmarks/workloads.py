"""Large and awkward inputs for the speed benchmark."""

import re
import shutil

import hlodiff
from hlodiff._ir.shape import tuple_shape
from hlodiff._syntax.printer import computation_text, instruction_text


def chained(text, copies):
    """A training step fed into itself: each copy reads the outputs of the one before."""
    module = hlodiff.parse(text)
    entry = module.entry
    helpers = "\n\n".join(computation_text(c) for c in module.computations.values() if c is not entry)
    body = "\n".join(f"  {instruction_text(i)}" for i in entry.instructions if i.opcode != "parameter")
    results = {}
    for result in entry.root.operands:
        results.setdefault(result.shape, []).append(result.name)
    source = {p.name: results[p.shape].pop(0) for p in entry.parameters if results.get(p.shape)}
    parameters = {p.name for p in entry.parameters}

    def copy(part, number):
        def rename(match):
            name = match[1]
            if name not in parameters:
                return f"%{name}.s{number}"
            return f"%{source[name]}.s{number - 1}" if number and name in source else match[0]

        return re.sub(r"%([\w.\-]+)", rename, part)

    losses = [r for r in entry.root.operands if r.name not in source.values()]
    ends = [(r, n) for n in range(copies - 1) for r in losses] + [
        (r, copies - 1) for r in entry.root.operands
    ]
    root = (
        f"  ROOT %all = {tuple_shape([r.shape for r, _ in ends])} "
        f"tuple({', '.join(f'%{r.name}.s{n}' for r, n in ends)})"
    )
    body = body.replace(f"  {instruction_text(entry.root)}", "")
    return "\n".join(
        [
            "HloModule chained, is_scheduled=true",
            *module.sources.tables,
            *(re.sub(r"%([\w.\-]+)", rf"%\1.s{n}", helpers) for n in range(copies)),
            "ENTRY %main {",
            *(f"  {instruction_text(p)}" for p in entry.parameters),
            *(copy(body, n) for n in range(copies)),
            root,
            "}\n",
        ]
    )


def _module(lines, helpers=""):
    return (
        f"HloModule awkward\n\n{helpers}ENTRY %main {{\n  %v0 = f32[8]{{0}} parameter(0)\n"
        + "\n".join(lines)
        + "\n}\n"
    )


def _gathered(lines, count):
    shapes, names = ", ".join(["f32[8]{0}"] * count), ", ".join(f"%v{n + 1}" for n in range(count))
    return [*lines, f"  ROOT %all = ({shapes}) tuple({names})"]


def long_chain(edit, count=100_000):
    opcodes = ["sine" if edit and n == count // 2 else "tanh" for n in range(count)]
    return _module(f"  %v{n + 1} = f32[8]{{0}} {opcode}(%v{n})" for n, opcode in enumerate(opcodes))


def many_users(edit, count=50_000):
    lines = []
    for n in range(count):
        opcode = "subtract" if edit and n == count // 2 else "add"
        lines += [
            f"  %p{n} = f32[8]{{0}} parameter({n + 1})",
            f"  %v{n + 1} = f32[8]{{0}} {opcode}(%v0, %p{n})",
        ]
    return _module(_gathered(lines, count))


def identical_kernels(edit, count=10_000):
    helpers = "".join(
        f"%f{n} {{\n  %p = f32[8]{{0}} parameter(0)\n  %a = f32[8]{{0}} negate(%p)\n"
        f"  ROOT %b = f32[8]{{0}} {'sine' if edit and n == count // 2 else 'tanh'}(%a)\n}}\n\n"
        for n in range(count)
    )
    lines = [f"  %v{n + 1} = f32[8]{{0}} fusion(%v0), kind=kLoop, calls=%f{n}" for n in range(count)]
    return _module(_gathered(lines, count), helpers)


def small_modules(folder, edit, count=5_000):
    folder.mkdir()
    for n in range(count):
        text = (
            long_chain(edit and n % 100 == 0, 8)
            .replace("awkward", f"jit_f{n % 50}")
            .replace("[8]", f"[{n + 1}]")
        )
        (folder / f"module_{n:04}.jit_f{n % 50}.cpu_after_optimizations.txt").write_text(text)


def builds(folder, count):
    """A series in which each build changes one operation of the one before."""
    folder.mkdir()
    paths = [folder / f"{n:04}.hlo" for n in range(count)]
    for n, path in enumerate(paths):
        path.write_text(long_chain(False, 200).replace(f"tanh(%v{n % 200})", f"sine(%v{n % 200})"))
    return paths


def without_code(source, folder):
    """A copy of a dump folder without its LLVM IR and PTX."""
    return shutil.copytree(
        source, folder, ignore=shutil.ignore_patterns("*.ll", "*.ll.*", "*.ptx", "*.ptx.*")
    )
