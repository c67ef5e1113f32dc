"""The parts of the experiments that need no compiler. test_experiments_for_real.py runs the commands."""

import json
import os
import random
import select
import signal
import subprocess
import sys
import zipfile

import pytest

import hlodiff
from hlodiff._errors import HloDiffError
from hlodiff._experiments import candidates, flags, targets
from hlodiff._experiments.bisect import Tried, search
from hlodiff._experiments.editable import editable_module
from hlodiff._experiments.options import Option
from hlodiff._experiments.recipe import recipes
from hlodiff._experiments.reduce import shrink
from hlodiff._experiments.releases import between, is_release, order
from hlodiff._experiments.simplifications import simplifications, without_large_constants
from hlodiff._explain.finding import Finding
from hlodiff._inputs.dump_names import PassFile
from tests.paths import EXAMPLE, FIXTURES

LOOP = FIXTURES / "experiments" / "loop.hlo"
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs signals and a shell")

# Stands in for XLA: it reads the variable as the C library has it, and the last --xla_dump_to holds.
DUMPS = """
import os, shlex, subprocess, sys
seen = shlex.split(subprocess.check_output(["sh", "-c", 'printf %s "$XLA_FLAGS"'], text=True))
folder = [flag.partition("=")[2] for flag in seen if flag.startswith("--xla_dump_to=")][-1]
os.makedirs(folder)
with open(folder + "/module_0000.m.before_optimizations.txt", "w") as file:
    file.write("HloModule m\\nENTRY e { ROOT p = f32[%s] parameter(0) }" % os.environ.get("RANK", 7))
with open(folder + "/seen", "w") as file:
    print(*seen, os.environ["JAX_ENABLE_COMPILATION_CACHE"], *sys.argv[1:], file=file)
"""


@pytest.fixture(autouse=True)
def _own_folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HLODIFF_ENVS", str(tmp_path / "envs"))
    monkeypatch.delenv("XLA_FLAGS", raising=False)


