"""A step that is written out number by number computes what it does on whole arrays."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import gdjax as gd
from gdjax._runtime.scalarizing import call_on_scalars, put_together, taken_apart

TABLE = np.random.default_rng(0).normal(size=(6, 6))
FUNCTIONS = {
    "slices": lambda x: jnp.sum((x[1:] - x[:-1] ** 2) ** 2) + x[::2] @ x[::-2] * x[-1],
    "tables": lambda x: jnp.sum(x.reshape(2, 3).T ** 3 * TABLE[:3, :2]),
    "by columns": lambda x: jnp.sum(x.reshape(2, 3, order="F") ** 3 * TABLE[:2, :3]),
    "reshape": lambda x: jax.lax.reshape(x.reshape(2, 3), (6,), (1, 0)) ** 2 @ TABLE[0],
    "products": lambda x: jnp.sum((x.reshape(3, 2) @ x.reshape(2, 3)) ** 2 * TABLE[:3, :3]),
    "batches": lambda x: jnp.einsum(
        "bi,bij,bj->", x.reshape(3, 2), TABLE[:2].reshape(3, 2, 2), x.reshape(2, 3).T
    ),
    "outer": lambda x: jnp.sum(jnp.tensordot(x[:2], x[2:], 0) * TABLE[:2, :4]),
    "too large": lambda x: x @ TABLE @ x + jnp.sum(jnp.sin(x[0] * TABLE)),
    "reductions": lambda x: x.reshape(2, 3).max(0) @ x[:3] + x.reshape(2, 3).min(1).prod(),
    "pieces": lambda x: jnp.concatenate(jnp.split(x, [1, 4])[::-1]) ** 2 @ TABLE[1],
    "stacks": lambda x: jnp.sum(jnp.stack(list(x.reshape(3, 2)), 1) ** 2 * TABLE[:2, :3]),
    "pads": lambda x: (
        jax.lax.pad(x[:2], x[5], [(1, 2, 1)]) @ x + jax.lax.pad(x, x[0], [(-1, 1, 0)]) @ x
    ),
    "choices": lambda x: jnp.sum(jnp.where(x > 0, jnp.sin(x), jnp.cos(x)) * jnp.clip(x, -1, 0.5)),
    "rules": lambda x: jax.nn.softplus(x) @ jax.nn.relu(x) + jax.nn.logsumexp(x),
    "sort": lambda x: jnp.sort(x) ** 2 @ TABLE[2] + x[jnp.argmax(x)] * jnp.cumsum(x)[3],
    "loop": lambda x: jax.lax.scan(lambda c, a: (jnp.tanh(c + a), None), x[0], x)[0],
    "empty": lambda x: x[:0].sum() + jnp.linalg.norm(x),
    "complex": lambda x: jnp.sum(abs(jnp.sin(x[:3] + 1j * x[3:]))),
}


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_values_and_gradients_are_those_of_jax(name, dtype):
    both = jax.value_and_grad(FUNCTIONS[name])
    points = np.random.default_rng(1).normal(size=(5, 6)).astype(dtype)
    found = jax.jit(jax.vmap(lambda x: put_together(call_on_scalars(both, taken_apart(x)))))(points)
    for ours, theirs in zip(found, jax.jit(jax.vmap(both))(points), strict=True):
        assert ours.dtype == theirs.dtype
        margin = 1000 * np.finfo(dtype).eps
        np.testing.assert_allclose(ours, theirs, rtol=margin, atol=margin)


@pytest.mark.parametrize("name", ["sin", "cos"])
def test_sines_are_those_of_the_math_module(name):
    draws = np.random.default_rng(0)
    angles = np.concatenate(
        [
            draws.choice([-1, 1], 20_000) * 10 ** draws.uniform(-20, 15, 20_000),
            draws.uniform(-7, 7, 5000),
            np.arange(-500, 500) * np.pi / 4,
        ]
    )
    each = jax.jit(
        jax.vmap(lambda a: put_together(call_on_scalars(getattr(jnp, name), taken_apart(a))))
    )
    exact = np.array(list(map(getattr(math, name), angles)))
    np.testing.assert_allclose(each(angles), exact, rtol=0, atol=3e-16)
    small = abs(angles) < 7  # near a zero, the few digits that are left are right too
    np.testing.assert_allclose(each(angles[small]), exact[small], rtol=5e-16)
    assert (abs(each(np.geomspace(1e15, 1e308, 999))) <= 1).all()


def test_a_sine_keeps_its_zeros_and_nans():
    points = np.array([0.0, -0.0, np.inf, np.nan])
    found = put_together(call_on_scalars(jnp.sin, taken_apart(jnp.asarray(points))))
    assert str(found.tolist()) == "[0.0, -0.0, nan, nan]"


@pytest.mark.parametrize("cells", [9, 1000])
def test_an_empty_leaf_and_a_constant_function(cells):
    over, start = {"step_size": -np.geomspace(0.1, 0.3, cells)}, {"a": np.ones(2), "b": np.zeros(0)}
    for f in (lambda p: p["a"] @ p["a"], lambda p: 1.0):
        assert set(gd.sweep(f, start, over=over).status) == {"converged"}


@pytest.mark.parametrize("optimizer", [optax.sgd, optax.adam])
def test_a_large_sweep_matches_single_descents(optimizer):
    def f(p, X, y):
        return jnp.mean((p["w"] * X + jnp.sin(p["b"]) - y) ** 2) - jnp.log(p["w"])

    X, start, rates = np.linspace(-1, 1, 9), {"w": 3.0, "b": 0.5}, np.geomspace(1e-3, 9, 2500)
    given = {"data": (X, X / 2), "validation": (X[:4], X[:4]), "epochs": 40}
    grid = gd.sweep(f, start, over={"learning_rate": rates}, optimizer=optimizer, **given)
    assert "diverged" in grid.status
    for i in (0, 900, 1700, 2499):
        run = gd.fit(f, start, optimizer=optimizer(rates[i]), **given)
        assert grid.status[i] == run.status
        np.testing.assert_allclose(grid.x["w"][i], run.x["w"], rtol=1e-9)
        np.testing.assert_allclose(grid.validation_values[i], run.validation_values[-1], rtol=1e-9)
