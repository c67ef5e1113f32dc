"""A model unlike a transformer, for the accuracy evaluation: gated convolutions, token mixing and a GRU scan.

The dumps in `data/` are its training step, compiled by XLA:GPU for an H100 with autotuning off:

    python second_architecture.py GPU_TARGET_CONFIG.txtpb BATCH data/mixer_JAXVERSION_BATCH.hlo.xz
"""

import lzma
import os
import sys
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


def train_step(layers, batch):
    def loss(layers):
        x = batch
        for number, p in enumerate(layers):
            with jax.named_scope(f"layer{number}"):
                x = layer(x, p)
        return jnp.mean(x**2)

    return jax.tree.map(lambda weight, gradient: weight - 0.01 * gradient, layers, jax.grad(loss)(layers))


if __name__ == "__main__":
    square = (WIDTH, WIDTH)
    sizes = dict.fromkeys(("tokens", "gate", "up", "down", "update", "candidate"), square)
    sizes |= {"conv": (3, WIDTH, 2 * WIDTH), "bias": (WIDTH,)}
    weights = [{name: jax.ShapeDtypeStruct(shape, jnp.float32) for name, shape in sizes.items()}] * LAYERS
    config = Path(sys.argv[1]).read_text()
    devices = topologies.get_topology_desc("gpu", "cuda", target_config=config, topology="1x1x1").devices
    step = jax.jit(train_step, in_shardings=NamedSharding(Mesh(np.array(devices), ("x",)), PartitionSpec()))
    batch = jax.ShapeDtypeStruct((int(sys.argv[2]), LENGTH, WIDTH), jnp.float32)
    with tempfile.TemporaryDirectory() as dump:
        step.lower(weights, batch).compile({"xla_dump_to": dump, "xla_gpu_autotune_level": 0})
        (final,) = Path(dump).glob("*train_step*after_optimizations.txt")
        Path(sys.argv[3]).write_bytes(lzma.compress(final.read_bytes()))
