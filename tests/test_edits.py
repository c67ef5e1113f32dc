"""The edits between two input programs. tests/fixtures/edits/make.py plants them in a real training step."""

import json
import lzma
import pickle
from functools import cache

import pytest

import hlodiff
from hlodiff._compare.origin import origin_of
from hlodiff._edits.compare import edits_between, edits_of_modules
from hlodiff._edits.source_text import SourceFiles
from tests.fixtures.edits.make import EDITS, edited
from tests.hlo import module
from tests.paths import FIXTURES


@cache
def texts(release):
    return json.loads(lzma.decompress((FIXTURES / f"edits/{release}.json.xz").read_bytes()))


@cache
def lowered(name, release="0.10.2"):
    return hlodiff.parse(texts(release)[name])


def shown(edits):
    return [f"{e.location or '-'}{' (before)' if e.side == 'before' else ''} {e.message}" for e in edits]


PLANTED = {
    "constraint_removed": ['model.py:27 (before) sharding constraint P("data", None, "model") removed'],
    "constraint_changed": ['model.py:27 sharding constraint P("data", None, "model") -> P("data", "model", None)'],
    "argument_sharding": ["""- argument params['stack'] sharding replicated -> P(None, "data", None)"""],
    "result_sharding": [
        "- result 0 sharding unspecified -> replicated (and 8 more results)",
        "- argument params['layers'][0]['up'] is no longer donated (and 3 more arguments)",
    ],
    "mesh": ["- mesh (data=4, model=2) -> (data=2, model=4)"],
    "donation": ["- argument params['embed'] is no longer donated (and 7 more arguments)"],
    "batch": ["- argument tokens s32[8,16] -> s32[24,16]"],
    "heads": ["model.py:22 reshape gives f32[8,16,4,8] -> f32[8,16,8,4]"],
    "layer": [
        "model.py:36 the code of 10 lines is traced 1.5 times as often in layer2",
        "- argument params['layers'][2]['down'] f32[64,32] added (and 2 more arguments)",
        "- result 7 f32[64,32] added (and 2 more results)",
    ],
    "trips": ["- argument params['stack'] f32[3,32,32] -> f32[5,32,32]", "model.py:37 loop runs 3 -> 5 trips"],
    "unrolled": ["model.py:37 loop of 3 trips removed; 2 matmuls, tanh, slice and 1 more added"],
    "relu": ["model.py:28 tanh, multiply, add and 1 more removed; relu, compare added"],
    "relu_and_moved": ["model.py:31 tanh, multiply, add and 1 more removed; relu, compare added"],
    "cast": ["model.py:28 cast from f32 to bf16 added"],
    "precision": ["model.py:26 matmul operand_precision default -> {highest,highest}"],
    "constant": ["model.py:23 constant 0.25 -> 0.5"],
    "wiring": ["model.py:26 multiply reads the transpose of line 24 in place of the constraint of line 14"],
    "barrier": ["model.py:29 4 optimization barriers added"],
    "checkpoint": ["model.py:36 jax.checkpoint added: the backward pass now recomputes 8 matmuls, rsqrt, exp and 9 more"],
    "frozen": ["model.py:29 the backward pass loses 2 matmuls, transpose", "model.py:44 multiply, subtract removed"],
    "print": ["model.py:29 host callback (debug_print) added; slice added"],
    "median": ["model.py:45 median (a sort) added", "- result 9 f32[] added"],
    "shard_map": ["model.py:28 shard_map added"],
}  # fmt: skip


@pytest.mark.parametrize("name", PLANTED)
def test_a_planted_edit_is_told_without_what_follows_from_it(name):
    edits = edits_of_modules(lowered("base"), lowered(name))
    assert (shown(edits.items), edits.drifted) == (PLANTED[name], ())
    back = edits_of_modules(lowered(name), lowered("base"))
    assert back.items[0].kind == edits.items[0].kind


def test_a_checkpoint_policy():
    assert shown(edits_of_modules(lowered("checkpoint"), lowered("policy")).items) == [
        "model.py:36 jax.checkpoint changed: the backward pass no longer recomputes 8 matmuls"
    ]


@pytest.mark.parametrize("name", ["moved", "helper"])
def test_moved_code_is_no_edit(name):
    assert edits_of_modules(lowered("base"), lowered(name)).same


def test_an_edit_has_its_line_in_the_newer_source():
    (edit,) = edits_of_modules(lowered("base"), lowered("relu_and_moved")).items
    assert (edit.location, edit.change) == ("model.py:31", "changed")
    (edit,) = edits_of_modules(lowered("base"), lowered("barrier")).items
    assert edit.change == "added"


