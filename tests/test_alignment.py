import pytest

import hlodiff
from benchmarks import workloads
from benchmarks.accuracy import DATA, only, score
from hlodiff._align.alignment import align
from hlodiff._align.modules import Outline, pair_modules
from hlodiff._ir.kernels import Program
from tests.hlo import fused, module, statuses, text
from tests.paths import FIXTURES
from tests.rewrite import planted_score

X = "x = f32[8,8] parameter(0)\n"


@pytest.mark.parametrize(
    "builds", [("0.6.2_8", "0.10.2_8"), ("0.10.2_8", "0.10.2_32")], ids=["version", "batch"]
)
def test_matmuls_find_their_layer_without_metadata(builds):
    (right, matmuls), (placed, scoped), *_ = score(*(only(DATA / f"mixer_{b}.hlo.xz") for b in builds))
    assert right == matmuls == 94
    assert placed >= 0.95 * scoped


def test_matmuls_find_their_layer_from_an_old_cpu_release_to_a_new_one():
    (right, matmuls), (placed, scoped), *_ = score(
        *(only(DATA / f"mixer_cpu_{build}.hlo.xz") for build in ("0.4.38", "0.12.1"))
    )
    assert right == matmuls == 104
    assert placed >= 0.95 * scoped


def test_scopes_name_the_layer_that_left_a_list_of_parameters():
    before, after = (only(DATA / f"mixer_cpu_{build}.hlo.xz") for build in ("0.12.1", "0.12.1_without_2"))
    (right, matmuls), *_ = score(before, after, hide_metadata=False)
    assert right == matmuls == 83


@pytest.mark.parametrize("seed", [0, 2, 3])  # the last two edit a kernel whose clone a split exposes
def test_planted_edits_are_found_and_do_not_spread(seed):
    found, edits, right, others = planted_score(only(DATA / "mixer_0.10.2_8.hlo.xz"), 30, seed)
    assert found == edits == 30
    assert right == others


def layers(names, activation=None):
    lines = [
        X,
        *(f'w{n} = f32[8,8] parameter({i + 1}), metadata={{op_name="p[{n}]"}}' for i, n in enumerate(names)),
    ]
    for previous, n in zip(["x", *(f"h{n}" for n in names)], names):
        lines.append(
            f"d{n} = f32[8,8] dot({previous}, w{n}), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}"
        )
        lines.append(
            f'h{n} = f32[8,8] {activation or "tanh"}(d{n}), metadata={{op_name="jit(f)/layer{n}/act"}}'
        )
    return module("\n".join(lines))


def test_a_layer_inserted_in_the_middle_is_the_one_that_is_added():
    result = hlodiff.diff(layers([0, 1, 3, 4]), layers([0, 1, 2, 3, 4]))
    assert statuses(result) == [("added", [], ["d2"]), ("added", [], ["h2"])]


def dense(layers):
    """Each layer is the name of its weight, or None for a shared one, and its scope."""
    lines, value = [X, "shared = f32[8,8] parameter(1)"], "x"
    for n, (name, scope) in enumerate(layers):
        if name is not None:
            lines.append(f'w{n} = f32[8,8] parameter({n + 2}), metadata={{op_name="{name}"}}')
        weight, op_name = "shared" if name is None else f"w{n}", f"jit(f)/{scope}/dot_general"
        lines.append(f'd{n} = f32[8,8] dot({value}, {weight}), metadata={{op_name="{op_name}"}}')
        value = f"d{n}"
    return module("\n".join(lines))


@pytest.mark.parametrize(
    ("name", "scope"),
    [
        ("p[{place}]", "layer{layer}"),
        ("p[{place}]", "{word}"),
        ("p.layers_{place}.w", "layer{layer}"),
        ("", "layer{layer}"),
        (None, "layer{layer}"),
        ("p.layer{layer}", "block{place}"),
        ("p.{word}", "block{place}"),
    ],
)
@pytest.mark.parametrize("gone", [0, 2])
def test_a_position_in_a_name_or_a_scope_does_not_overrule_what_stays_with_the_layer(name, scope, gone):
    def model(numbers):
        fields = [{"place": place, "layer": n, "word": "abcde"[n]} for place, n in enumerate(numbers)]
        return dense([(name and name.format(**f), scope.format(**f)) for f in fields])

    result = hlodiff.diff(model(range(5)), model([n for n in range(5) if n != gone]))
    assert statuses(result) == [("removed", [f"d{gone}"], [])]


def test_whole_scopes_that_come_or_go_are_named():
    def stack(count):
        lines, value = [X], "x"
        for n in range(count):
            for opcode in ("sine", "tanh", "exponential"):
                lines.append(
                    f'{opcode}{n} = f32[8,8] {opcode}({value}), metadata={{op_name="jit(f)/layer{n}/mlp/op"}}'
                )
                value = f"{opcode}{n}"
        return module("\n".join(lines))

    for sides, state in (((2, 3), "new"), ((3, 2), "resolved")):
        (finding,) = hlodiff.diff(*map(stack, sides)).findings
        assert (finding.rule, finding.state) == ("scope-added", state)
        assert "a further part, layer2:" in finding.message


