"""The accounts add up, on every pair; and what counts toward a job."""

import json

import pytest
from pytest import approx

import hlodiff
from tests.hlo import fused, module, new_warnings, text
from tests.pairs import COSTS, PAIRS, compared


def assert_adds_up(report):
    """The laws of the ledger, as a script would see them in the JSON."""
    for side in ("before", "after"):
        field = f"{side}_estimated_ns"
        totals = [m[side]["totals"]["estimated_ns"] if m[side] else 0 for m in report["modules"]]
        assert report["totals"][field] == approx(sum(totals))
        for step, total in zip(report["modules"], totals):
            assert sum(group[field] for group in step["groups"]) == approx(total)
            assert sum(line[field] for line in step["lines"]) == approx(total)
            if memory := step[side] and step[side]["memory"]:
                assert sum(buffer["bytes"] for buffer in memory["buffers"]) in (0, memory["live_bytes"])
    for step in report["modules"]:
        change = [g["after_estimated_ns"] - g["before_estimated_ns"] for g in step["groups"]]
        traffic = [g["after_bytes"] - g["before_bytes"] for g in step["groups"]]
        owners = [f for f in step["findings"] if f["estimated_ns"] is not None]
        owned = [index for finding in owners for index in finding["groups"]]
        assert len(owned) == len(set(owned))
        rest = sum(change[index] for index in set(range(len(change))) - set(owned))
        assert step["other_estimated_ns"] == approx(rest, abs=1e-6 * sum(map(abs, change)) + 1e-3)
        for finding in owners:
            assert finding["state"] != "existing"
            assert finding["estimated_ns"] == approx(sum(change[i] for i in finding["groups"]), abs=1e-2)
            assert finding["estimated_bytes"] == approx(
                sum(traffic[i] for i in finding["groups"]), abs=len(traffic)
            )
            assert finding["state"] == "new" or finding["estimated_ns"] <= 0


@pytest.mark.parametrize("backwards", [False, True], ids=["forwards", "backwards"])
@pytest.mark.parametrize("name", PAIRS)
def test_rows_and_findings_add_up(name, backwards):
    result = compared(name, backwards)
    assert_adds_up(result.to_dict())
    for step in result.modules:
        buffers = [row for finding in step.findings for row in finding.buffers]
        assert len(buffers) == len(set(buffers))


@pytest.mark.parametrize("name", PAIRS)
def test_swapping_the_sides_swaps_the_totals(name):
    forwards, backwards = (compared(name, backwards).verdicts[0] for backwards in (False, True))
    assert (*forwards.before, *forwards.after) == approx((*backwards.after, *backwards.before))


def test_a_new_sort_counts_once_and_also_beside_a_new_output():
    for after in ("sort_after.hlo", "sort_and_scalar_after.hlo"):
        (sort,) = new_warnings(hlodiff.diff(COSTS / "sort_before.hlo", COSTS / after))
        assert (sort.count, round(sort.estimated_bytes / 2**20), "extra sort" in sort.message) == (
            1,
            16,
            True,
        )


def test_flops_count_although_traffic_hardly_moves():
    assert "does 256.0 times the flops" in new_warnings(compared("convolution"))[0].message


def test_a_lost_donation_is_set_against_memory_and_not_against_traffic():
    (lost,) = new_warnings(compared("donation"))
    assert (lost.rule, lost.memory_bytes, lost.significance.account) == ("alias-lost", 200 << 20, "memory")


def chain(name, *opcodes, size=1 << 22, scope="", first_line=1):
    """A module with one kernel on each source line."""
    lines = [f"v0 = f32[{size}] parameter(0)"]
    for n, opcode in enumerate(opcodes):
        where = f'op_name="jit({name})/{scope}{opcode}" source_file="{name}.py" source_line={first_line + n}'
        lines.append(f"v{n + 1} = f32[{size}] {opcode}(v{n}), metadata={{{where}}}")
    return text("\n".join(lines)).replace("HloModule m", f"HloModule jit_{name}")


def seeded(content):
    """The same chain, starting from no argument."""
    return content.replace("parameter(0)", "iota(), iota_dimension=0")