def test_a_release_without_axis_names_or_stacks():
    edits = edits_of_modules(lowered("base", "0.4.38"), lowered("constraint_removed", "0.4.38"))
    assert shown(edits.items) == [
        "model.py:14 sharding constraint (dimension 0 split 4 ways and dimension 2 split 2 ways) removed"
    ]


@pytest.mark.parametrize(
    ("old", "new"), [("0.4.38", "0.6.2"), ("0.6.2", "0.10.2"), ("0.10.2", "0.12.1"), ("0.12.1", "0.4.38")]
)
def test_an_upgrade_is_drift(old, new):
    edits = edits_of_modules(lowered("base", old), lowered("base", new))
    assert (edits.items, edits.drift, origin_of(edits, ())) == ((), True, "program")


@pytest.mark.parametrize(
    "name", [name for name in PLANTED if name not in ("wiring", "mesh", "result_sharding")]
)
def test_an_edit_shows_through_an_upgrade(name):
    edits = edits_of_modules(lowered("base", "0.6.2"), lowered(name))
    alone = edits_of_modules(lowered("base"), lowered(name))
    assert edits.other_release and not edits.drift
    assert edits.items[0].kind == alone.items[0].kind


def test_inputs_that_are_only_spelled_differently_are_the_same_program():
    plain = module("x = f32[4] parameter(0), sharding={replicated}\ny = f32[4] negate(x)")
    shardy = module(
        'x = f32[4] parameter(0), sharding={replicated}, frontend_attributes={xla.sdy.sharding="#sdy.sharding<@m, [{}]>"}\n'
        "y = f32[4] call(x), to_apply=%f",
        "%f {\n  a = f32[4] parameter(0)\n  ROOT b = f32[4] negate(a)\n}\n",
    )
    edits = edits_of_modules(plain, shardy)
    assert (edits.same, origin_of(edits, ()), origin_of(edits, ("a: 1 -> 2",))) == (
        True,
        "compiler",
        "flags",
    )


@pytest.mark.parametrize(
    "other",
    [
        "d = f32[4] subtract(y, x)\nROOT t = (f32[4], f32[4]) tuple(d, x)",
        "d = f32[4] subtract(x, y)\nROOT t = (f32[4], f32[4]) tuple(x, d)",
        "d = f32[4] subtract(x, y)\nROOT t = (f32[4], f32[4]) tuple(d, y)",
    ],
)
def test_other_wiring_is_never_the_same_program(other):
    start = "x = f32[4] parameter(0)\ny = f32[4] parameter(1)\n"
    base = module(start + "d = f32[4] subtract(x, y)\nROOT t = (f32[4], f32[4]) tuple(d, x)")
    assert [e.kind for e in edits_of_modules(base, module(start + other)).items] == ["wiring"]


def test_calls_that_double_at_each_level_are_not_inlined(monkeypatch):
    monkeypatch.setattr("hlodiff._edits.graph.MOST_NODES", 1000)
    helpers = "%f0 {\n  a = f32[] parameter(0)\n  ROOT b = f32[] negate(a)\n}\n" + "".join(
        f"%f{n + 1} {{\n  a = f32[] parameter(0)\n  b = f32[] call(a), to_apply=%f{n}\n  ROOT c = f32[] call(b), to_apply=%f{n}\n}}\n"
        for n in range(30)
    )
    old, new = (
        module(f"x = f32[] parameter(0)\ny = f32[] call(x), to_apply=%f{n}", helpers) for n in (29, 30)
    )
    assert "with calls inlined" in edits_of_modules(old, new).items[0].message


def test_a_line_knows_the_edits_upstream_of_it():
    edits = pickle.loads(pickle.dumps(edits_of_modules(lowered("base"), lowered("median"))))
    assert shown(edits.upstream_of("model.py:45")) == ["model.py:45 median (a sort) added"]
    assert edits.upstream_of("model.py:26") == edits.upstream_of(None) == ()
    edits = edits_of_modules(lowered("base"), lowered("constraint_removed"))
    assert edits.upstream_of("model.py:28") == edits.items


def test_the_plain_upgrades_of_the_corpus_hold_no_edit(shared):
    cases = [f"regressions/{name}" for name in ("gpu-llama-peak-memory", "loop-became-small-call", "nuts-upgrade-528-bytes", "ragged-dot-dense", "accumulation-all-reduce")]  # fmt: skip
    cases += [f"builds/{name}" for name in ("cpu_sampler_0.4.30_0.12.1", "gpu_sampler_0.10.2_0.12.1", "gpu_lbm_0.10.2_0.12.1", "gpu_sharded_0.4.38_0.12.1", "gpu_transformer_0.6.2_0.10.2")]  # fmt: skip
    for case in cases:
        sides = (
            hlodiff.load(shared / case / side, stage="unoptimized").entries for side in ("before", "after")
        )
        edits = edits_between(*(max(entries, key=lambda e: e.file.size) for entries in sides))
        assert (case, edits.known, edits.items) == (case, True, ())


