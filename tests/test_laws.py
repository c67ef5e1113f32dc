"""Seeded property tests on real compiler output."""

import random
import re

import pytest

import hlodiff
from benchmarks.accuracy import DATA, only
from hlodiff._ir.kernels import Program
from hlodiff._syntax.printer import module_text
from hlodiff._syntax.reader import read_module
from tests.paths import EXAMPLE, FIXTURES
from tests.rewrite import edited, scrambled

FILES = [
    next((EXAMPLE / "after").glob("*after_optimizations.txt")),
    *(
        FIXTURES / "rules" / rule / "fires.hlo"
        for rule in ("copy-inserted", "collective-added", "rematerialization")
    ),
]
MIRRORED = {"split": "merged", "merged": "split", "added": "removed", "removed": "added"}
each_file = pytest.mark.parametrize("file", FILES, ids=lambda file: file.parent.name)


@each_file
def test_renaming_reordering_and_restyling_keep_the_hash(file):
    original = only(file)
    for seed in range(5):
        text, _ = scrambled(original, seed)
        for styled in (text, text.replace("%", ""), text.replace("\n", " "), text.replace("), ", ")\n, ")):
            assert hlodiff.parse(styled).hash == original.hash


EDITS = {
    "opcode": (r" (?:add|multiply|tanh)\(", " atan2("),
    "dimension": (r"= (\w+)\[(?=\d)", r"= \1[1"),
    "type": (r"= f32\[", "= f64["),
    "layout": (r"\{1,0\} (?=\w+\()", "{0,1} "),
    "literal": (r"constant\((?=\d)", "constant(7"),
    "attribute": (r"kind=k(?:Loop|Input)", "kind=kOutput"),
    "operand order": (r"(subtract|multiply|add)\((%[\w.\-]+), (?!\2\))(%[\w.\-]+)\)", r"\1(\3, \2)"),
    "root": (r"ROOT (%\S+ = \S+ (?!parameter).*\n)", r"\1  ROOT %other = s8[] constant(1)\n"),
}


@each_file
@pytest.mark.parametrize("edit", EDITS)
def test_every_meaningful_edit_changes_the_hash(file, edit):
    original, (pattern, replacement) = only(file), EDITS[edit]
    text = module_text(original)
    places = list(re.finditer(pattern, text))
    assert places
    for place in random.Random(0).sample(places, min(6, len(places))):
        changed = text[: place.start()] + place.expand(replacement) + text[place.end() :]
        assert hlodiff.parse(changed).hash != original.hash, place


def mangled(text, rng):
    for _ in range(rng.randint(1, 3)):
        at, length = rng.randrange(len(text)), rng.choice((0, 1, 1, 5, 200))
        other = rng.randrange(len(text))
        text = (
            text[:at]
            + rng.choice(["", *'{}()[],="%#\n', "/*", "//", text[other : other + 40]])
            + text[at + length :]
        )
    return text


def test_mangled_text_gives_a_module_or_our_error_and_both_paths_agree():
    rng, original, read = random.Random(0), only(FILES[1]), 0
    for _ in range(300):
        text = mangled(module_text(original), rng)
        try:
            fast = hlodiff.parse(text)
            hlodiff.diff(original, fast).to_dict()
            plain = read_module(text, fast=False)
        except hlodiff.HloDiffError:
            continue
        read += 1
        assert fast.hash == plain.hash
    assert read > 50


def mixer_pairs():
    old, new, larger = (
        only(DATA / f"mixer_{build}.hlo.xz") for build in ("0.6.2_8", "0.10.2_8", "0.10.2_32")
    )
    return [(old, new), (new, larger), (new, edited(new, 30, 0)[0]), (only(FILES[0]), new)]


def test_each_kernel_is_in_one_group_and_swapping_sides_mirrors_the_groups():
    for before, after in mixer_pairs():
        forwards, backwards = (
            hlodiff.diff(*sides).modules[0].groups for sides in ((before, after), (after, before))
        )
        assert sorted(k for g in forwards for k in g.before) == sorted(
            k.name for k in Program(before).kernels
        )
        assert sorted(k for g in forwards for k in g.after) == sorted(k.name for k in Program(after).kernels)
        assert {(g.status, g.before, g.after) for g in forwards} == {
            (MIRRORED.get(g.status, g.status), g.after, g.before) for g in backwards
        }