def job(folder, *modules):
    folder.mkdir(parents=True)
    for number, content in enumerate(modules):
        (folder / f"module_{number:04}.{content.split()[1]}.sm_9.0_gpu_after_optimizations.txt").write_text(
            content
        )
    return folder


def jobs(tmp_path, before, after, **options):
    return hlodiff.diff(job(tmp_path / "before", *before), job(tmp_path / "after", *after), **options)


STEP = chain("step", "abs", "sine", "negate", "cosine")


def test_stages_compare_with_the_function_that_replaced_them(tmp_path):
    stages = [
        chain("first", "abs", "sine"),
        chain("second", "negate", "cosine"),
        chain("third", "tanh", "floor"),
    ]
    whole = chain("first", "abs", "sine", "negate", "cosine", "tanh", "floor")
    result = jobs(tmp_path, stages, [whole])
    assert (result.verdicts[0].slowdown, result.verdicts[0].time, new_warnings(result)) == (
        approx(0),
        "level",
        [],
    )
    assert_adds_up(result.to_dict())


def test_a_new_module_that_is_dear_is_a_warning(tmp_path):
    result = jobs(tmp_path, [STEP], [STEP, chain("evaluate", "tanh", "floor")])
    assert result.verdicts[0].slowdown == approx(0.5)
    assert {(f.module, f.rule) for f in new_warnings(result)} == {("jit_evaluate", "cost-grew")}


@pytest.mark.parametrize(
    ("before", "after", "role", "warns"),
    [
        (chain("multiply", "abs", size=64), chain("multiply", "abs", size=128), "eager", False),
        (chain("multiply", "abs", size=1 << 21), chain("multiply", "abs"), "main", True),
        (
            seeded(chain("init_model", "abs", "sine")),
            seeded(chain("init_model", "abs", "sine", "tanh", "floor")),
            "init",
            False,
        ),
        (
            seeded(chain("create_train_state", "abs", "sine")),
            seeded(chain("create_train_state", "abs", "sine", size=1 << 25)),
            "init",
            True,
        ),
        (chain("loss", "abs", "sine", size=64), chain("loss", "abs", "sine", size=128), "main", False),
    ],
    ids=[
        "an eager operation",
        "a dear eager operation",
        "init",
        "init that outweighs the job",
        "a small function",
    ],
)
def test_what_runs_once_is_noise_beside_the_step(before, after, role, warns, tmp_path):
    result = jobs(tmp_path, [before, STEP], [after, STEP])
    (changed,) = (m for m in result.modules if m.status == "changed")
    (verdict,) = result.verdicts
    assert (changed.role, bool(new_warnings(result))) == (role, warns)
    aside = (1, changed.accounts.before.ns, changed.accounts.after.ns) if role != "main" else (0, 0, 0)
    assert (verdict.one_off_modules, verdict.one_off_before_ns, verdict.one_off_after_ns) == aside
    assert verdict.after.ns + verdict.one_off_after_ns == approx(
        result.to_dict()["totals"]["after_estimated_ns"]
    )


def test_unless_it_is_all_there_is(tmp_path):
    result = jobs(tmp_path, [chain("init", "abs")], [chain("init", "abs", "sine")])
    assert (result.modules[0].role, len(new_warnings(result))) == ("main", 1)


@pytest.mark.parametrize(("name", "role"), [("_normal", "init"), ("_lambda", "main"), ("model", "main")])
def test_a_long_module_from_one_line_is_an_init_only_if_jax_wrote_it(name, role, tmp_path):
    one_line = chain(name, *["abs"] * 70, size=8).replace("source_line=", "source_line=1 other=")
    result = jobs(tmp_path, [one_line, STEP], [one_line, STEP])
    assert {m.name: m.role for m in result.modules}[f"jit_{name}"] == role


def test_the_peak_of_a_job_is_that_of_its_largest_module(tmp_path):
    result = jobs(
        tmp_path,
        [STEP, chain("other", "abs", "sine", size=1 << 20)],
        [STEP, chain("other", "abs", "sine", size=1 << 21)],
    )
    assert (result.verdicts[0].before.memory_bytes, result.verdicts[0].memory_growth) == (32 << 20, 0)