def test_equal_changes_fold_into_one_pattern():
    (changed,) = hlodiff.diff(layers(range(24)), layers(range(24), "sine")).modules
    assert [pattern.summary for pattern in changed.patterns] == ["24 times, layer0 to layer23"]
    assert {group.changes for group in changed.groups} == {(), ("opcode tanh -> sine",)}


def test_a_bias_folded_into_a_library_call_with_swapped_operands():
    inputs = X + "w = f32[8,8] parameter(1)\nb = f32[8,8] parameter(2)\n"
    before = module(inputs + "d = f32[8,8] dot(x, w)\na = f32[8,8] add(d, b)\ny = f32[8,8] tanh(a)")
    after = module(
        inputs
        + 'g = (f32[8,8], s8[64]) custom-call(w, x, b), custom_call_target="__cublas$gemm"\ny = f32[8,8] tanh(g#0)'
    )
    assert statuses(hlodiff.diff(before, after)) == [("merged", ["d", "a"], ["g"])]


def loop(order, opcode):
    shape = f"({', '.join(['f32[8,8]'] * len(order))})"
    at = {name: f"p#{n}" for n, name in enumerate(order)}
    results = ", ".join({"a": "s", "b": "m"}.get(name, at[name]) for name in order)
    body = f"p = {shape} parameter(0)\ns = f32[8,8] {opcode}({at['a']})\nm = f32[8,8] multiply({at['b']}, s)\nr = {shape} tuple({results})"
    helpers = fused("body", body) + fused("test", f"p = {shape} parameter(0)\nc = pred[] constant(true)")
    inputs = "".join(f"{name} = f32[8,8] parameter({n})\n" for n, name in enumerate("abc"))
    return module(
        inputs
        + f"t = {shape} tuple({', '.join(order)})\nw = {shape} while(t), condition=test, body=body\ny = f32[8,8] negate(w#{order.index('b')})",
        helpers,
    )


def test_a_loop_with_a_reordered_and_longer_tuple():
    result = hlodiff.diff(loop("ab", "sine"), loop("cba", "cosine"))
    assert statuses(result) == [("changed", ["w"], ["w"]), ("changed", ["s"], ["s"])]


def test_a_loop_whose_state_is_only_permuted_is_the_same():
    def counted(first):
        shape = "(s32[], f32[8,8])" if first else "(f32[8,8], s32[])"
        count, array, order = ("p#0", "p#1", "{}, {}") if first else ("p#1", "p#0", "{1}, {0}")
        state = f"p = {shape} parameter(0)\n"
        body = f"{state}n = s32[] negate({count})\ns = f32[8,8] sine({array})\nr = {shape} tuple({order.format('n', 's')})"
        test = f"{state}c = pred[] compare({count}, {count}), direction=LT"
        start = f"{X}i = s32[] parameter(1)\nt = {shape} tuple({order.format('i', 'x')})\n"
        end = f"w = {shape} while(t), condition=test, body=body\ny = f32[8,8] negate(w#{array[-1]})"
        return module(start + end, fused("body", body) + fused("test", test))

    result = hlodiff.diff(counted(True), counted(False))
    assert (result.identical, statuses(result)) == (False, [])


def test_a_change_inside_one_branch():
    def branches(opcode):
        helpers = fused("yes", X + "s = f32[8,8] sine(x)") + fused(
            "no", X + f"t = f32[8,8] sine(x)\nu = f32[8,8] {opcode}(t)"
        )
        return module(
            X
            + "p = pred[] parameter(1)\nc = f32[8,8] conditional(p, x, x), true_computation=yes, false_computation=no",
            helpers,
        )

    assert statuses(hlodiff.diff(branches("abs"), branches("negate"))) == [("changed", ["u"], ["u"])]


def test_wrappers_change_no_kernel():
    work = "a = f32[8,8] sine(x)\nb = f32[8,8] {}"
    inner = fused("wrapped", X + "n = f32[8,8] negate(x)")
    buffered = inner + fused("buffer", X + work.format("fusion(a), kind=kLoop, calls=wrapped"))
    result = hlodiff.diff(
        module(X + work.format("negate(a)")), module(X + "c = f32[8,8] call(x), to_apply=buffer", buffered)
    )
    assert not result.identical
    assert [(g.status, g.before, g.after) for g in result.modules[0].groups] == [
        ("same", ("a",), ("c", "a")),
        ("same", ("b",), ("b",)),
    ]


def test_a_call_around_a_call_that_is_gone():
    work = X + "a = f32[8,8] sine(x)\nb = f32[8,8] negate(a)"
    helpers = fused("inner", work) + fused("outer", X + "i = f32[8,8] call(x), to_apply=inner")
    result = hlodiff.diff(module(X + "o = f32[8,8] call(x), to_apply=outer", helpers), module(work))
    assert [(g.status, g.before) for g in result.modules[0].groups] == [
        ("same", ("o", "i", "a")),
        ("same", ("b",)),
    ]


