"""The large corpus of real dumps, with its right answers. Skipped where it is absent."""

import json
import re
import runpy
from collections import Counter

import pytest

import hlodiff
from benchmarks.accuracy import only, score
from hlodiff._inputs.module_texts import module_texts
from hlodiff._syntax.printer import module_text
from hlodiff._syntax.reader import read_module
from tests.hlo import new_warnings
from tests.paths import SHARED
from tests.rewrite import planted_score
from tests.test_ledger import assert_adds_up

CASES = sorted(path.parent.name for path in SHARED.glob("builds/*/before")) or ["absent"]
# The plain grammar is ten times slower, so `python -m benchmarks.conformance` covers the larger files.
LARGEST_BOTH_WAYS = 60_000
# The first warning of each pair that has one.
WARNINGS = {
    **dict.fromkeys(("cpu_conv_no_fusion", "gpu_transformer_no_mof", "gpu_flag_passes"), "fusion-split"),
    **dict.fromkeys(("cpu_many_modules", "gpu_embedding_donation", "tpu_embedding_donation", "prof_embedding_donation"), "alias-lost"),
    **dict.fromkeys(("cpu_sharded_spec", "gpu_sharded_spec", "tpu_sharded_spec"), "collective-added"),
    **dict.fromkeys(("gpu2023_lbm_regression", "gpu2023_scatter_min_tuple"), "scatter-operand-fused"),
    **dict.fromkeys(("tpu_conv_channels", "gpu_deep_batch", "gpu_transformer_batch", "prof_transformer_batch"), "shape-changed"),
    "gpu_conv_channels": "conv-channels-unaligned",
    "gpu_deep_layer_added": "scope-added",
    "tpu_sampler_v4_v5e": "device-changed",
    # Upgrades in which untuned split-K matmuls raise the traffic by about 80%.
    **dict.fromkeys(("gpu_deep_0.6.2_0.10.2", "gpu_transformer_0.6.2_0.10.2", "gpu_sharded_0.4.38_0.12.1"), "library-call-changed"),
    "gpu_deep_0.4.38_0.12.1": "fusion-split",
}  # fmt: skip
REGRESSIONS = sorted(path.parent.name for path in SHARED.glob("regressions/*/expect.json")) or ["absent"]
# Its label follows XLA's list of what is live at the peak, which leaves out 1.5 GiB there.
ONLY_LOCATED = {"gpu-llama-peak-memory"}


@pytest.fixture
def case(shared):
    return lambda name: hlodiff.diff(shared / "builds" / name / "before", shared / "builds" / name / "after")


def opcodes(module):
    return Counter(i.opcode for c in module.computations.values() for i in c.instructions)


@pytest.mark.parametrize("part", range(4))
def test_conformance_counts_agree_with_xla(shared, part):
    for name, facts in list(json.loads((shared / "conformance/expected.json").read_text()).items())[part::4]:
        file = shared / "conformance" / name
        build = hlodiff.load(file)
        assert build.errors == (), name
        if "modules" in facts:
            assert {frozenset(opcodes(m).items()) for m in build.values()} == {
                frozenset(m["opcodes"].items()) for m in facts["modules"]
            }
            continue
        (module,) = build.values()
        assert module.partial == name.startswith(("maxtext", "graphhelper-neuron/gpt2")), name
        facts = facts["facts_after_repair"] if isinstance(facts.get("facts_after_repair"), dict) else facts
        assert opcodes(module) == facts.get("opcodes", facts.get("opcodes_as_written")), name
        if "computations" in facts:
            assert (len(module.computations), len(module.entry.instructions)) == (
                facts["computations"],
                facts["entry_instructions"],
            ), name
        if name.endswith((".default.hlo", ".short.hlo")):
            assert module.hash == only(shared / "conformance" / facts["printed_from"]).hash, name
        if file.stat().st_size < LARGEST_BOTH_WAYS:
            (piece,) = module_texts(file.read_text(), name)
            assert module_text(read_module(piece.text, fast=False)) == module_text(module), name
            assert hlodiff.parse(module_text(module)).hash == module.hash, name


@pytest.mark.parametrize("name", CASES)
def test_each_real_pair_gives_its_verdict_and_adds_up(case, name):
    result = case(name)
    assert result.identical == ("noop" in name or "walk" in name)
    assert next((f.rule for f in new_warnings(result)), None) == WARNINGS.get(name)
    assert_adds_up(result.to_dict())
    assert len(str(result).splitlines()) <= 50


@pytest.mark.parametrize("name", REGRESSIONS)
def test_each_replayed_report_is_explained_and_each_harmless_change_is_quiet(shared, name):
    verdict, said = runpy.run_path(str(shared.parent / "tools/score.py"))["judge"](
        shared / "regressions" / name
    )
    assert verdict in (("located",) if name in ONLY_LOCATED else ("explained", "quiet")), said