@posix_only
class TestRecord:
    def test_keeps_the_users_flags_and_arguments(self, cli, tmp_path, monkeypatch):
        monkeypatch.setenv("XLA_FLAGS", "--xla_mine=1 --xla_dump_to=elsewhere")
        result = cli("record", 'a "dump"', "--", sys.executable, "-c", DUMPS, "--html", "--jax")
        dump = tmp_path / 'a "dump"'
        seen = (dump / "seen").read_text().split()
        assert result.status == 0
        assert {"--xla_mine=1", "--xla_dump_large_constants=true"} < set(seen)
        assert seen[-3:] == ["false", "--html", "--jax"]
        assert [path.name for path in tmp_path.iterdir()] == [dump.name]
        assert len(hlodiff.load(dump)) == 1

    def test_survives_a_program_that_sets_the_flags_itself(self, cli, tmp_path):
        program = f"import os; os.environ['XLA_FLAGS'] = '--xla_its_own'\n{DUMPS}"
        assert cli("record", "dump", "--", sys.executable, "-c", program).status == 0
        assert "--xla_its_own" in (tmp_path / "dump/seen").read_text()

    def test_still_runs_the_users_sitecustomize(self, cli, tmp_path, monkeypatch):
        (tmp_path / "sitecustomize.py").write_text("open('ran', 'w').close()")
        monkeypatch.setenv("PYTHONPATH", str(tmp_path))
        assert cli("record", "dump", "--", sys.executable, "-c", DUMPS).status == 0
        assert (tmp_path / "ran").exists()

    def test_gives_each_process_a_folder_in_the_order_of_their_ranks(self, cli, tmp_path):
        result = cli(
            "record",
            "dump",
            "--",
            "sh",
            "-c",
            'RANK=1 "$0" -c "$1"; RANK=0 "$0" -c "$1"',
            sys.executable,
            DUMPS,
        )
        assert "2 modules of 2 processes" in result.err
        assert sorted(path.name for path in (tmp_path / "dump").iterdir()) == ["process_0", "process_1"]
        assert "f32[1]" in next(tmp_path.glob("dump/process_1/module_*")).read_text()

    def test_passes_on_the_exit_status(self, cli, tmp_path):
        assert cli("record", "dump", "--", sys.executable, "-c", f"{DUMPS}\nsys.exit(7)").status == 7
        record = json.loads((tmp_path / "dump/hlodiff-record.json").read_text())
        assert (record["format"], record["exit_status"]) == (1, 7)

    @pytest.mark.parametrize("name", ["SIGTERM", "SIGINT"])
    def test_passes_on_signals(self, name, tmp_path):
        program = f"import signal, time; signal.signal(signal.{name}, signal.SIG_DFL); print(flush=True); time.sleep(60)"
        command = [sys.executable, "-m", "hlodiff", "record", "dump", "--", sys.executable, "-c", program]
        with subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True) as process:
            process.stdout.readline()
            process.send_signal(getattr(signal, name))
            assert process.wait(30) == 128 + getattr(signal, name)
        assert not (tmp_path / "dump").exists()

    def test_overwrites_nothing(self, cli, tmp_path):
        (tmp_path / "mine").write_text("kept")
        result = cli("record", tmp_path, "--", "touch", "ran")
        assert (result.status, [path.name for path in tmp_path.iterdir()]) == (2, ["mine"])
        assert "not an empty folder" in result.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["record", "out", "--", "true"], "compiled nothing"),
        (["record", "out", "--", "no-such-program"], "no such command"),
        (["record", "out", "python", "train.py"], "Put -- before"),
        (["compile", LOOP, "-o", "out"], "does not say which jax"),
        (["compile", LOOP, "--jax", "0.9.2; touch out", "-o", "out"], "neither a jax release"),
        (["compile", LOOP, "--jax", "0.9.2", "--device", "h1000", "-o", "out"], "Use one of cpu, "),
        (["compile", LOOP, "--jax", "0.9.2", "--flag", "$(touch out)", "-o", "out"], "not an XLA flag"),
        (["compile", LOOP, "--jax", "/bin/sh", "-o", "out"], "cannot start jax"),
        (
            ["compile", *EXAMPLE.glob("after/*after_optimizations.txt"), "--jax", "0.9.2", "-o", "out"],
            "already optimized",
        ),
        (
            ["bisect", EXAMPLE / "before", EXAMPLE / "before", "--good", "0.5.0", "--bad", "0.5.1"],
            "no new warning",
        ),
        (
            [
                "bisect",
                EXAMPLE / "before",
                EXAMPLE / "after",
                "--good",
                "0.5.0",
                "--bad",
                "0.5.0",
                "--allow-elided",
            ],
            "both sides are jax 0.5.0",
        ),
        (["cure", EXAMPLE / "before", EXAMPLE / "after"], "Pass --jax"),
        (["reduce", EXAMPLE / "before", EXAMPLE / "after", "-o", "out/small.hlo"], "cannot be written"),
        (["envs", "--remove", "0.9.2"], "no environment is called"),
    ],
)
@posix_only
def test_a_mistake_is_told_before_anything_is_installed(arguments, message, cli, tmp_path):
    result = cli(*arguments)
    assert result.status == 2
    assert message in result.err
    assert not list(tmp_path.iterdir())


def test_hidden_constants_stop_an_experiment(cli):
    result = cli("cure", EXAMPLE / "before", EXAMPLE / "after", "--jax", "0.9.2")
    assert result.status == 2
    assert "hides the values of" in result.err