def test_cost_by_line_and_scope_keeps_the_passes_apart():
    def step(size):
        def kernel(name, path, line, elements):
            where = f'op_name="jit(f)/{path}/sin" source_file="model.py" source_line={line}'
            return f"{name} = f32[{elements}] iota(), iota_dimension=0, metadata={{{where}}}\n"

        body = kernel("a", "jvp(mlp)", 7, 1000) + kernel("b", "transpose(jvp(mlp))", 7, size)
        body += kernel("c", "checkpoint/rematted_computation/mlp", 7, 3000) + kernel("d", "head", 9, 1 << 24)
        return module(
            f"{body}e = f32[5] iota(), iota_dimension=0\nr = tuple(a, b, c, d, e)",
            header=", is_scheduled=true",
        )

    result = hlodiff.diff(step(2000), step(1 << 20))
    assert [(line.label, line.amount.groups) for line in result.lines] == [
        ("model.py:7", 3),
        ("model.py:9", 1),
        (None, 1),
    ]
    assert [scope.label for scope in result.scopes] == ["mlp", "head", None]
    changes = {
        phase: a.after_estimated_ns - a.before_estimated_ns for phase, a in result.lines[0].phases.items()
    }
    assert changes == approx(
        {"forward": 0, "backward": 4 * ((1 << 20) - 2000) / (0.75 * 3352), "recomputation": 0}
    )
    assert result.lines[0].amount[2:4] == (None, None)


def test_a_line_that_calls_a_library_lists_the_librarys_lines():
    (line,) = (line for line in compared("f64-sqrt-blames-parameter").lines if line.label == "program.py:15")
    assert line.libraries
    assert sum(amount.groups for amount in line.libraries.values()) <= line.amount.groups


def counted_loop(config):
    body = fused("body", "p = f32[4] parameter(0)\nn = f32[4] negate(p)")
    test = fused("test", "p = f32[4] parameter(0)\nq = pred[] is-finite(p)")
    return module(
        f"x = f32[4] parameter(0)\nw = f32[4] while(x), condition=test, body=body{config}", body + test
    )


def test_a_loop_whose_length_only_one_side_shows_is_as_long_on_both():
    sides = counted_loop(""), counted_loop(', backend_config={"known_trip_count":{"n":"500"}}')
    for before, after in (sides, sides[::-1]):
        assert hlodiff.diff(before, after, device="cpu").verdicts[0].slowdown == 0


def trace(path, *modules):
    """A constructed GPU trace. Each module is its name, its runs, and the microseconds of each kernel."""
    events = [
        {"ph": "M", "pid": 1, "name": "process_name", "args": {"name": "/device:GPU:0"}},
        {"ph": "M", "pid": 1, "tid": 1, "name": "thread_name", "args": {"name": "Stream #1"}},
    ]
    now = 0
    for name, runs, times in modules:
        for run in range(runs):
            for n, time in enumerate(times, 1):
                labels = {"hlo_module": f"jit_{name}", "hlo_op": f"v{n}"}
                events.append(
                    {
                        "ph": "X",
                        "pid": 1,
                        "tid": 1,
                        "ts": now,
                        "dur": time + run % 3 / 100,
                        "name": f"v{n}",
                        "args": labels,
                    }
                )
                now += time + 1
    path.write_text(json.dumps({"traceEvents": events}))
    return path


def test_a_trace_weighs_each_module_by_its_runs(tmp_path):
    modules = [STEP, chain("other", "abs", "sine")]
    before = trace(tmp_path / "a.trace.json", ("step", 10, [100] * 4), ("other", 30, [10, 10]))
    after = trace(tmp_path / "b.trace.json", ("step", 20, [100] * 4), ("other", 60, [10, 50]))
    result = jobs(tmp_path, modules, modules, profiles=(before, after))
    (verdict,) = result.verdicts
    assert verdict.measured == approx((460_000, 580_000, True), rel=0.01)
    assert (verdict.time, verdict.slowdown, verdict.after.ns) == (
        "up",
        approx(120 / 460, rel=0.01),
        verdict.before.ns,
    )
    assert [(f.module, f.after) for f in new_warnings(result)] == [("jit_other", ("v2",))]
    assert [
        (line.label, round(line.amount.after_ns - line.amount.before_ns, -3)) for line in result.lines[:1]
    ] == [("other.py:2", 40_000)]


