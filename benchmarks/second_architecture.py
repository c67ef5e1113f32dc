"""A model unlike a transformer, for the accuracy evaluation: gated convolutions, token mixing and a GRU scan.

The dumps in `data/` are its training step. Those for an H100 are compiled with autotuning off:

    python second_architecture.py data/mixer_JAXVERSION_BATCH.hlo.xz --batch BATCH --gpu TARGET_CONFIG.txtpb
    python second_architecture.py data/mixer_cpu_JAXVERSION.hlo.xz
    python second_architecture.py data/mixer_cpu_JAXVERSION_without_2.hlo.xz --without 2
"""

import argparse
import lzma
import os
import tempfile
from pathlib import Path

os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["JAX_SKIP_CUDA_CONSTRAINTS_CHECK"] = "1"
os.environ["JAX_HLO_SOURCE_FILE_CANONICALIZATION_REGEX"] = r"^/.*/"

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import topologies
from jax.sharding import Mesh, NamedSharding, PartitionSpec

LAYERS, LENGTH, WIDTH = 5, 64, 64


def layer(x, p):
    with jax.named_scope("conv"):
        h = jax.lax.conv_general_dilated(x, p["conv"], (1,), "SAME", dimension_numbers=("NWC", "WIO", "NWC"))
        x = x + h[..., :WIDTH] * jax.nn.sigmoid(h[..., WIDTH:])
    with jax.named_scope("tokens"):
        x = x + jnp.einsum("blc,lm->bmc", jax.nn.standardize(x), p["tokens"])
    with jax.named_scope("mlp"):
        x = x + (jax.nn.silu(x @ p["gate"]) * (x @ p["up"] + p["bias"])) @ p["down"]
    with jax.named_scope("gru"):

        def cell(state, item):
            update = jax.nn.sigmoid(item + state @ p["update"])
            state = update * state + (1 - update) * jnp.tanh((state * update) @ p["candidate"])
            return state, state

        return x + jax.lax.scan(cell, x[:, 0], x.swapaxes(0, 1))[1].swapaxes(0, 1)


def training(numbers):
    """The step of a model whose scopes have these numbers. Its weights lie in a plain list."""

    def train_step(layers, batch):
        def loss(layers):
            x = batch
            for number, p in zip(numbers, layers):
                with jax.named_scope(f"layer{number}"):
                    x = layer(x, p)
            return jnp.mean(x**2)

        gradients = jax.grad(loss)(layers)
        return jax.tree.map(lambda weight, gradient: weight - 0.01 * gradient, layers, gradients)

    return train_step


def on_gpu(train_step, config):
    devices = topologies.get_topology_desc("gpu", "cuda", target_config=config, topology="1x1x1").devices
    return jax.jit(train_step, in_shardings=NamedSharding(Mesh(np.array(devices), ("x",)), PartitionSpec()))


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("output", type=Path)
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--gpu", type=Path, help="a GPU target config; without it, compiles for the CPU")
    parser.add_argument("--without", type=int, help="a layer to leave out")
    options = parser.parse_args()
    numbers = [number for number in range(LAYERS) if number != options.without]
    square = (WIDTH, WIDTH)
    sizes = dict.fromkeys(("tokens", "gate", "up", "down", "update", "candidate"), square)
    sizes |= {"conv": (3, WIDTH, 2 * WIDTH), "bias": (WIDTH,)}
    weights = [{name: jax.ShapeDtypeStruct(shape, jnp.float32) for name, shape in sizes.items()}]
    step = on_gpu(training(numbers), options.gpu.read_text()) if options.gpu else jax.jit(training(numbers))
    batch = jax.ShapeDtypeStruct((options.batch, LENGTH, WIDTH), jnp.float32)
    with tempfile.TemporaryDirectory() as dump:
        flags = {"xla_dump_to": dump, "xla_gpu_autotune_level": 0}
        step.lower(weights * len(numbers), batch).compile(flags)
        (final,) = Path(dump).glob("*train_step*after_optimizations.txt")
        options.output.write_bytes(lzma.compress(final.read_bytes()))
