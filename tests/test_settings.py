"""Which settings are shown, and so blamed."""

import json

import pytest

import hlodiff
from tests.hlo import text

X = "x = f32[4] parameter(0)\n"
GPU, TPU = "sm_9.0a_gpu_after_optimizations.txt", "cl_1.after_optimizations.txt"
SHARDY = "use_shardy_partitioner: true\n"
AUTO_LAYOUT = "xla_pjrt_allow_auto_layout_in_hlo: true\n"


def options(content):
    return {"module_0001.m.debug_options": content}


def config(more="", partitions=8, release="old", size=4):
    return {
        "module_0001.m.config.pbtxt": f"entry_computation_layout {{\n  dimensions: {size}\n}}\n"
        f"num_partitions: {partitions}\ndebug_options {{\n  xla_{release}: true\n}}\n{more}"
    }


def request(more):
    return {
        "module_0001.m/compile_options.textproto": f"executable_build_options {{\n  num_replicas: 1\n  {more}}}\n"
    }


def environment(content):
    return {"module_0001.m.cl_1.tpu_comp_env.txt": content}


def record(**fields):
    return {"hlodiff-record.json": json.dumps({"format": 1, **fields})}


def compared(tmp_path, before, after):
    final = TPU if any("cl_1" in name for name in before) else GPU
    for side, files, opcode in (("a", before, "sine"), ("b", after, "tanh")):
        modules = {"before_optimizations.txt": "negate", final: opcode}
        modules = {f"module_0001.m.{end}": text(f"{X}y = f32[4] {op}(x)") for end, op in modules.items()}
        for name, content in {**modules, **files}.items():
            (tmp_path / side / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / side / name).write_text(content)
    return hlodiff.diff(tmp_path / "a", tmp_path / "b")


CASES = {
    "a file": (options(""), options('xla_gpu_algorithm_denylist_path: "a#b"\n'), 'xla_gpu_algorithm_denylist_path: default -> "a#b"'),
    "places of tools and caches": (options('xla_gpu_cuda_data_dir: "a"\n'), options('xla_gpu_kernel_cache_file: "b"\nxla_dump_to: "b"\n'), None),
    "set by JAX": (options(""), options(AUTO_LAYOUT), None),
    "set by the user": ({**options(""), **config()}, {**options(AUTO_LAYOUT), **config()}, "xla_pjrt_allow_auto_layout_in_hlo: default -> true"),
    "partitioner": (config(), config(SHARDY), "use_shardy_partitioner: false -> true"),
    "partitioner of a new release": (config(), config(SHARDY, release="new"), "use_shardy_partitioner: false -> true"),
    "idle partitioner of a new release": (config("", 1), config(SHARDY, 1, "new"), None),
    "field of a new release": (config(), config("novel: 3\n", release="new"), None),
    "effort": (config("memory_fitting_level: EFFORT_O2\n"), config("memory_fitting_level: EFFORT_O3\n"), "memory_fitting_level: EFFORT_O2 -> EFFORT_O3"),
    "shapes are no setting": (config(), config(size=8), None),
    "partitioner in the request": (request(SHARDY), request(""), "use_shardy_partitioner: true -> false"),
    "comment": (environment("xla_tpu_a: 1\n# made at 10:00\n"), environment("xla_tpu_a: 1  # same\n# made at 11:00\n"), None),
    "after a comment": (environment("# a\nxla_tpu_a {\n}\n"), environment("# b\nxla_tpu_a {\n  i: 2\n}\n"), "xla_tpu_a: default -> { i: 2 }"),
    "another back end": ({**environment(""), **options("")}, {**environment(""), **options("xla_gpu_x: true\n")}, None),
    "recorded flag": (record(flags=[]), record(flags=["--xla_gpu_x=2"]), "xla_gpu_x: default -> 2"),
    "recorded release": (record(jax="0.6.2"), record(jax="0.9.2"), None),
}  # fmt: skip


@pytest.mark.parametrize("name", CASES)
def test_settings(name, tmp_path):
    before, after, shown = CASES[name]
    (module,) = compared(tmp_path, before, after).modules
    assert (module.origin, module.changed_options) == (("flags", (shown,)) if shown else ("compiler", ()))


def test_recorded_releases_are_named(tmp_path):
    assert "recorded with jax 0.6.2 -> 0.9.2." in compared(tmp_path, *CASES["recorded release"][:2]).notes


def test_a_record_of_a_later_format_is_not_guessed_at(tmp_path):
    result = compared(tmp_path, record(), record(format=2))
    assert any("from a newer hlodiff" in note for note in result.notes)