@pytest.mark.parametrize("number", range(1, 13))
def test_constructed_causes(shared, number):
    (folder,) = (shared / "causes").glob(f"{number:02}-*")
    expected = json.loads((folder / "expect.json").read_text())
    result = hlodiff.diff(folder / "before.hlo", folder / "after.hlo")
    assert [f.rule for f in new_warnings(result)] == [expected["cause"]] * bool(expected["cause"])
    if expected["cause"]:
        assert set(expected["after_instructions"]) <= set(result.findings[0].after)
    if (folder / "fixed.hlo").exists():
        assert not new_warnings(hlodiff.diff(folder / "before.hlo", folder / "fixed.hlo"))


def test_the_scatters_of_2023(case):
    def states(name):
        return [f.state for f in case(f"gpu2023_{name}").findings if f.rule == "scatter-operand-fused"]

    assert states("lbm_fixed") == ["resolved", "resolved"]
    assert states("lbm_preexisting") == ["existing", "existing"]
    assert states("transformer") == []
    roots = [f for f in case("gpu2023_transformer").findings if "root bitcast ->" in f.message]
    assert sum(f.count for f in roots) == 8


@pytest.mark.parametrize("name", ["0.4.38_0.12.1", "0.6.2_0.10.2", "batch", "layer_added"])
def test_matmuls_find_their_layer(shared, name):
    sides = (only(shared / "builds" / f"gpu_deep_{name}" / side) for side in ("before", "after"))
    assert score(*sides, hide_metadata=name != "layer_added")[0] == (108, 108)


def test_a_new_layer_is_added_except_where_it_joins_the_old_ones(case):
    groups = case("gpu_deep_layer_added").modules[0].groups
    joined = [g for g in groups if g.scope.startswith("layer6") and g.status != "added"]
    assert [(g.before, len(g.after)) for g in joined] == [(("loop_add_fusion",), 3)]
    assert "a further part, layer6" in str(case("gpu_deep_layer_added"))


def test_planted_edits(shared):
    found, edits, right, others = planted_score(only(shared / "big/gpu_before.txt.xz"), 30, seed=0)
    assert (found, right) == (edits, others)


@pytest.mark.parametrize("kind", ["gpu", "cpu"])
def test_only_the_edited_layer_is_blamed(shared, case, kind):
    big = hlodiff.diff(*(shared / f"big/{kind}_{side}.txt.xz" for side in ("before", "after")))
    for result, layer in ((big, "layer7/mlp"), (case(f"{kind}_transformer_relu_layer"), "layer1/mlp")):
        assert {g.scope for g in result.modules[0].groups if g.status != "same"} == {layer}


def test_disabling_multi_output_fusion_splits_seven_and_leaves_the_rest(case):
    groups = case("gpu_transformer_no_mof").modules[0].groups
    assert Counter(g.status for g in groups if "fusion" in g.after[0] or "wrapped" in g.after[0]) == {
        "split": 7,
        "same": 54,
    }
    first = case("gpu_transformer_no_mof").findings[0]
    assert (first.rule, first.count) == ("fusion-split", 7)


def test_many_modules(case):
    modules = case("cpu_many_modules").modules
    assert {m.name for m in modules if m.status == "added"} == {"jit_iota", "jit_reshape", "jit__reduce_sum"}
    assert [m.name for m in modules if m.status in ("changed", "removed")] == ["jit_embed_step"]
    numbers = {
        tuple(re.search(r"module_(\d+)", s.source)[1] for s in (m.before, m.after))
        for m in modules
        if m.name == "jit_predict"
    }
    assert numbers == {("0010", "0020"), ("0014", "0016")}


def test_leading_findings_and_origin(case):
    assert case("gpu_embedding_donation").findings[0].after == ("input_scatter_fusion", "copy.2")
    assert [f.rule for f in case("gpu_transformer_batch").findings].count("shape-changed") == 1
    assert case("gpu_flag_passes").modules[0].origin == "flags"


@pytest.mark.parametrize(
    ("name", "first"),
    [
        ("gpu_flag_passes", "priority-fusion"),
        ("cpu_tiny_passes", "onednn-ops-rewriter"),
        ("gpu_tiny_passes", "before_optimizations"),
    ],
)
def test_passes(shared, cli, name, first):
    report = cli(
        "passes", shared / "builds" / name / "before", shared / "builds" / name / "after", "--json"
    ).json
    assert report["modules"][0]["first_divergence"]["pass"] == first


def test_history(shared, cli):
    builds = ("gpu2023_lbm_regression/before", "gpu2023_lbm_regression/after", "gpu2023_lbm_fixed/after")
    first = cli("history", *(shared / "builds" / b for b in builds), "--json").json["findings"][0]
    assert (first["rule"], first["appeared"], first["resolved"]) == ("scatter-operand-fused", 1, 2)
