"""Whose change is it, and the totals of a module."""

import pytest

import hlodiff
from tests.hlo import text
from tests.paths import FIXTURES

X = "x = f32[4] parameter(0)\n"
PROGRAM = text(X + "y = f32[4] negate(x)")


def gpu(architecture, device=None):
    files = {f"module_0001.m.{architecture}_gpu_after_optimizations.txt": None}
    if device:
        files["module_0001.m.gpu_target_config.pbtxt"] = f'device_description_str: "{device}"\n'
    return {"module_0001.m.before_optimizations.txt": PROGRAM, **files}


def tpu(chip, release=1, limit=16):
    return {
        f"module_0000.m.cl_{release}.before_optimizations.txt": PROGRAM,
        f"module_0000.m.cl_{release}/topology.textproto": f'platform_version: "TFRT TPU {chip}\\nBuilt {release}"\n',
        f"module_0000.m.cl_{release}.tpu_comp_env.txt": f"xla_tpu_limit: {limit}\n",
        f"module_0005.m.cl_{release}.after_optimizations.txt": None,
    }


@pytest.mark.parametrize(
    ("before", "after", "changed"),
    [
        (gpu("sm_8.0"), gpu("sm_9.0a"), ["target: sm_8.0 -> sm_9.0a"]),
        (gpu("sm_9.0"), gpu("sm_9.0a", "H100"), []),
        (gpu("sm_9.0a", "H100"), gpu("sm_9.0a", "H200"), ["target: H100 -> H200"]),
        (gpu("gfx90a"), gpu("gfx942"), ["target: gfx90a -> gfx942"]),
        (tpu("v4"), tpu("v5 lite"), ["target: TPU v4 -> TPU v5 lite"]),
        (tpu("v4"), tpu("v4", limit=32), ["xla_tpu_limit: 16 -> 32"]),
        (tpu("v4"), tpu("v4", release=2, limit=32), []),
    ],
)
def test_a_setting_that_differs_is_the_origin(before, after, changed, tmp_path, cli):
    for side, files, opcode in (("a", before, "sine"), ("b", after, "tanh")):
        for name, content in files.items():
            (tmp_path / side / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / side / name).write_text(content or text(f"{X}y = f32[4] {opcode}(x)"))
    (module,) = cli(tmp_path / "a", tmp_path / "b", "--json").json["modules"]
    assert (module["origin"], module["changed_options"]) == ("flags" if changed else "compiler", changed)
    screen = cli(tmp_path / "a", tmp_path / "b").out
    assert all(change in screen for change in changed)


def test_totals_and_grown_buffers_reach_every_report(cli):
    base, fires = FIXTURES / "gpu_donation/before", FIXTURES / "gpu_donation/after"
    (grown,) = cli(base, fires, "--json").json["modules"][0]["grown_buffers"]
    assert (grown["shape"], grown["bytes"]) == ("f32[50000,64]", 12_800_000)
    assert cli(fires, base, "--json").json["modules"][0]["grown_buffers"] == []
    quiet = base, fires, "--ignore", "peak-memory-grew"
    page = hlodiff.diff(base, fires, ignore=["peak-memory-grew"]).to_html()
    for report in (cli(*quiet, "--all").out, cli(*quiet, "--markdown").out, page):
        for words in ("temporary memory", "kernels: fusion kInput", grown["shape"]):
            assert words in report.replace("\\", "")
    assert f"+12.2 MiB  {grown['instruction']}  f32[50000,64]" in cli(*quiet, "--all").out
