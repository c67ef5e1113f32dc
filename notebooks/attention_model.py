"""A small attention model for out_of_memory.ipynb. It is a file, so that reports can quote its lines."""

import jax
import jax.numpy as jnp

LAYERS, HEADS, WIDTH = 4, 8, 512


def attention(x, w):
    q, k, v = (x @ w).reshape(-1, 3, HEADS, WIDTH // HEADS).transpose(1, 2, 0, 3)
    scores = q @ k.transpose(0, 2, 1)
    weights = jax.nn.softmax(scores)
    return x + (weights @ v).transpose(1, 0, 2).reshape(x.shape)


def loss(stack, x, layer):
    x, _ = jax.lax.scan(lambda x, w: (layer(x, w), None), x, stack)
    return jnp.mean(x * x)


def compiled_step(tokens, layer=attention):
    stack = jax.ShapeDtypeStruct((LAYERS, WIDTH, 3 * WIDTH), "float32")
    x = jax.ShapeDtypeStruct((tokens, WIDTH), "float32")
    return jax.jit(jax.grad(loss), static_argnums=2).lower(stack, x, layer).compile()
