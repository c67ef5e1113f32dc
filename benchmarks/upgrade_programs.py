"""Ordinary programs for upgrades.py. `python upgrade_programs.py NAME` prints the least CPU time in ms."""

import sys
import time

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

rng = np.random.default_rng(0)


def random(*s):
    return jax.device_put(rng.standard_normal(s).astype(np.float32) * 0.1)


def gru():
    def loss(p, xs):
        def cell(h, x):
            r, z = jnp.split(jax.nn.sigmoid(x @ p["x"] + h @ p["h"]), 2, -1)
            n = jnp.tanh(x @ p["nx"] + (r * h) @ p["nh"])
            h = (1 - z) * n + z * h
            return h, h

        _, hs = lax.scan(cell, jnp.zeros((32, 128)), xs)
        return jnp.mean(hs**2)

    def step(p, xs):
        return jax.tree_util.tree_map(lambda a, g: a - 0.1 * g, p, jax.grad(loss)(p, xs))

    return step, (
        {"x": random(64, 256), "h": random(128, 256), "nx": random(64, 128), "nh": random(128, 128)},
        random(50, 32, 64),
    )


def kmeans():
    def step(x, c):
        def one(c, _):
            d = (x * x).sum(1)[:, None] - 2 * x @ c.T + (c * c).sum(1)
            near = jax.nn.one_hot(d.argmin(1), 32)
            return near.T @ x / jnp.maximum(near.sum(0), 1)[:, None], d.min(1).sum()

        return lax.scan(one, c, None, length=5)

    return step, (random(20000, 16), random(32, 16))


def nbody():
    def step(x, v):
        def one(_, s):
            x, v = s
            d = x[:, None] - x[None]
            a = -(d * ((d * d).sum(-1) + 0.01)[..., None] ** -1.5).sum(1)
            return x + 0.001 * v, v + 0.001 * a

        return lax.fori_loop(0, 4, one, (x, v))

    return step, (random(512, 3), random(512, 3))


def mlp_adam():
    def loss(p, x, y):
        for w, b in p[:-1]:
            x = x @ w + b
            x = jax.nn.gelu((x - x.mean(-1, keepdims=True)) * lax.rsqrt(x.var(-1, keepdims=True) + 1e-5))
        return -(jax.nn.log_softmax(x @ p[-1][0] + p[-1][1]) * y).mean()

    def step(p, m, v, x, y):
        g, tm = jax.grad(loss)(p, x, y), jax.tree_util.tree_map
        m, v = tm(lambda m, g: 0.9 * m + 0.1 * g, m, g), tm(lambda v, g: 0.99 * v * v + 0.01 * g * g, v, g)
        return tm(lambda p, m, v: p - 1e-3 * m / (jnp.sqrt(v) + 1e-8), p, m, v), m, v

    p = [(random(a, b), random(b)) for a, b in [(256, 512), (512, 512), (512, 512), (512, 10)]]
    return step, (p, p, p, random(256, 256), random(256, 10))


def heat():
    def step(u):
        def one(_, u):
            p = jnp.pad(u, 1)
            return u + 0.2 * (p[2:, 1:-1] + p[:-2, 1:-1] + p[1:-1, 2:] + p[1:-1, :-2] - 4 * u)

        u = lax.fori_loop(0, 20, one, u)
        return u, jnp.abs(u).max()

    return step, (random(512, 512),)


if __name__ == "__main__":
    f, args = globals()[sys.argv[1]]()
    f = jax.jit(f)
    times = []
    for _ in range(28):
        start = time.process_time()
        jax.block_until_ready(f(*args))
        times.append(time.process_time() - start)
    print(1000 * min(times))
