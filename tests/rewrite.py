"""Rewrites of modules with known answers, for property tests and benchmarks."""

import random
from dataclasses import replace
from types import MappingProxyType

import hlodiff
from hlodiff._ir.kernels import Program
from hlodiff._ir.model import Computation, Instruction
from hlodiff._ir.sources import Sources
from hlodiff._syntax.printer import module_text
from hlodiff._syntax.spelling import make_form

_OTHER_OPCODE = {
    "add": "maximum",
    "multiply": "minimum",
    "subtract": "divide",
    "tanh": "sine",
    "exponential": "cosine",
}


def _rebuilt(module, change):
    """`change(computation, instruction, emit)` gets each instruction with its operands already replaced."""
    bodies = {}
    for body in module.computations.values():
        new, instructions = {}, []
        for old in body.instructions:
            linked = replace(
                old,
                operands=tuple(new[o] for o in old.operands),
                callees=tuple(bodies[c] for c in old.callees),
                control_predecessors=tuple(new[p] for p in old.control_predecessors),
            )
            new[old] = change(old, linked, instructions.append)
            instructions.append(new[old])
        bodies[body] = replace(body, instructions=tuple(instructions), root=new[body.root])
    return _with_entry(module, bodies[module.entry])


def _with_entry(module, entry):
    ordered, stack = {}, [(entry, False)]
    while stack:
        body, ready = stack.pop()
        if ready:
            ordered[body.name] = body
        elif body.name not in ordered:
            stack += [(body, True), *((c, False) for i in body.instructions for c in i.callees)]
    return replace(module, computations=MappingProxyType(ordered), entry=entry)


def without_metadata(module):
    return replace(_rebuilt(module, lambda _, i, __: replace(i, metadata="")), sources=Sources())


def _shuffled(instructions, rng):
    """A random order in which operands still come first."""
    needs = {i: {*i.operands, *i.control_predecessors} for i in instructions}
    users = {i: [] for i in instructions}
    for instruction in instructions:
        for needed in needs[instruction]:
            users[needed].append(instruction)
    ready, order = [i for i in instructions if not needs[i]], []
    while ready:
        at = rng.randrange(len(ready))
        ready[at], ready[-1] = ready[-1], ready[at]
        order.append(ready.pop())
        for user in users[order[-1]]:
            needs[user].discard(order[-1])
            if not needs[user]:
                ready.append(user)
    return tuple(order)


def scrambled(module, seed):
    """The text with other names, order and fusion parameter numbers, and no metadata; and each old name's new one."""
    rng, names = random.Random(seed), {}
    numbers = rng.sample(range(10**7), 3 * module.size + 9)

    def change(old, instruction, _):
        names[old.name] = f"v{numbers.pop()}"
        if instruction.opcode == "fusion" and "aliasing" not in str(instruction.form.attributes):
            order = rng.sample(range(len(instruction.operands)), len(instruction.operands))
            body = _renumbered(instruction.callees[0], order, f"f{numbers.pop()}")
            instruction = replace(
                instruction, operands=tuple(instruction.operands[n] for n in order), callees=(body,)
            )
        return replace(instruction, name=names[old.name], metadata="")

    renamed = _rebuilt(module, change)
    labels = {c: f"c{numbers.pop()}" for c in renamed.computations.values()}
    bodies = {}
    for body in renamed.computations.values():
        lines = _shuffled(body.instructions, rng)
        callees = {i: replace(i, callees=tuple(bodies[c] for c in i.callees)) for i in lines if i.callees}
        root = callees.get(body.root, body.root)
        bodies[body] = Computation(
            labels[body], tuple(callees.get(i, i) for i in lines), root, body.attributes
        )
    result = replace(_with_entry(renamed, bodies[renamed.entry]), name="scrambled", sources=Sources())
    return module_text(result), names


def _parameter(name, shape, number):
    return Instruction(name, make_form("parameter", shape, str(number), ()), (), (), (), "")


def _renumbered(body, order, name):
    new = {}
    for i in body.instructions:
        if i.opcode == "parameter":
            new[i] = _parameter(i.name, i.shape, order.index(int(i.form.argument)))
            new[i] = replace(
                new[i], form=make_form("parameter", i.shape, new[i].form.argument, i.form.attributes)
            )
        else:
            new[i] = replace(i, operands=tuple(new[o] for o in i.operands))
    return Computation(name, tuple(new.values()), new[body.root], body.attributes)


