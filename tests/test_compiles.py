"""More compiles and larger ones, on real XLA:CPU runs (fixtures/compiles/make.py)."""

import pytest

import hlodiff
from hlodiff._compare.builds import Settings
from hlodiff._compare.inputs import load_any
from hlodiff._series import history
from tests.hlo import module, new_warnings, text
from tests.paths import FIXTURES


def run(variant):
    return FIXTURES / "compiles" / f"{variant}.tar.xz"


def line_of(code):
    lines = (FIXTURES / "compiles/make.py").read_text().splitlines()
    return next(f"make.py:{number}" for number, line in enumerate(lines, 1) if code in line)


@pytest.mark.parametrize(
    ("variant", "reason", "code", "cure"),
    [
        ("static_rate", "The constant 0.25 became 0.16666667", "rate * gradients", "ordinary argument"),
        ("ragged_batch", "Input f32[2047,128] became f32[2046,128]", "jax.lax.scan", "Pad to one size"),
        ("jitted_anew", "the same program is jitted anew", "jitted(weights", "Call jax.jit once"),
    ],
)
def test_a_step_that_compiles_more_often_gets_the_reason_that_steps_gives(cli, variant, reason, code, cure):
    result = hlodiff.diff(run("base"), run(variant))
    (warning,) = new_warnings(result)
    assert (warning.rule, warning.locations[0]) == ("recompiled", line_of(code))
    assert warning.message.startswith("jit_step is compiled 2 more times")
    assert not [finding for each in result.modules if each.role == "variant" for finding in each.findings]
    (alone,) = cli("steps", run(variant), "--json").json["findings"]
    assert reason in warning.message and reason in alone["message"]
    assert cure in warning.advice == alone["advice"]
    assert alone.keys() == {*warning.to_dict(), "records", "instructions"}


def test_as_many_compiles_are_no_news_and_fewer_are_a_gain():
    assert not new_warnings(hlodiff.diff(run("static_rate"), run("static_rate")))
    gain = hlodiff.diff(run("jitted_anew"), run("base")).findings[0]
    assert (gain.rule, gain.state) == ("recompiled", "resolved")


def test_another_lambda_is_new_work_and_no_recompile():
    (warning,) = new_warnings(hlodiff.diff(run("base"), run("second_lambda")))
    assert warning.rule != "recompiled"
    assert warning.locations == (line_of("matrix_power"),)


def test_a_python_loop_in_place_of_a_scan_is_one_warning_that_owns_the_memory():
    result = hlodiff.diff(run("base"), run("python_loop"))
    (warning,) = new_warnings(result)
    assert (warning.rule, warning.locations[0]) == ("graph-growth", line_of("(x, w)  # each trip"))
    assert warning.message.startswith("A loop of 6 trips is unrolled")
    before, after = (
        side.totals.peak_memory_bytes for side in (result.modules[0].before, result.modules[0].after)
    )
    assert warning.memory_bytes == after - before > 0


def test_a_scan_that_is_unrolled_further_owns_its_memory_too():
    (warning,) = new_warnings(hlodiff.diff(run("base"), run("unroll")))
    assert (warning.rule, warning.significance.account) == ("graph-growth", "memory")
    assert warning.effects[0].endswith("makes 2 trips in place of 6.")


def test_a_table_in_the_program_is_one_warning_with_its_memory():
    def scaled(table):
        body = f"x = f32[1048576] parameter(0)\n{table}\ny = f32[1048576] multiply(x, t)"
        return module(body, header=", is_scheduled=true")

    result = hlodiff.diff(scaled("t = f32[1048576] bitcast(x)"), scaled("t = f32[1048576] constant({...})"))
    (warning,) = new_warnings(result)
    assert (warning.rule, warning.memory_bytes) == ("large-constant", 4 << 20)


def test_history_counts_a_repeated_graph_once_and_estimates_each_build(cli):
    first, second, slower = cli(
        "history", *map(run, ("jitted_anew", "base", "second_lambda")), "--json"
    ).json["builds"]
    assert [first[key] for key in ("modules", "kernels", "estimated_ns")] == [
        second[key] for key in ("modules", "kernels", "estimated_ns")
    ]
    assert second["estimated_ns"] == pytest.approx(
        hlodiff.diff(run("base"), run("base")).verdicts[0].after.ns
    )
    assert slower["estimated_ns"] > second["estimated_ns"] > 0


def test_a_history_that_keeps_getting_worse_compares_each_build_once(tmp_path, monkeypatch):
    def build(copied):
        lines = []
        for n in range(8):
            shape = f"f32[{1024 + n},1024]"
            lines += [
                f"p{n} = {shape} parameter({n})",
                f"c{n} = {shape} {'copy' if n in copied else 'bitcast'}(p{n})",
            ]
            lines += [f"s{n} = {shape} sine(c{n})"]
        path = tmp_path / f"{'_'.join(map(str, copied))}.hlo"
        path.write_text(text("\n".join([*lines, f"r = tuple({', '.join(f's{n}' for n in range(8))})"])))
        return str(path)

    comparisons, compare = [], history.compare_builds
    monkeypatch.setattr(history, "compare_builds", lambda *a, **k: comparisons.append(a) or compare(*a, **k))
    builds = [*(build(range(n)) for n in range(8)), build([0, 1, 2, 4, 5, 6])]
    episodes = history.trace_history(builds[:-1], load_any, Settings()).lifetimes
    assert (len(episodes), len(comparisons)) == (7, 7)
    episodes = history.trace_history(builds, load_any, Settings()).lifetimes
    assert sorted((e.appeared, e.resolved) for e in episodes if e.resolved) == [(4, 8)]


def eager(folder, name, sizes):
    """A step, and one of JAX's own operations compiled for each size."""
    folder.mkdir()
    line = 'metadata={source_file="loop.py" source_line=7}'
    bodies = [("jit_step", "x = f32[512,512] parameter(0)\ny = f32[512,512] dot(x, x)")]
    bodies += [(name, f"x = f32[{n}] parameter(0)\ny = f32[{n}] multiply(x, x), {line}") for n in sizes]
    for number, (function, body) in enumerate(bodies):
        content = text(body).replace("HloModule m", f"HloModule {function}")
        (folder / f"module_{number:04}.{function}.cpu_after_optimizations.txt").write_text(content)
    return folder


@pytest.mark.parametrize(
    ("name", "before", "after", "said"),
    [
        ("jit_multiply", 2, 5, []),
        ("jit_init_layer", 2, 5, []),
        ("jit_multiply", 2, 30, ["jit_multiply is compiled 28 more times than in the other build"]),
        ("jit_multiply", 0, 30, ["jit_multiply is compiled 30 times"]),
    ],
)
def test_an_eager_operation_may_meet_a_few_shapes_but_not_one_in_each_step(
    tmp_path, name, before, after, said
):
    sides = (
        eager(tmp_path / side, name, range(2, 2 + count)) for side, count in (("a", before), ("b", after))
    )
    found = [f for f in hlodiff.diff(*sides).findings if f.rule == "recompiled"]
    assert [(f.message.partition(". ")[0], f.locations) for f in found] == [(s, ("loop.py:7",)) for s in said]