def test_equal_kernels_that_are_wired_differently_are_named():
    old, new = (
        module(X + f"a = f32[8,8] sine(x)\nb = f32[8,8] cosine(x)\ny = f32[8,8] {o}")
        for o in ("add(a, b)", "add(b, a)")
    )
    assert hlodiff.diff(old, new).modules[0].other_changes == ("y reads other operands",)


def test_a_kernel_that_subtracts_the_other_way_round_has_changed():
    old, new = (module(X + f"a = f32[8,8] sine(x)\ny = f32[8,8] subtract({o})") for o in ("a, x", "x, a"))
    assert statuses(hlodiff.diff(old, new)) == [("changed", ["y"], ["y"])]


def test_differences_name_the_config_key_and_pairs_their_evidence():
    def tiled(size):
        return module(
            X
            + f'y = f32[8,8] custom-call(x), custom_call_target="t", backend_config={{"c":{{"tile":"{size}","n":2}}}}'
        )

    (group,) = hlodiff.diff(tiled(32), tiled(64)).modules[0].groups
    assert group.changes == ('custom-call backend_config.c.tile "32" -> "64"',)
    alignment = group.alignment()
    assert [pair.evidence for pair in alignment.pairs(alignment.groups[0])] == ["same place"]


@pytest.mark.parametrize("make", [workloads.long_chain, workloads.many_users, workloads.identical_kernels])
def test_one_edit_among_look_alikes(make):
    result = hlodiff.diff(hlodiff.parse(make(False, 400)), hlodiff.parse(make(True, 400)))
    assert statuses(result) == [("changed", ["v201"], ["v201"])]


def test_modules_pair_by_hash_then_signature_then_similarity(tmp_path):
    def small(size, opcode):
        return text(f"x = f32[{size}] parameter(0)\ny = f32[{size}] {opcode}(x)")

    big = [(FIXTURES / "rules/copy-inserted" / f"{variant}.hlo").read_text() for variant in ("base", "fires")]
    sides = {
        "a": [("f", small(1, "sine")), ("f", small(2, "sine")), ("f", small(3, "sine")), ("old", big[0]), ("gone", small(9, "abs"))],
        "b": [("new", big[1]), ("f", small(3, "tanh")), ("f", small(2, "tanh")), ("g", small(1, "sine")), ("extra", small(7, "floor"))],
    }  # fmt: skip
    for side, modules in sides.items():
        (tmp_path / side).mkdir()
        for number, (name, content) in enumerate(modules):
            content = content.replace("HloModule m", f"HloModule {name}").replace(
                "HloModule jit_step", f"HloModule {name}"
            )
            (tmp_path / side / f"module_{number:04}.{name}.cpu_after_optimizations.txt").write_text(content)

    def number(side):
        return side and int(side.source.rpartition("module_")[2][:4])

    pairs = {
        (m.status, number(m.before), number(m.after))
        for m in hlodiff.diff(tmp_path / "a", tmp_path / "b").modules
    }
    assert pairs == {
        ("same", 0, 3),
        ("changed", 1, 2),
        ("changed", 2, 1),
        ("changed", 3, 0),
        ("removed", 4, None),
        ("added", None, 4),
    }


def test_eager_modules_of_one_name_pair_by_shape_when_operands_swap_or_the_batch_changes():
    def multiply(x, y):
        result = max(x, y, key=len)
        body = f"x = f32[{x}] parameter(0)\ny = f32[{y}] parameter(1)\nz = f32[{result}] multiply(x, y)"
        return Outline.of(module(body))

    before = [multiply("64,8", ""), multiply("8,8", ""), multiply("4,2,2", "4,2,2")]
    after = [multiply("", ""), multiply("9,2,2", "9,2,2"), multiply("", "8,8"), multiply("", "64,8")]
    assert pair_modules(before, after) == [(0, 3), (1, 2), (2, 1), (None, 0)]


def test_a_copy_that_now_has_to_reorder_is_not_the_same():
    before, after = (
        module(f"x = f32[8,4]{{{order}}} parameter(0)\ny = f32[8,4]{{1,0}} copy(x)")
        for order in ("1,0", "0,1")
    )
    assert statuses(hlodiff.diff(before, after)) == [("changed", ["y"], ["y"])]


def test_operations_that_only_traded_places_in_the_text_are_unchanged():
    sine, cosine = "a = f32[8,8] sine(x)\n", "b = f32[8,8] cosine(x)\n"
    before = module(X + sine + cosine + "y = f32[8,8] subtract(a, b)")
    after = module(X + cosine + sine + "y = f32[8,8] subtract(b, a)")
    assert statuses(hlodiff.diff(before, after)) == [("changed", ["y"], ["y"])]


def test_one_constant_among_the_many_operands_of_a_concatenation():
    def joined(odd):
        lines = "".join(f"c{n} = f32[1] constant({{{odd if n == 17 else n}}})\n" for n in range(40))
        operands = ", ".join(f"c{n}" for n in range(40))
        return Program(module(f"{lines}y = f32[40] concatenate({operands}), dimensions={{0}}"))

    swapped = align(joined(17), joined(99)).swapped_constants()
    assert [(old.name, new.name, kernel.name) for old, new, kernel in swapped] == [("c17", "c17", "y")]