def _change_opcode(fusion, emit):
    body = fusion.callees[0]
    target = next((i for i in reversed(body.instructions) if i.opcode in _OTHER_OPCODE), None)
    if target is None:
        return None
    new = {}
    for i in body.instructions:
        form = make_form(_OTHER_OPCODE[i.opcode], i.shape, "", ()) if i is target else i.form
        new[i] = replace(i, form=form, operands=tuple(new[o] for o in i.operands))
    return replace(
        fusion, callees=(Computation(f"{fusion.name}.edited", tuple(new.values()), new[body.root]),)
    )


def _insert_copy(fusion, emit):
    if not fusion.operands or fusion.operands[0].shape.is_tuple:
        return None
    source = fusion.operands[0]
    copy = Instruction(f"{fusion.name}.copy", make_form("copy", source.shape, "", ()), (source,), (), (), "")
    emit(copy)
    return replace(fusion, operands=(copy, *fusion.operands[1:]))


def _split(fusion, emit):
    """Moves a producer, and whatever it needs, into a fusion of its own."""
    body = fusion.callees[0]
    cut = next((o for o in body.root.operands if o.opcode in _OTHER_OPCODE), None)
    if cut is None or body.root.opcode in ("tuple", "bitcast") or fusion.form.string("kind") == "kCustom":
        return None

    def part(root, name, outside):
        needed = {root}
        for i in reversed(body.instructions):
            needed |= set(i.operands) if i in needed and i not in outside else set()
        new, operands = {}, []
        for i in (i for i in body.instructions if i in needed):
            if i in outside:
                new[i] = _parameter(f"{i.name}.{name}", i.shape, len(operands))
                operands.append(outside[i])
            else:
                new[i] = replace(i, name=f"{i.name}.{name}", operands=tuple(new[o] for o in i.operands))
        return tuple(operands), (Computation(f"{fusion.name}.{name}", tuple(new.values()), new[root]),)

    inputs = dict(zip(body.parameters, fusion.operands))
    form = make_form("fusion", cut.shape, "", (("kind", "kLoop"),), ("calls",))
    first = Instruction(f"{fusion.name}.first", form, *part(cut, "head", inputs), (), "")
    emit(first)
    operands, callees = part(body.root, "tail", {**inputs, cut: first})
    return replace(fusion, operands=operands, callees=callees)


EDITS = {"opcode": _change_opcode, "copy": _insert_copy, "split": _split}


def edited(module, count, seed):
    """The module with edits planted in random fusions, and for each such fusion's name the kind of its edit."""
    fusions = [k.instruction for k in Program(module).kernels if k.instruction.opcode == "fusion"]
    random.Random(seed).shuffle(fusions)
    plan = {}
    for fusion in fusions:
        kind = list(EDITS)[len(plan) % len(EDITS)]
        if len(plan) < count and EDITS[kind](fusion, lambda _: None):
            plan[fusion] = kind
    result = _rebuilt(module, lambda old, i, emit: EDITS[plan[old]](i, emit) if old in plan else i)
    return result, {fusion.name: kind for fusion, kind in plan.items()}


def planted_score(module, count, seed):
    """How many planted edits are found, of how many; and how many other kernels pair rightly as `same`, of how many."""
    changed, plan = edited(module, count, seed)
    text, names = scrambled(changed, seed)
    groups = hlodiff.diff(without_metadata(module), hlodiff.parse(text)).modules[0].groups
    before = {name: group for group in groups for name in group.before}
    after = {name: group for group in groups for name in group.after}

    def is_found(name, kind):
        group = before[name]
        if kind == "copy":
            return after[names[f"{name}.copy"]].status == "added"
        parts = [name] if kind == "opcode" else [name, f"{name}.first"]
        return group.status == ("changed" if kind == "opcode" else "split") and all(
            names[p] in group.after for p in parts
        )

    others = [name for name in before if plan.get(name, "copy") == "copy"]
    right = sum(before[name].status == "same" and names[name] in before[name].after for name in others)
    return sum(is_found(*edit) for edit in plan.items()), len(plan), right, len(others)