@pytest.mark.parametrize(
    ("times", "warns"),
    [([100] * 5, True), ([100, 100, 100, 50, 50], False), ([100, 100, 100, 100, 1], False)],
)
def test_a_measurement_overrules_the_estimate(times, warns, tmp_path):
    longer = chain("step", "abs", "sine", "negate", "cosine", "tanh")
    traces = (
        trace(tmp_path / "a.trace.json", ("step", 10, [100] * 4)),
        trace(tmp_path / "b.trace.json", ("step", 10, times)),
    )
    result = jobs(tmp_path, [STEP], [longer], profiles=traces)
    assert bool(new_warnings(result)) == warns
    assert result.to_dict()["totals"]["after_estimated_ns"] == approx(1.25 * result.verdicts[0].before.ns)


def errors(tmp_path, target, *sides):
    """Of the time, of the time without launches and of the peak. Each side is its input and its optimized text."""
    for name, (given, optimized) in zip("ab", sides):
        (tmp_path / name).mkdir()
        (tmp_path / name / "module_0000.m.before_optimizations.txt").write_text(given)
        (tmp_path / name / f"module_0000.m.{target}_after_optimizations.txt").write_text(optimized)
    return hlodiff.diff(tmp_path / "a", tmp_path / "b").modules[0]


def sized(count, opcode="negate", result="f32"):
    body = f"x = f32[{1 << 20}] parameter(0)\na = f32[{1 << 20}] abs(x)\ni = f32[{count}] iota(), iota_dimension=0\nn = {result}[{count}] {opcode}(i)\nr = tuple(a, n)"
    return text(body, header=", is_scheduled=true")


@pytest.mark.parametrize(("target", "share", "drift"), [("sm_9.0_gpu", 0.08, 0.01), ("cpu", 0.3, 0.12)])
@pytest.mark.parametrize("edited", [True, False], ids=["an edit", "another compiler"])
def test_the_error_grows_with_what_moved(target, share, drift, edited, tmp_path):
    old, new = sized(1 << 20), sized(1 << 21)
    step = errors(tmp_path, target, (old, old), (new if edited else old, new))
    before, after, error = step.accounts
    moved = sum(
        g.before_estimated_ns + (0 if edited else g.after_estimated_ns)
        for g in step.groups
        if g.status != "same"
    )
    assert error.ns == approx(share * moved + (0 if edited else drift * before.ns))
    kept = before.busy_ns * 2 / 5
    assert error.busy_ns == approx(
        share * (before.busy_ns - kept + (0 if edited else after.busy_ns - kept))
        + (0 if edited else drift * before.busy_ns)
    )
    rebuilt = sum(g.before_estimated_ns for g in step.groups if g.status != "same") / before.ns
    assert error.memory_bytes == approx(0.3 * rebuilt * before.memory_bytes)


def test_a_kernel_that_differs_at_the_same_cost_adds_no_error(tmp_path):
    old, new = sized(1 << 20), sized(1 << 20, "floor")
    assert errors(tmp_path, "cpu", (old, old), (new, new)).accounts.error[:2] == (0, 0)


@pytest.mark.parametrize(("outputs", "hidden"), [(2, 1), (20, 3)])
def test_an_unknown_call_may_have_cost_what_its_replacement_does(outputs, hidden):
    start = "x = f32[1048576] parameter(0)\n"
    old = module(start + 'y = f32[1048576] custom-call(x), custom_call_target="mine"')
    new = module(start + f'y = f32[{(2 * outputs - 1) << 20}] custom-call(x), custom_call_target="mine"')
    before, _, error = hlodiff.diff(old, new).modules[0].accounts
    assert error.busy_ns == approx((0.08 + hidden) * before.busy_ns)
