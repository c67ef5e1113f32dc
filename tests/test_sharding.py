"""The causes of traffic between devices. tests/fixtures/sharding/step.py plants them in a real training step."""

import tarfile

import pytest

import hlodiff
from tests.hlo import ADD, module, new_warnings
from tests.paths import FIXTURES

EIGHT = ", num_partitions=8"
ALL = "replica_groups={{0,1,2,3,4,5,6,7}}"
DOT = "lhs_contracting_dims={1}, rhs_contracting_dims={0}"


@pytest.fixture(scope="module")
def dumps(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sharding")
    with tarfile.open(FIXTURES / "sharding/dumps.tar.xz") as archive:
        for member in archive:
            (folder / member.name).parent.mkdir(exist_ok=True)
            (folder / member.name).write_bytes(archive.extractfile(member).read())
    return folder


@pytest.mark.parametrize(
    ("variant", "line", "message", "advice"),
    [
        (
            "by_layer",
            "step.py:52",
            "Argument p['stack'] is sharded along dimension 0, which the loop slices. So every trip gathers all of "
            'bf16[32,1024,1024] over "data", to use 1/32 of it, 32 times a run. It follows from an edit: '
            """argument p['stack'] sharding P(None, "data", None) -> P("data", None, None).""",
            "a dimension that the loop does not slice",
        ),
        (
            "fft",
            "step.py:26",
            "The fft is not partitioned: every device computes all of c64[32,1024,1024] and keeps 1/4 of it. "
            'Its operand is gathered over "data" for that.',
            "jax.shard_map",
        ),
        (
            "old_rng",
            "step.py:46",
            'u32[33554432] (128 MiB) is gathered whole over "data" and sliced again: '
            "the random bits are not partitioned as their reader is.",
            "jax_threefry_partitionable",
        ),
        (
            "replicated",
            "step.py:36",
            "It follows from an edit: sharding constraint (replicated) added (step.py:36).",
            "Take out what the edit added",
        ),
    ],
)
def test_a_planted_mistake_is_one_warning_with_its_cause(dumps, variant, line, message, advice):
    (warning,) = new_warnings(hlodiff.diff(dumps / "base", dumps / variant))
    assert (warning.rule, warning.locations[0]) == ("collective-added", line)
    assert warning.message.endswith(message)
    assert advice in warning.advice


def test_one_edit_claims_the_whole_change(dumps):
    result = hlodiff.diff(dumps / "base", dumps / "replicated")
    (changed,), (warning,) = result.modules, new_warnings(result)
    assert warning.estimated_ns == pytest.approx(
        changed.after.totals.estimated_ns - changed.before.totals.estimated_ns
    )
    assert any("every device computes all of" in effect for effect in warning.effects)


def test_shard_map_cures_the_fft(dumps):
    findings = hlodiff.diff(dumps / "fft", dumps / "fft+shard_map").findings
    assert [f.state for f in findings if "fft is not partitioned" in f.message] == ["resolved"]


@pytest.mark.parametrize(
    ("variant", "reason"),
    [
        ("sort", "The sort runs along a sharded dimension"),
        ("whole_results", "for a result that is replicated"),
    ],
)
def test_a_collective_says_what_it_is_for(dumps, variant, reason):
    (finding,) = (
        f for f in hlodiff.diff(dumps / "base", dumps / variant).findings if f.rule == "collective-added"
    )
    assert reason in finding.message


def test_a_replicated_argument_is_no_other_shape(dumps):
    (finding,) = (
        f
        for f in hlodiff.diff(dumps / "base", dumps / "whole_stack").findings
        if f.rule == "sharding-changed"
    )
    assert finding.message == (
        """The sharding of argument p['stack'] changed: P(None, "data", None) -> replicated. """
        "Each device holds 64.0 MiB of that in place of 16.0 MiB."
    )


def test_a_constraint_that_changes_nothing_is_quiet(dumps):
    assert new_warnings(hlodiff.diff(dumps / "base", dumps / "redundant")) == []


def test_check_finds_a_gathered_stack_but_not_a_gathered_layer(dumps, cli):
    assert "every trip gathers all" in " ".join(cli("check", dumps / "by_layer").out.split())
    assert "collective-added" not in cli("check", dumps / "base", "--all").out


def first_message(before, after, helpers=""):
    warnings = new_warnings(hlodiff.diff(module(before, helpers, EIGHT), module(after, helpers, EIGHT)))
    return warnings[0].message if warnings else None


SHARD = "x = f32[4096,512] parameter(0)\n"
GATHERED = f"{SHARD}g = f32[4096,4096] all-gather(x), dimensions={{1}}, {ALL}\n"
CUT = "id = u32[] partition-id()\nzero = u32[] constant(0)\ncut = f32[512,4096] dynamic-slice(g, id, zero), dynamic_slice_sizes={512,4096}\n"


def test_a_value_that_is_gathered_and_sliced_again():
    exchanged = (
        f"{SHARD}a = f32[4096,512] all-to-all(x), dimensions={{0}}, {ALL}\nr = f32[512,4096] reshape(a)"
    )
    assert first_message(exchanged, GATHERED + CUT) == (
        "f32[4096,4096] (64.0 MiB) is gathered whole over 8 devices and sliced again: "
        "the partitioner replicates it to get from one sharding to another."
    )


def test_a_gather_that_something_reads_whole_is_not_in_vain():
    also_read = (
        GATHERED
        + CUT
        + "n = f32[4096,4096] negate(g)\nROOT t = (f32[512,4096], f32[4096,4096]) tuple(cut, n)"
    )
    assert first_message(SHARD + "n = f32[4096,512] negate(x)", also_read).startswith(
        "all-gather moves 64.0 MiB"
    )


def test_a_custom_call_that_every_device_runs_whole():
    def call(shape):
        return f'k = u32[2] parameter(0)\ng = {shape} custom-call(k), custom_call_target="noise"\n'

    assert first_message(call("f32[512,4096]"), call("f32[4096,4096]") + CUT) == (
        "The custom call noise is not partitioned: every device computes all of f32[4096,4096] and keeps 1/8 of it."
    )


def test_a_batch_that_is_no_longer_split():
    def layer(rows, sharding):
        return f"""x = f32[{rows},4096] parameter(0), sharding={{{sharding}}}, metadata={{op_name="x"}}
            w = f32[4096,4096] parameter(1), sharding={{replicated}}
            y = f32[{rows},4096] dot(x, w), {DOT}"""

    split = layer(1024, "devices=[8,1]<=[8]")
    assert first_message(split, layer(8192, "replicated")).startswith(
        "A matmul is replicated where it was sharded: each device does 8 times as much of it"
    )
    assert "replicated" not in first_message(split, layer(8192, "devices=[8,1]<=[8]"))


def looped(name, step):
    return f"""%{name} {{
  s = (s32[], f32[2048,2048]) parameter(0)
  i = s32[] get-tuple-element(s), index=0
  x = f32[2048,2048] get-tuple-element(s), index=1
  one = s32[] constant(1)
  next = s32[] add(i, one)
  y = f32[2048,2048] tanh(x)
  {step}
  ROOT t = (s32[], f32[2048,2048]) tuple(next, {"z" if step else "y"})
}}
%test {{
  s = (s32[], f32[2048,2048]) parameter(0)
  i = s32[] get-tuple-element(s), index=0
  n = s32[] constant(16)
  ROOT c = pred[] compare(i, n), direction=LT
}}
"""


def test_a_sum_that_moved_into_a_loop():
    total = f"z = f32[2048,2048] all-reduce(y), {ALL}, to_apply=%sum"
    loop = """x = f32[2048,2048] parameter(0)
        zero = s32[] constant(0)
        t = (s32[], f32[2048,2048]) tuple(zero, x)
        w = (s32[], f32[2048,2048]) while(t), condition=%test, body=%body
        y = f32[2048,2048] get-tuple-element(w), index=1
        """
    inside = module(loop, ADD + looped("body", total), EIGHT)
    outside, nowhere = (module(loop + end, ADD + looped("body", ""), EIGHT) for end in (total, ""))
    (moved,), (new,) = (new_warnings(hlodiff.diff(old, inside)) for old in (outside, nowhere))
    assert "moved into a loop: it runs on every trip, 16 times a run" in moved.message
    assert "psum once after it" in moved.advice
    assert new.message.startswith("all-reduce moves 256 MiB a run in place of nothing")


def scheduled(*hidden):
    """Three all-reduces, each with a matmul that runs during it or after it."""
    lines = ["m = f32[4096,4096] parameter(3)"]
    for n, overlapped in enumerate(hidden):
        shape = f"f32[{4096 + n},4096]"
        start = f"x{n} = {shape} parameter({n})\ns{n} = {shape} all-reduce-start(x{n}), {ALL}, to_apply=%sum"
        done, work = f"d{n} = {shape} all-reduce-done(s{n})", f"w{n} = {shape} dot(x{n}, m), {DOT}"
        lines += [start, work, done] if overlapped else [start, done, work]
    shapes = ", ".join(f"f32[{4096 + n},4096]" for n in (0, 0, 1, 1, 2, 2))
    lines.append(f"ROOT t = ({shapes}) tuple(d0, w0, d1, w1, d2, w2)")
    return module("\n".join(lines), ADD, ", is_scheduled=true" + EIGHT)


def test_overlap_is_judged_on_balance():
    one, two = scheduled(True, False, False), scheduled(False, True, True)
    assert [f.state for f in hlodiff.diff(one, two).findings if f.rule == "collective-made-sync"] == [
        "resolved"
    ]
    (warning,) = new_warnings(hlodiff.diff(two, one))
    assert warning.message.endswith("2 of 3 collectives lost their overlap, and 1 gained one.")
    assert "latency_hiding" not in warning.advice