def source(tmp_path, text, name="base", release="0.10.2"):
    (tmp_path / "model.py").write_text(text)
    return SourceFiles(tmp_path).of(lowered(name, release))


@pytest.mark.parametrize("release", ["0.4.38", "0.10.2", "0.12.1"])
def test_source_text_that_fits(tmp_path, release):
    text = source(tmp_path, edited("base"), release=release)
    assert text.line("model.py:26") == 'h = norm(x) @ w["up"]'
    assert text.file("model.py") == tuple(edited("base").splitlines())
    assert (
        text.line("model.py:1")
        is text.line("model.py:999")
        is text.line("other.py:26")
        is text.line(None)
        is None
    )


@pytest.mark.parametrize("release", ["0.4.38", "0.10.2"])
@pytest.mark.parametrize("edit", ["moved", "constraint_removed"])
def test_source_text_that_moved_is_left_out(tmp_path, release, edit):
    text = source(tmp_path, edited(edit), release=release)
    assert text.line("model.py:28") is text.file("model.py") is None


@pytest.mark.parametrize(
    ("old", "new", "line"),
    [('h @ w["down"]', 'h * w["down"]', 29), ("gelu", "relu", 28), ("(h)", "(2 * h)", 28)],
)
def test_an_edited_line_is_left_out_alone(tmp_path, old, new, line):
    text = source(tmp_path, edited("base").replace(old, new))
    assert (text.line(f"model.py:{line}"), text.line("model.py:26")) == (None, 'h = norm(x) @ w["up"]')


@pytest.mark.parametrize(
    "name",
    [
        "../outside.py",
        "{outside}",
        "link.py",
        "folder/../../outside.py",
        "secret.txt",
        "text.py",
        "a\\000.py",
    ],
)
def test_only_python_files_under_the_root_are_read(tmp_path, name):
    root, code = tmp_path / "root", "y = -f(x)\n"
    (root / "folder").mkdir(parents=True)
    for path in (tmp_path / "outside.py", root / "secret.txt", root / "inside.py"):
        path.write_text(code)
    (root / "link.py").symlink_to(tmp_path / "outside.py")
    (root / "text.py").symlink_to(root / "secret.txt")

    def line(file):
        dump = module(
            f'x = f32[] parameter(0)\ny = f32[] negate(x), metadata={{source_file="{file}" source_line=1}}'
        )
        return SourceFiles(root).of(dump).line(dump.sources.user_line(dump.entry.root.metadata))

    assert line("/ci/checkout/inside.py") == "y = -f(x)"
    assert line(name.format(outside=tmp_path / "outside.py")) is None


def test_every_planted_edit_is_checked():
    assert set(EDITS) == {*PLANTED, "base", "moved", "helper", "policy"}


@pytest.mark.parametrize(
    ("first", "last", "expected"), [(10, 30, "m.py:20"), (15, 35, "m.py:25"), (10, 29, None)]
)
def test_a_removed_kernel_counts_at_its_line_in_the_newer_source(first, last, expected):
    def at(line):
        return f'metadata={{source_file="m.py" source_line={line}}}'

    start = "x = f32[64] parameter(0)\na = f32[64] sine(x), {}\nc = f32[64] tanh(a), {}\n"
    old = module(
        start.format(at(10), at(30))
        + f"b = f32[64] cosine(x), {at(20)}\nROOT t = (f32[64], f32[64]) tuple(b, c)"
    )
    new = module(start.format(at(first), at(last)) + "ROOT t = (f32[64], f32[64]) tuple(x, c)")
    assert [g.location for g in hlodiff.diff(old, new).modules[0].groups if g.status == "removed"] == [
        expected
    ]


def test_matmuls_in_another_order_are_an_edit_beside_any_other():
    dot = "lhs_contracting_dims={1}, rhs_contracting_dims={0}"
    start = "a = f32[64,4] parameter(0)\nb = f32[4,64] parameter(1)\nc = f32[64,4] parameter(2)\n"
    old = module(
        f"{start}p = f32[4,4] dot(b, c), {dot}\nq = f32[64,4] dot(a, p), {dot}\nr = f32[64,4] sine(q)"
    )
    new = module(f"{start}p = f32[64,64] dot(a, b), {dot}\nq = f32[64,4] dot(p, c), {dot}")
    assert sorted(shown(edits_of_modules(old, new).items)) == [
        "- matmul takes f32[64,4] and f32[4,64] in place of f32[4,64] and f32[64,4]",
        "- sine removed",
    ]
