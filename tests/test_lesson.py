import math
import os
import random

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from oracles import python_path, rosenbrock, run_python

import gdjax as gd

on_cpu = pytest.mark.skipif(jax.default_backend() != "cpu", reason="exactness is claimed for CPUs")


@on_cpu
def test_the_printed_digits():
    run = gd.descend(gd.sum_of_squares, gd.random_start(), step_size=-0.01)
    assert run.x.tolist() == [1.1593014664570754e-08, 8.6825767959732e-09, -2.6735087339390776e-09]
    assert run.distances()[-1] == gd.distance(run.x, [0, 0, 0]) == 1.4728638015151751e-08


@on_cpu
@pytest.mark.parametrize("seed", range(12))
def test_scan_optax_and_python_agree_in_every_bit(seed):
    draw = random.Random(seed)
    start = gd.random_start(seed, draw.choice([1, 2, 3, 17, 200, 5000]))
    rate, steps = 10 ** draw.uniform(-5, 0.1), draw.choice([1, 15, 120])
    expected = python_path(start, -rate, steps)
    for method in (
        {"step_size": -rate},
        {"step_size": -rate, "gradient": gd.sum_of_squares_gradient},
        {"optimizer": optax.sgd(rate)},
    ):
        assert gd.descend(gd.sum_of_squares, start, steps=steps, **method).path.tolist() == expected


@on_cpu
def test_exact_down_to_the_smallest_numbers():
    start = gd.random_start()
    path = gd.descend(gd.sum_of_squares, start, step_size=-0.3).path
    expected = np.array(python_path(start, -0.3, 1000))
    # jax 0.10 flushes numbers under 2.2e-308 to zero, whatever it is asked.
    kept = np.abs(expected) > (1e-307 if jax.__version_info__ < (0, 12) else -1)
    assert (path == expected)[kept].all()
    assert np.abs(path - expected).max() < 1e-307


@on_cpu
@pytest.mark.parametrize(
    "f", [rosenbrock, lambda v: 0.3 * v[0] ** 2 + 7 * v[1] ** 2, lambda v: jnp.sin(3 * v).sum() / 7]
)
def test_optax_takes_the_same_step_on_any_objective(f):
    ours = gd.descend(f, [-1.2, 1], step_size=-0.0013)
    assert (ours.path == gd.descend(f, [-1.2, 1], optimizer=optax.sgd(0.0013)).path).all()


def test_vocabulary_under_transformations():
    v = jnp.array([3.0, 4.0, 5.0])
    assert jax.grad(gd.sum_of_squares)(v).tolist() == [6, 8, 10]
    assert jax.jit(lambda a: gd.sum_of_squares([a, 2]))(3.0) == 13
    assert jax.vmap(gd.distance, (0, None))(jnp.eye(3) * 2, jnp.zeros(3)).tolist() == [2, 2, 2]
    assert jax.grad(gd.distance)(v[:2], [0, 0]).tolist() == pytest.approx([0.6, 0.8])
    assert jax.grad(lambda s: gd.gradient_step(v, v, s).sum())(0.1) == 12
    estimate = jax.jit(lambda v: gd.estimate_gradient(gd.sum_of_squares, v))(v)
    np.testing.assert_allclose(estimate, 2 * v + 1e-4, rtol=1e-9)
    slopes = jax.vmap(lambda h: gd.difference_quotient(jnp.square, 3, h))(jnp.array([1.0, 0.5]))
    assert slopes.tolist() == [7, 6.5]


@pytest.mark.parametrize("scale", [1e-250, 1e-160, 1, 1e160, 1e300])
def test_distance_survives_any_scale(scale):
    expected = math.hypot(3 * scale, 4 * scale)
    assert gd.distance([3 * scale, 4 * scale], [0, 0]) == pytest.approx(expected, rel=1e-15, abs=0)


def test_estimate_takes_plain_python_and_pytrees():
    estimate = gd.estimate_gradient(lambda p: math.exp(p["a"]) + sum(p["b"]), {"a": 0, "b": [1, 2]})
    assert estimate["a"] == pytest.approx(1.00005)
    assert estimate["b"] == pytest.approx([1, 1])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gd.distance([1, 2, 3], [1]), r"\(1,\).*\(3,\)"),
        (lambda: gd.gradient_step([1, 2], 3, -0.1), r"\(\).*\(2,\)"),
        (lambda: gd.gradient_step([1], [1], math.inf), "finite"),
        (lambda: gd.estimate_gradient(gd.sum_of_squares, [1], h=0), "h is 0"),
        (lambda: gd.random_start(dim=0), "1 or more"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_import_is_light_and_respects_the_users_precision():
    code = """
import os, sys, gdjax
run = gdjax.descend(gdjax.sum_of_squares, [3, 4], step_size=-0.1)
heavy = {"matplotlib", "torch", "scipy.optimize", "pandas"} & set(sys.modules)
print(run.x.dtype, run.status, heavy, os.environ.get("XLA_FLAGS"))"""
    env = {name: value for name, value in os.environ.items() if name != "XLA_FLAGS"}
    assert run_python(code, env | {"JAX_ENABLE_X64": "0"}) == "float32 converged set() None"