@posix_only
@pytest.mark.parametrize("name", ["SIGTERM", "SIGINT"])
def test_an_interruption_leaves_nothing_running(name, tmp_path):
    """The stand-in for a Python starts a process of its own, which holds a pipe open for as long as it lives."""
    python, pipe = tmp_path / "python", tmp_path / "pipe"
    os.mkfifo(pipe)
    python.write_text(f"#!/bin/sh\n(echo started; exec sleep 300) > {pipe} &\nwait\n")
    python.chmod(0o755)
    # A shell starts a background job with Ctrl-C ignored.
    main = (
        "import signal as s; s.signal(2, s.default_int_handler); from hlodiff._cli.main import main; main()"
    )
    command = [sys.executable, "-c", main, "compile", LOOP, "--jax", python, "-o", "out"]
    alive = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)

    def heard():
        return os.read(alive, 99) if select.select([alive], [], [], 30)[0] else None

    with subprocess.Popen(command, env={**os.environ, "TMPDIR": str(tmp_path)}) as process:
        assert heard() == b"started\n"
        process.send_signal(getattr(signal, name))
        assert process.wait(30) == 128 + getattr(signal, name)
        assert heard() == b""
    os.close(alive)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["pipe", "python"]


def test_envs_lists_and_removes_only_its_own(cli, tmp_path):
    for name, release in (("jax-0.10.0-cpu", "0.10.0"), ("jax-0.9.2-gpu", "0.9.2"), ("mine", None)):
        (tmp_path / "envs" / name).mkdir(parents=True)
        if release:
            marker = json.dumps({"format": 1, "jax": release, "kind": name[-3:]})
            (tmp_path / "envs" / name / "hlodiff-environment.json").write_text(marker)
    assert [e["jax"] for e in cli("envs", "--json").json["environments"]] == ["0.9.2", "0.10.0"]
    listing = cli("envs", "--remove", "0.9.2").out
    assert "jax-0.10.0-cpu" in listing
    assert "0.9.2" not in listing
    assert "No environments" in cli("envs", "--remove", "all").out
    assert [path.name for path in tmp_path.glob("envs/[!.]*")] == ["mine"]


@pytest.fixture
def index(tmp_path, monkeypatch):
    """A folder of wheels as the only package index. They are named jax, and are empty."""
    pytest.importorskip("uv")
    (tmp_path / "wheels").mkdir()
    for release in ("1.0.0", "1.0.1", "1.1.0.dev20260101", "1.1.0", "1.2.0"):
        with zipfile.ZipFile(tmp_path / "wheels" / f"jax-{release}-py3-none-any.whl", "w") as wheel:
            wheel.writestr(
                f"jax-{release}.dist-info/METADATA", f"Metadata-Version: 2.1\nName: jax\nVersion: {release}\n"
            )
    (tmp_path / "uv.toml").write_text('no-index = true\nfind-links = ["wheels"]\ncache-dir = "cache"\n')


@posix_only
def test_releases_and_nightlies_come_from_the_users_index(index):
    assert between("1.0.0", "1.2.0", nightlies=False) == ["1.0.1", "1.1.0"]
    assert between("1.0.1", "1.1.0", nightlies=True) == ["1.1.0.dev20260101"]


@posix_only
def test_a_release_that_cannot_be_installed_leaves_nothing(index, cli, tmp_path, monkeypatch):
    monkeypatch.setattr("hlodiff._experiments.environments._pythons", lambda: [sys.executable])
    result = cli("compile", LOOP, "--jax", "1.0.1", "-o", "out")
    assert result.status == 2
    assert "jax 1.0.1 cannot be installed" in result.err
    assert "jaxlib" in result.err
    assert not [path for path in tmp_path.glob("envs/**/jax-*") if path.is_dir()]
    assert not (tmp_path / "out").exists()


def test_releases_are_ordered_as_pip_orders_them():
    ordered = ["0.4.9", "0.4.38", "0.9.0.dev20251201", "0.9.0rc1", "0.9.0", "0.9.0.1", "0.10.0"]
    assert sorted(random.Random(0).sample(ordered, len(ordered)), key=order) == ordered
    assert not any(map(is_release, ["0.9", "0.9.2\n", "0.9.2 --index-url=x", "../0.9.2"]))


