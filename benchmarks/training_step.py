"""Dumps variants of a transformer's training step with whichever jax is installed, without hlodiff.

python benchmarks/training_step.py OUT cpu|tpu|GPU_TARGET_CONFIG NAME[:KNOB=VALUE,...] ...

Each variant goes to OUT/NAME, with what its `Compiled` says in `compiled.json`. GPU and TPU programs are
compiled for a described device. libtpu asks a cloud address for settings, so run that without a network.
"""

import ast
import json
import os
import re
import shutil
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

KNOBS = {
    "layers": 4,
    "batch": 8,
    "seq": 256,
    "width": 128,
    "heads": 4,
    "vocab": 1024,
    "scan": True,
    "remat": "full",
    "prevent_cse": True,
    "donate": True,
    "dtype": "float32",
    "loss_chunks": 1,
    "microbatches": 1,
    "keep_logits": False,
    "average": False,
}


def training_step(k):
    import jax
    import jax.numpy as jnp
    from jax.ad_checkpoint import checkpoint_name

    def norm(x):
        return x * jax.lax.rsqrt(jnp.mean(x * x, -1, keepdims=True) + 1e-6)

    def layer(x, w):
        x = checkpoint_name(x, "stream")
        q, key, v = ((norm(x) @ w[name]).reshape(*x.shape[:2], k.heads, -1) for name in "qkv")
        scores = jnp.einsum("bshd,bthd->bhst", q, key)
        weights = jax.nn.softmax(scores)
        x = x + jnp.einsum("bhst,bthd->bshd", weights, v).reshape(x.shape) @ w["out"]
        hidden = checkpoint_name(norm(x) @ w["up"], "hidden")
        return x + jax.nn.gelu(hidden) @ w["down"], None

    policies = jax.checkpoint_policies
    policy = {
        "dots": lambda: policies.dots_saveable,
        "hidden": lambda: policies.save_only_these_names("hidden"),
        "offload": lambda: policies.save_and_offload_only_these_names(
            names_which_can_be_saved=[],
            names_which_can_be_offloaded=["hidden"],
            offload_src="device",
            offload_dst="pinned_host",
        ),
    }.get(k.remat, lambda: None)()
    block = layer if k.remat == "none" else jax.checkpoint(layer, policy=policy, prevent_cse=k.prevent_cse)

    def cross_entropy(x, head, targets):
        logits = (x @ head).astype(jnp.float32)
        picked = jnp.take_along_axis(logits, targets[..., None], -1)[..., 0]
        return jnp.mean(jax.nn.logsumexp(logits, -1) - picked), logits

    def loss(params, tokens):
        params = jax.tree_util.tree_map(lambda p: p.astype(k.dtype), params)
        x = params["embed"][tokens]
        if k.scan:
            x, _ = jax.lax.scan(block, x, params["layers"])
        else:
            for w in params["layers"]:
                x, _ = block(x, w)
        if k.loss_chunks == 1:
            return cross_entropy(norm(x), params["head"], tokens)
        chunks = [a.reshape(k.loss_chunks, -1, *a.shape[1:]) for a in (norm(x), tokens)]
        one = jax.checkpoint(lambda chunk: cross_entropy(chunk[0], params["head"], chunk[1])[0])
        return jax.lax.map(one, chunks).mean(), None

    def gradient(params, tokens):
        (value, logits), grads = jax.value_and_grad(loss, has_aux=True)(params, tokens)
        return value, logits if k.keep_logits else None, grads

    def step(state, tokens):
        each = jax.tree_util.tree_map
        params, mean, variance = state[:3]
        if k.microbatches == 1:
            outputs = gradient(params, tokens)
        else:
            add = lambda total, part: (each(jnp.add, total, gradient(params, part)), None)  # noqa: E731
            zeros = (0.0, None, each(jnp.zeros_like, params))
            outputs, _ = jax.lax.scan(add, zeros, tokens.reshape(k.microbatches, -1, k.seq))
        *metrics, grads = outputs
        mean = each(lambda m, g: 0.9 * m + 0.1 * g, mean, grads)
        variance = each(lambda v, g: 0.99 * v + 0.01 * g * g, variance, grads)
        params = each(lambda p, m, v: p - 1e-3 * m / (jnp.sqrt(v) + 1e-8), params, mean, variance)
        averages = [each(lambda a, p: 0.999 * a + 0.001 * p, old, params) for old in state[3:]]
        return (params, mean, variance, *averages), metrics

    return step


def lowered(k, device):
    import jax

    def array(*shape, dtype="float32"):
        return jax.ShapeDtypeStruct(shape, dtype, sharding=jax.sharding.SingleDeviceSharding(device))

    d = k.width
    shapes = {**dict.fromkeys(("q", "k", "v", "out"), (d, d)), "up": (d, 4 * d), "down": (4 * d, d)}
    one = {name: array(*[k.layers] * k.scan, *shape) for name, shape in shapes.items()}
    params = {
        "embed": array(k.vocab, d),
        "head": array(d, k.vocab),
        "layers": one if k.scan else [one] * k.layers,
    }
    step = jax.jit(training_step(k), donate_argnums=(0,) if k.donate else ())
    return step.lower((params,) * (3 + k.average), array(k.batch, k.seq, dtype="int32"))


def first_device(target):
    import jax
    from jax.experimental.topologies import get_topology_desc

    if target == "cpu":
        return jax.devices("cpu")[0]
    if target == "tpu":
        return get_topology_desc(platform="tpu", topology_name="v5e:2x2").devices[0]
    config = Path(target).read_text()
    if jax.__version_info__ < (0, 6, 1):
        config = re.sub(r"runtime_version.*\n", "", config)
    return get_topology_desc("gpu", "cuda", target_config=config, topology="1x1x1").devices[0]


def told_by(compiled):
    """Whatever this release gives; bytes as hexadecimal text."""
    told = {}
    with suppress(Exception):
        stats = compiled.memory_analysis()
        told["stats"] = {name: getattr(stats, name) for name in dir(stats) if not name.startswith("_")}
        told["text"] = compiled.as_text()
        told["module"] = compiled.runtime_executable().hlo_modules()[0].as_serialized_hlo_module_proto()
    return json.dumps(told, default=bytes.hex)


def main(out, target, *variants):
    scratch = Path(tempfile.mkdtemp())
    os.environ.update(
        XLA_FLAGS=f"{os.environ.get('XLA_FLAGS', '')} --xla_dump_to={scratch} --xla_dump_hlo_as_text "
        "--xla_gpu_autotune_level=0",
        JAX_PLATFORMS="cpu",
        JAX_SKIP_CUDA_CONSTRAINTS_CHECK="1",
        JAX_HLO_SOURCE_FILE_CANONICALIZATION_REGEX="^.*/(?=training_step|site-packages)",
        TPU_SKIP_MDS_QUERY="1",
    )
    device = first_device(target)
    for variant in variants:
        name, _, settings = variant.partition(":")
        knobs = dict(KNOBS)
        for knob, value in (setting.split("=") for setting in filter(None, settings.split(","))):
            knobs[knob] = value if isinstance(KNOBS[knob], str) else ast.literal_eval(value)
        compiled = lowered(SimpleNamespace(**knobs), device).compile()
        folder = Path(out, name)
        folder.mkdir(parents=True)
        (folder / "compiled.json").write_text(told_by(compiled))
        for file in scratch.glob("module_*jit_step*"):
            if file.suffix in (".txt", ".pbtxt", ".debug_options"):
                shutil.move(file, folder / file.name)
    shutil.rmtree(scratch)


if __name__ == "__main__":
    main(*sys.argv[1:])
