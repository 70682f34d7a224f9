"""The unrolled form of a program against JAX's own evaluation of it."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from gdjax.engines import unrolling

TABLE = np.arange(12.0).reshape(4, 3) / 7
FUNCTIONS = {
    "indices": lambda a: a[0, 1] * a[-1, -1] + a[1, ::2].sum() + (a[:, ::-1] * a).sum(),
    "unpacking": lambda a: sum(x * y**2 - z for x, y, z in a),
    "products": lambda a: ((TABLE @ a.T) ** 2).sum() + a[0] @ a[1] + jnp.vdot(a, a * a),
    "outer": lambda a: (jnp.tensordot(a, a[0], 0) * np.arange(18).reshape(2, 3, 3)).sum(),
    "sums": lambda a: (a.sum(0) ** 3).sum() * (a.mean(1, keepdims=True) * a).sum(),
    "extremes": lambda a: a.max(0).sum() * a.min() + jax.nn.logsumexp(a),
    "shapes": lambda a: (a.T.reshape(2, 3) * a + a.reshape(2, 3, order="F") ** 2).sum(),
    "joins": lambda a: jnp.concatenate([a[0], a[1] ** 2]) @ jnp.stack([a[1], a[0]], 1).ravel(),
    "splits": lambda a: (jnp.split(a, [1], 1)[1] ** 3).sum(),
    "pads": lambda a: (jax.lax.pad(a, 0.5, [(1, -1, 1), (-1, 2, 2)]) ** 3 * np.arange(8)).sum(),
    "curves": lambda a: (jnp.sin(a) * jnp.exp(a) / jnp.sqrt(1 + a * a) + jnp.tanh(a) ** 2).sum(),
    "branches": lambda a: (jnp.where(a > 0, a, a**2) + abs(a) + jnp.clip(a, -0.3, 0.3)).sum(),
    "custom rules": lambda a: (jax.nn.softplus(a) * jax.nn.relu(a) + jax.nn.sigmoid(a)).sum(),
    "precisions": lambda a: (a.astype("float32") * 2).astype(float).sum() * (a > 0).sum(),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_value_and_gradient(name):
    both = jax.value_and_grad(FUNCTIONS[name])
    program = jax.make_jaxpr(both)(np.ones((2, 3)))
    assert unrolling.count_operations(program.jaxpr) < math.inf
    unrolled = jax.jit(lambda zero, a: unrolling.run_unrolled(program, zero, list(a.ravel())))
    for point in np.random.default_rng(0).normal(size=(5, 2, 3)):
        value, gradient = both(point)
        np.testing.assert_allclose(unrolled(-0.0, point), [value, *gradient.ravel()], rtol=1e-11)


@pytest.mark.parametrize(
    "f",
    [
        jnp.sort,
        lambda a: jnp.dot(a[0] > 1, a[1] > 1),
        lambda a: a[:0].sum(),
        lambda a: jnp.einsum("ij,ij->i", a, a),
        lambda a: jnp.ones(10**6).sum() * a,
        lambda a: jax.lax.scan(lambda c, row: (c * row, None), a[0], a)[0],
    ],
)
def test_what_cannot_be_unrolled_is_told_apart(f):
    assert unrolling.count_operations(jax.make_jaxpr(f)(np.ones((2, 3))).jaxpr) == math.inf


def test_one_loop_keeps_every_bit():
    floats = np.array([-0.0, np.nan, -np.inf, -1.5])
    tree = [floats, floats.astype("f4"), np.arange(-2, 2), floats < 0, np.array(3)]
    for got, given in zip(jax.jit(unrolling.in_one_loop)(tree), tree, strict=True):
        assert np.asarray(got).tobytes() == given.tobytes()