@pytest.mark.parametrize("seed", range(30))
def test_a_search_never_counts_a_skipped_release(seed):
    chance = random.Random(seed)
    count = chance.randint(2, 20)
    first_bad = chance.randint(1, count - 1)
    skipped = set(chance.sample(range(1, count - 1), chance.randint(0, (count - 2) // 2)))

    def attempt(release):
        return Tried(
            release, "skipped" if int(release) in skipped else "bad" if int(release) >= first_bad else "good"
        )

    tried = search([str(n) for n in range(count)], attempt)
    good = max([0, *(int(t.jax) for t in tried if t.verdict == "good")])
    bad = min([count - 1, *(int(t.jax) for t in tried if t.verdict == "bad")])
    assert good < first_bad <= bad
    assert set(range(good + 1, bad)) <= skipped
    assert len(tried) <= count.bit_length() + len(skipped) + 1


def test_a_dump_gives_its_flags_chip_donations_and_layouts(tmp_path):
    start = tmp_path / "module_0001.m.before_optimizations.txt"
    start.write_text(
        "HloModule m, buffer_donor={ (1, {}) }, entry_computation_layout={(f32[2,3]{0,1}, f32[2,3]{1,0})->f32[2,3]{1,0}}\n"
        "ENTRY e {\n a = f32[2,3] parameter(0)\n b = f32[2,3] parameter(1)\n ROOT c = f32[2,3] add(a, b)\n}\n"
    )
    (tmp_path / "module_0001.m.sm_8.0_gpu_after_optimizations.txt").write_text(start.read_text())
    (tmp_path / "module_0001.m.debug_options").write_text(
        'xla_dump_to: "x"\nxla_cpu_use_xnnpack: true\nxla_gpu_enable_triton_gemm: false\n'
        'xla_disable_hlo_passes: "cse"\nxla_disable_hlo_passes: "dce"\n'
    )
    (recipe,) = recipes(tmp_path, None, None, pytest.fail)
    assert recipe.all_flags == ("--xla_gpu_enable_triton_gemm=false", "--xla_disable_hlo_passes=cse,dce")
    assert recipe.target.name == "a100"
    assert "assuming" in recipe.target.guess
    assert recipe.request()["arguments"] == [{"mhlo.layout_mode": "{0,1}"}, {"jax.buffer_donor": True}]


def test_new_text_is_rewritten_for_old_parsers_and_keeps_its_lines():
    (recipe,) = recipes(LOOP, None, None, pytest.fail)
    text = recipe.code.decode()
    assert "StackFrames" not in text
    assert 'source_file="secret/model.py" source_line=7' in text
    assert hlodiff.parse(text).hash == recipe.module.hash


def test_a_gpu_description_is_also_offered_without_newer_fields():
    ours = targets.named("H100").description
    newer = ours.replace(
        "  core_count", '  name: "H100"\n  matrix_unit {\n    core_count: 4\n  }\n  core_count'
    )
    spellings = targets.CompileTarget("gpu", "", "", newer).request(16)
    assert spellings["descriptions"][:2] == [newer, ours]
    assert "runtime_version" not in spellings["descriptions"][2]
    assert [targets.named(n).request(8)["topology"] for n in ("v5e", "v4", "v5e:4x4")] == [
        "v5e:2x4",
        "v4:2x2x2",
        "v5e:4x4",
    ]


def test_flags_reach_xla_whole():
    given = flags.given(["xla_a=1 --xla_b", '--xla_c=two "words"'])
    assert flags.variable(given) == r'--xla_a=1 --xla_b --xla_c="two \"words\""'
    with pytest.raises(HloDiffError, match="set by hlodiff"):
        flags.given(["--xla_dump_to=x"])


def test_no_pass_that_a_right_result_needs_is_a_candidate():
    ran = [
        ("simplify", "algsimp"),
        ("outer", "prepare"),
        ("prepare", "copy-insertion"),
        ("spmd", "spmd-partitioning"),
    ]
    found = candidates.passes([PassFile(0, *names, None) for names in ran], ["--xla_disable_hlo_passes=cse"])
    assert [c.flags for c in found] == [
        ("--xla_disable_hlo_passes=cse,algsimp",),
        ("--xla_disable_hlo_passes=cse,simplify",),
    ]


def test_what_differs_is_tried_first_and_then_what_the_finding_speaks_of():
    def options(**defaults):
        return {name: Option(name, value, ("flipped",)) for name, value in defaults.items()}

    old, new = options(xla_a="1", xla_b="1", xla_gpu_c="1"), options(xla_a="2", xla_b="1", xla_gpu_c="2")
    differing = candidates.differing(("--xla_d=1",), ("--xla_b=3",), old, new, "cpu")
    assert [" ".join(c.flags) for c in differing] == [
        "--xla_b=1",
        "--xla_a=1",
        "--xla_d=1",
        "--xla_b=1 --xla_a=1 --xla_d=1",
    ]
    others = options(
        xla_unroll="", xla_cpu_enable_fast_math="", xla_share_buffers="", xla_cpu_copy_analysis=""
    )
    finding = Finding("copy-inserted", "warning", "new", "m", (), (), (), "It cannot use one buffer.", "")
    likely, unlikely = candidates.by_likelihood(
        list(candidates.switches(others.values(), "cpu", ())), finding
    )
    assert [[c.name for c in part] for part in (likely, unlikely)] == [
        ["xla_cpu_copy_analysis", "xla_share_buffers"],
        ["xla_unroll"],
    ]


def test_stripping_leaves_no_name_path_or_data():
    mesh = 'frontend_attributes={xla.sdy.meshes={mesh = #sdy.mesh<["secret"=1]>}}, input_output_alias'
    sharding = r"""frontend_attributes={xla.sdy.sharding="#sdy.sharding<@mesh, [{\"secret\"}]>"}"""
    original = (
        LOOP.read_text()
        .replace("input_output_alias", mesh)
        .replace('metadata={op_name="secret_u"}', sharding)
    )
    text = without_large_constants(editable_module(hlodiff.parse(original))).text()
    for private in ("secret", "3.14159"):
        assert private in original
        assert private not in text
    assert text.count("axis0") == 2
    assert "input_output_alias={ {1}: (0, {}, may-alias) }" in text


def test_every_simplification_leaves_a_module_whose_shapes_agree():
    draft = without_large_constants(editable_module(hlodiff.parse(LOOP.read_text())))
    sizes = set()
    for simplification in simplifications(draft):
        module = hlodiff.parse(simplification.applied(draft).text())
        sizes.add(module.size)
        for i in (i for body in module.computations.values() for i in body.instructions):
            given = [operand.shape.logical for operand in i.operands]
            taken = [[p.shape.logical for p in callee.parameters] for callee in i.callees]
            if i.opcode == "get-tuple-element":
                assert i.operands[0].shape.elements[i.form.index].logical == i.shape.logical, simplification
            elif i.opcode in ("while", "call", "conditional"):
                assert taken == (
                    [[shape] for shape in given[1:]] if i.opcode == "conditional" else [given] * len(taken)
                ), simplification
                assert {c.root.shape.logical for c in i.callees} - {"pred[]"} == {i.shape.logical}, (
                    simplification
                )
    assert len(sizes) > 10


def test_shrinking_keeps_what_matters_and_the_loops_end():
    def has_both(smaller, _):
        return " tanh(" in smaller.text() and " while(" in smaller.text()

    draft = without_large_constants(editable_module(hlodiff.parse(LOOP.read_text())))
    small = shrink(draft, has_both, lambda: False)
    assert has_both(small, None)
    assert small.size < draft.size / 2
    assert all(word in small.text() for word in ("constant(50)", "direction=LT", "s32[] add("))
