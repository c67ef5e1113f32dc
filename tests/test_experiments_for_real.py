"""Each experiment, with real compilers. jax 0.5.1 changed a scheduler's default, which costs program.py memory."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import hlodiff
from hlodiff._cli.main import run
from hlodiff._experiments import running
from hlodiff._experiments.compiler import CompileError, laboratory
from hlodiff._experiments.processes import Listener
from hlodiff._experiments.recipe import Recipe
from hlodiff._experiments.releases import between
from hlodiff._experiments.targets import CPU
from tests.paths import FIXTURES

pytestmark = pytest.mark.skipif(
    not os.environ.get("HLODIFF_TEST_EXPERIMENTS"),
    reason="installs two jax releases and takes minutes; set HLODIFF_TEST_EXPERIMENTS=1",
)

GOOD, BAD = "0.5.0", "0.5.1"
PROGRAM = [sys.executable, str(FIXTURES / "experiments" / "program.py")]
SCHEDULER_OFF = "--xla_cpu_enable_concurrency_optimized_scheduler=false"


@pytest.fixture(scope="module")
def dumps(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recorded")
    for release in (GOOD, BAD):
        assert run(["record", str(folder / release), "--jax", release, "--", *PROGRAM]) == 0
    return folder / GOOD, folder / BAD


@pytest.fixture(scope="module")
def compiler():
    with laboratory(Listener()) as lab:
        yield lab.compiler(BAD, "cpu")


def recipe(root, header="", flags=()):
    text = f"HloModule m{header}\nENTRY e {{\n x = f32[8,4] parameter(0)\n ROOT y = f32[8,4] {root}\n}}"
    return Recipe("m", hlodiff.parse(text), CPU, flags=flags)


def test_record_says_what_ran(dumps):
    records = [json.loads((dump / "hlodiff-record.json").read_text()) for dump in dumps]
    assert [(r["jax"], r["jaxlib"], r["backend"]) for r in records] == [
        (GOOD, GOOD, "cpu"),
        (BAD, BAD, "cpu"),
    ]
    assert list(dumps[1].glob("*.ll"))


def test_compile_gives_the_recorded_build_again(dumps, cli, tmp_path):
    assert cli("compile", dumps[1], "-o", tmp_path).status == 0
    assert hlodiff.diff(dumps[1], tmp_path).identical
    assert cli(dumps[0], tmp_path, "--fail-on", "warning").status == 1


def test_a_lowered_compiles_with_its_donation(tmp_path):
    jax = pytest.importorskip("jax")
    lowered = jax.jit(lambda x: x * 2 + 1, donate_argnums=0).lower(jax.ShapeDtypeStruct((64,), "float32"))
    (module,) = hlodiff.recompile(lowered, tmp_path, jax=sys.executable).values()
    assert "input_output_alias" in module.normalized
    assert module.hash == next(iter(hlodiff.load(lowered.compile())))


def test_donors_and_layouts_survive(compiler):
    header = ", buffer_donor={ (0, {}) }, entry_computation_layout={(f32[8,4]{0,1})->f32[8,4]{0,1}}"
    (module,) = compiler.compile(recipe("sine(x)", header)).build.values()
    assert "input_output_alias" in module.normalized
    assert module.entry.root.shape.minor_to_major == (0, 1)


def test_a_failure_costs_one_trial(compiler):
    with pytest.raises(CompileError, match="has no flag --xla_absent"):
        compiler.compile(recipe("sine(x)", flags=("--xla_absent=1",)))
    with pytest.raises(CompileError, match="calls mine, whose FFI handler"):
        compiler.compile(
            recipe('custom-call(x), custom_call_target="mine", api_version=API_VERSION_TYPED_FFI')
        )
    endless = (FIXTURES / "experiments" / "loop.hlo").read_text().replace("add(%i, %one)", "and(%i, %one)")
    with pytest.raises(CompileError, match="more than 2 s"):
        running.run(compiler, Recipe("m", hlodiff.parse(endless), CPU), limit=2)
    assert len(compiler.compile(recipe("sine(x)")).build) == 1


def test_other_outputs_are_noticed(compiler):
    sine, again, tanh = (running.run(compiler, recipe(f"{name}(x)")) for name in ("sine", "sine", "tanh"))
    assert running.same_outputs(sine, again, recipe("sine(x)").module)
    assert not running.same_outputs(sine, tanh, recipe("sine(x)").module)


def test_the_index_lists_its_releases():
    assert between("0.4.38", "0.6.0", False) == ["0.5.0", "0.5.1", "0.5.2", "0.5.3"]


def test_bisect_names_the_release_and_the_compiler(dumps, cli):
    result = cli("bisect", *dumps, "--json")
    assert result.status == 0
    assert [result.json[key] for key in ("last_good", "first_bad", "cause")] == [GOOD, BAD, "compiler"]


def test_bisect_does_not_blame_the_compiler_for_another_input(cli, tmp_path):
    roots = {GOOD: "add(x, x)", BAD: "dot(x, x), lhs_contracting_dims={1}, rhs_contracting_dims={0}"}
    for release, root in roots.items():
        text = f"HloModule m\nENTRY e {{\n x = f32[999,999] parameter(0)\n ROOT y = f32[999,999] {root}\n}}"
        (tmp_path / "m.hlo").write_text(text)
        assert cli("compile", tmp_path / "m.hlo", "--jax", release, "-o", tmp_path / release).status == 0
    result = cli("bisect", tmp_path / GOOD, tmp_path / BAD, "--json").json
    assert result["cause"] == "front end"
    assert [(c["input"], c["verdict"]) for c in result["crossed"]] == [("good", "good"), ("bad", "bad")]


def test_bisect_records_a_command(cli):
    result = cli("bisect", "--good", GOOD, "--bad", BAD, "--", *PROGRAM)
    assert result.status == 0
    assert result.out.startswith(f"jax {BAD} brought ")
    assert "The cause is in the compiler" in result.out


def test_a_control_that_fails_stops_the_search(dumps, cli):
    result = cli("cure", *dumps, "--jax", GOOD)
    assert result.status == 2
    assert "the control failed" in result.err


def test_cure_finds_the_default_that_changed(dumps, cli):
    result = cli("cure", *dumps, "--json")
    assert result.status == 0
    assert [result.json["cures"][0][key] for key in ("flags", "checked")] == [[SCHEDULER_OFF], "ran"]


@pytest.mark.parametrize(
    "sides", [[], ["--good", BAD, "--good-flag", SCHEDULER_OFF]], ids=["release", "flag"]
)
def test_reduce_writes_a_report_that_reproduces(sides, dumps, cli, tmp_path):
    result = cli("reduce", *dumps, *sides, "--budget", 15, "-o", tmp_path / "small.hlo", "--json")
    assert result.status == 0
    assert hlodiff.parse((tmp_path / "small.hlo").read_text()).size == result.json["instructions_after"]
    assert result.json["instructions_after"] < result.json["instructions_before"]
    report = Path(result.json["report"]).read_text()
    assert not re.search("private|program.py|field", report)
    (tmp_path / "new").mkdir()
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    script = re.search(r"```sh\n(.*?)```", report, re.S)[1]
    followed = subprocess.run(
        [shutil.which("sh"), "-ec", script],
        cwd=tmp_path / "new",
        env={**os.environ, "PATH": path},
        capture_output=True,
        text=True,
    )
    assert followed.returncode == 1, followed.stderr
    assert result.json["finding"]["rule"] in followed.stdout


def test_envs_lists_what_was_installed(dumps, compiler, cli):
    listed = {(e["jax"], e["kind"]) for e in cli("envs", "--json").json["environments"]}
    assert {(BAD, "cpu"), (GOOD, "overlay")} <= listed
