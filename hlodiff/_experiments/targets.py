"""The chip to compile for. A GPU or TPU is only described to the compiler, and need not be there."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from hlodiff._errors import HloDiffError
from hlodiff._inputs.files import File


class _Gpu(NamedTuple):
    """From NVIDIA's data sheets, and the CUDA programming guide's limits for each compute capability."""

    title: str
    capability: tuple[int, int]
    cores: int  # streaming multiprocessors
    fpus_per_core: int
    threads_per_core: int
    shared_kib: int  # of each core
    boost_ghz: float
    l2_mib: int
    memory_gib: int
    bandwidth_gb: int  # a second


_GPUS = {  # a dump that tells only the compute capability gets the first that has it
    "v100": _Gpu("Tesla V100-SXM2-32GB", (7, 0), 80, 64, 2048, 96, 1.53, 6, 32, 900),
    "t4": _Gpu("Tesla T4", (7, 5), 40, 64, 1024, 64, 1.59, 4, 16, 320),
    "a100": _Gpu("NVIDIA A100-SXM4-80GB", (8, 0), 108, 64, 2048, 164, 1.41, 40, 80, 2039),
    "a10": _Gpu("NVIDIA A10", (8, 6), 72, 128, 1536, 100, 1.695, 6, 24, 600),
    "l4": _Gpu("NVIDIA L4", (8, 9), 58, 128, 1536, 100, 2.04, 48, 24, 300),
    "h100": _Gpu("NVIDIA H100 80GB HBM3", (9, 0), 132, 128, 2048, 228, 1.98, 50, 80, 3352),
    "h200": _Gpu("NVIDIA H200", (9, 0), 132, 128, 2048, 228, 1.98, 50, 141, 4800),
    "b200": _Gpu("NVIDIA B200", (10, 0), 148, 128, 2048, 228, 1.965, 126, 180, 7700),
}
# How a dump spells each TPU, and how many dimensions its topologies have.
_TPUS = {"v4": (r"v4", 3), "v5e": (r"v5 ?lite|v5e", 2), "v5p": (r"v5p?", 3), "v6e": (r"v6 ?lite|v6e", 2)}
_USUAL = {"gpu": "h100", "tpu": "v5e"}
_GPUS_PER_HOST = 8


@dataclass(frozen=True)
class CompileTarget:
    backend: str  # "cpu", "gpu" or "tpu"
    name: str  # as --device takes it; empty for a description that is not one of ours
    title: str
    description: str = ""  # of a GPU: a GpuTargetConfigProto as text
    guess: str = ""  # what was assumed, where the dump does not tell

    def request(self, devices: int) -> dict[str, Any]:
        if self.backend == "gpu":
            hosts = devices // _GPUS_PER_HOST if devices % _GPUS_PER_HOST == 0 else 1
            topology = f"1x{hosts}x{devices // hosts}"
            return {
                "backend": "gpu",
                "descriptions": _description_variants(self.description),
                "topology": topology,
            }
        if self.backend == "tpu":
            return {"backend": "tpu", "topology": _tpu_topology(self.name, devices)}
        return {"backend": "cpu"}


CPU = CompileTarget("cpu", "cpu", "cpu")  # titled as jax names the device, so that it matches a recording


def named(name: str) -> CompileTarget:
    """For `--device`: a chip, a TPU topology such as `v5e:2x4`, or a file that describes a GPU."""
    key = _USUAL.get(name.lower(), name.lower())
    if key == "cpu":
        return CPU
    if key in _GPUS:
        return CompileTarget("gpu", key, _GPUS[key].title, _description(_GPUS[key]))
    if re.fullmatch(rf"(?:{'|'.join(_TPUS)})(?::\d+x\d+(?:x\d+)?)?", key):
        return CompileTarget("tpu", key, f"TPU {key}")
    if os.path.isfile(name):
        return described(File.at(name))
    choices = ", ".join(["cpu", *_GPUS, *_TPUS])
    raise HloDiffError(f"no device is called {name}. Use one of {choices}, or a gpu_target_config.pbtxt.")


def described(file: File) -> CompileTarget:
    text = file.text()
    if "gpu_device_info" not in text:
        raise HloDiffError(f"{file.label}: does not describe a GPU. Pass a dump's gpu_target_config.pbtxt.")
    title = re.search(r'^device_description_str: "(.+)"', text, re.M)
    return CompileTarget("gpu", "", title[1] if title else "the described GPU", text)


def like(backend: str, title: str, architecture: str) -> CompileTarget:
    """Our nearest description of the chip in a dump. `architecture` is from its file names: `sm_9.0a`."""
    if backend == "gpu":
        if architecture.startswith("gfx"):
            raise HloDiffError("only NVIDIA GPUs can be compiled for without a device. Choose with --device.")
        known = [name for name in _GPUS if re.search(rf"\b{name}\b", title, re.I)]
        capability = tuple(map(int, re.findall(r"\d+", architecture)))
        near = [name for name, gpu in _GPUS.items() if gpu.capability == capability]
    elif backend == "tpu":
        known = [name for name, (words, _) in _TPUS.items() if re.search(rf"\b(?:{words})\b", title)]
        near = []
    else:
        return CPU
    target = named([*known, *near, _USUAL[backend]][0])
    if known:
        return target
    stated = title or architecture or f"a {backend.upper()}"
    return replace(
        target, guess=f"the input is for {stated}; assuming {target.title}. --device chooses another."
    )


def _description(gpu: _Gpu) -> str:
    reserved_kib = 1 if gpu.capability >= (8, 0) else 0  # by CUDA, in each block's shared memory
    figures = {
        "core_count": gpu.cores,
        "fpus_per_core": gpu.fpus_per_core,
        "clock_rate_ghz": gpu.boost_ghz,
        "device_memory_size": gpu.memory_gib << 30,
        "memory_bandwidth": gpu.bandwidth_gb * 10**9,
        "l2_cache_size": gpu.l2_mib << 20,
        "shared_memory_per_core": gpu.shared_kib << 10,
        "shared_memory_per_block_optin": (gpu.shared_kib - reserved_kib) << 10,
        "shared_memory_per_block": 48 << 10,
        "threads_per_core_limit": gpu.threads_per_core,
        "threads_per_block_limit": 1024,
        "threads_per_warp": 32,
        "registers_per_core_limit": 1 << 16,
        "registers_per_block_limit": 1 << 16,
        "block_dim_limit_x": (1 << 31) - 1,
        "block_dim_limit_y": (1 << 16) - 1,
        "block_dim_limit_z": (1 << 16) - 1,
    }
    lines = [
        "gpu_device_info {",
        *(f"  {key}: {value}" for key, value in figures.items()),
        "  cuda_compute_capability {{ major: {} minor: {} }}".format(*gpu.capability),
        "}",
        'platform_name: "CUDA"',
        f'device_description_str: "{gpu.title}"',
        "dnn_version_info { major: 9 minor: 7 }",
        "runtime_version { major: 12 minor: 8 }",
    ]
    return "\n".join(lines) + "\n"


def _description_variants(description: str) -> list[str]:
    """The description, and then with ever fewer fields: a release refuses those that it does not know."""
    oldest = _description(_GPUS["h100"])
    fields = set(re.findall(r"\w+(?=:| \{)", oldest))
    kept, skipping = [], ""
    for line in description.splitlines():
        indent, key, mark = (re.findall(r"^( *)(\w+)(:| \{)", line) or [("", "", "")])[0]
        if skipping:
            skipping = "" if line == skipping else skipping
        elif key and (key not in fields or (key, mark) == ("runtime_version", ":")):
            skipping = f"{indent}}}" if line.endswith("{") else ""
        else:
            kept.append(line)
    older = "\n".join(kept) + "\n"
    return list(dict.fromkeys([description, older, re.sub(r"runtime_version \{[^}]*\}", "", older)]))


def _tpu_topology(name: str, devices: int) -> str:
    """The smallest slice that holds the devices, grown from one host's 2x2 as evenly as can be."""
    if ":" in name:
        return name
    sizes = [2, 2, 1][: _TPUS[name][1]]
    for _ in range(max(0, (devices - 1).bit_length() - 2)):
        sizes[max(i for i, size in enumerate(sizes) if size == min(sizes))] *= 2
    return f"{name}:{'x'.join(map(str, sizes))}"
