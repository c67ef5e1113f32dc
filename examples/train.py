"""A small training step. With --median it logs one more metric, which looks harmless."""

import sys

import jax
import jax.numpy as jnp


def loss(weights, x):
    for w in weights:
        x = jax.nn.gelu(x @ w)
    return jnp.mean(x**2)


@jax.jit
def train_step(weights, x):
    value, grads = jax.value_and_grad(loss)(weights, x)
    metrics = {"loss": value}
    if "--median" in sys.argv:
        metrics["typical_grad"] = jnp.median(jnp.abs(grads[0]))
    return [w - 0.1 * g for w, g in zip(weights, grads)], metrics


print(train_step([jnp.eye(512)] * 4, jnp.ones((256, 512)))[1])
