"""Which chip a comparison is priced on."""

import pytest
from pytest import approx

import hlodiff
from hlodiff._cost.choice import choose_devices
from tests.costing import BIG, arguments
from tests.hlo import text
from tests.ledgers import entry
from tests.pairs import COSTS

CONFIG = 'gpu_device_info {\n  memory_bandwidth: 2039000000000\n  device_memory_size: 85899345920\n}\ndevice_description_str: "NVIDIA A100-SXM4-80GB"\n'


def dump(folder, target, config=None):
    folder.mkdir()
    (folder / f"module_0000.m.{target}after_optimizations.txt").write_text(
        text(arguments(BIG) + f"y = {BIG} abs(a)")
    )
    if config:
        (folder / "module_0000.m.gpu_target_config.pbtxt").write_text(config)
    return folder


@pytest.mark.parametrize(
    ("before", "after", "asked", "chosen", "bandwidths"),
    [
        (("sm_8.0_gpu_", CONFIG), ("sm_8.0_gpu_",), None, ["a100 dump"] * 2, [2039] * 2),
        (("sm_8.0_gpu_", CONFIG), ("sm_8.0_gpu_", CONFIG), "h200", ["a100 dump"] * 2, [2039] * 2),
        (
            ("sm_8.0_gpu_", 'device_description_str: "NVIDIA A100"'),
            ("",),
            None,
            ["a100 dump"] * 2,
            [1555] * 2,
        ),
        (("sm_8.0_gpu_",), ("sm_9.0a_gpu_",), None, ["a100 architecture", "h100 architecture"], [1555, 3352]),
        (("sm_9.0_gpu_",), ("sm_9.0a_gpu_",), "H200", ["h200 option"] * 2, [4800] * 2),
        (("gfx942_",), ("gfx942_",), "v5e", ["mi300x architecture"] * 2, [5300] * 2),
        (("",), ("",), None, ["h100 default"] * 2, [3352] * 2),
        (("",), ("",), "v5p", ["v5p option"] * 2, [2765] * 2),
        (("cpu_",), ("",), None, ["cpu dump"] * 2, [12] * 2),
        (("cpu_",), ("gpu_",), None, ["cpu dump", "h100 default"], [12, 3352]),
    ],
)
def test_the_chip_comes_from_the_best_evidence(before, after, asked, chosen, bandwidths, tmp_path):
    result = hlodiff.diff(dump(tmp_path / "a", *before), dump(tmp_path / "b", *after), device=asked)
    (step,) = result.modules
    assert [f"{side.device} {side.device_evidence}" for side in (step.before, step.after)] == chosen
    assert [8e6 / 0.75 / figures.busy_ns for figures in step.accounts[:2]] == approx(bandwidths)
    assert any("and not" in note for note in result.notes) == bool(asked and "option" not in chosen[1])
    assert ("device-changed" in [f.rule for f in result.findings]) == (bandwidths[0] != bandwidths[1])
    assert step.before.capacity_bytes == {2039: 80 << 30, 1555: 40 << 30}.get(
        bandwidths[0], step.before.capacity_bytes
    )


@pytest.mark.parametrize(
    ("traced", "device", "gib"),
    [
        ("NVIDIA A100-SXM4-40GB", "a100", 40),
        ("NVIDIA A100-SXM4-80GB", "a100", 80),
        ("Tesla V100-SXM2-32GB", "v100", 32),
        ("NVIDIA A10G", "a10", 22),
        ("NVIDIA L40S", "l40s", 45),
        ("NVIDIA L4", "l4", 22),
        ("NVIDIA H100 80GB HBM3", "h100", 80),
        ("NVIDIA GH200 480GB", "h200", 140),
        ("AMD Instinct MI300X", "mi300x", 192),
        ("TPU v5 lite", "v5e", 16),
        ("TPU v5", "v5p", 95),
        ("NVIDIA RTX A1000", None, None),
    ],
)
def test_a_trace_names_the_chip_and_its_memory(traced, device, gib):
    (choice,) = choose_devices([entry("a = f32[] parameter(0)")], [traced], None)
    found = (choice.device.name, choice.device.capacity_gib) if choice.evidence == "trace" else (None, None)
    assert found == (device, gib)


def test_an_unknown_device_is_refused_with_the_known_ones(cli):
    result = cli(COSTS / "sort_before.hlo", COSTS / "sort_after.hlo", "--device", "h9000")
    assert (result.status, result.out) == (2, "")
    assert "no device called h9000. They are: v100," in result.err
