"""A status rests on the run, and never on the units of f."""

import math
import os

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from oracles import run_python

import gdjax as gd


def surface(x, k, turn, weights, centre):
    u = turn @ (x - centre)
    return k * jnp.sum(weights * u * u + 0.1 * jnp.sin(u) ** 2)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("seed", range(15))
def test_multiplying_f_and_dividing_the_step_changes_nothing(seed, dtype):
    random = np.random.default_rng(seed)
    turn, weights = np.linalg.qr(random.normal(size=(3, 3)))[0], 10 ** random.uniform(0, 1.5, 3)
    centre = random.normal(size=3) * random.choice([0, 1, 100])
    start, *args = (
        a.astype(dtype) for a in (centre + random.normal(size=3), turn, weights, centre)
    )
    rates = np.array([1e-20, 1e-4, 0.05, 0.5, 0.9, 1.01, 3]) / weights.max()
    found = []
    for k in 2.0 ** np.array([0, -50, -20, 30]):  # powers of two change no rounding
        runs = [
            gd.descend(surface, start, step_size=-r / k, args=(float(k), *args), steps=600)
            for r in rates
        ]
        grid = gd.sweep(
            surface, start, over={"step_size": -rates / k}, args=(float(k), *args), steps=600
        )
        found.append([(run.status, run.steps_to_converge if centre.any() else 0) for run in runs])
        assert grid.status.tolist() == [run.status for run in runs]
    assert found[1:] == found[:1] * 3
    assert (found[0][0][0], found[0][4][0], found[0][-1][0]) == (
        "unfinished",
        "converged",
        "diverged",
    )


def steep(v, stiffness=1e10):
    return stiffness * v[0] ** 2 + (v[1] - 5) ** 2


def steep_and_turned(v):
    return steep([0.6 * v[0] + 0.8 * v[1], 0.6 * v[1] - 0.8 * v[0]])


@pytest.mark.parametrize(
    ("f", "start", "step_size", "steps"),
    [
        (lambda v: 1e-16 * jnp.sum((v - 3) ** 2), [0, 0], -0.01, 1000),
        (lambda v: 1e-6 * jnp.sum((v - 3) ** 2), np.ones(2, "f4"), -0.01, 1000),
        (lambda x: 1e-16 * math.cosh(x - 3), 1, -0.01, 20),
        (steep, [1, 0], -5e-11, 1000),
        (steep, [1, 0], -5e-11, 1),
        (lambda x: (x - 100_001) ** 2, np.float32(1e5), -1e-5, 10),
        (lambda x: (x - 1e-7) ** 2, np.float32(0), -1e-5, 10),
        (steep, [1, 0], -9.9e-11, 900),
        (steep, [1e6, 3], -2e-11, 1000),
        (steep, np.ones(2, "f4"), -5e-11, 1000),
        (lambda v: steep(v, 1e20), [1, 1], -5e-21, 1000),
        (steep_and_turned, [1, 0], -3e-11, 1000),
        (jnp.cosh, 30, -14 / math.sinh(30), 1000),
        (lambda x: jnp.exp(-x), -20, -1e-7, 1000),
        (lambda x: jnp.abs(x - 3), 4, -0.5, 2),
    ],
)
def test_a_run_that_is_still_far_off_has_not_converged(f, start, step_size, steps):
    run = gd.descend(f, start, step_size=step_size, steps=steps)
    assert run.status == "unfinished" and run.gradient_norms[-1] > run.tolerance
    assert (
        gd.sweep(f, start, over={"step_size": [step_size]}, steps=steps).status[0] == "unfinished"
    )
    if run.compiled:
        assert (
            jax.jit(lambda: gd.descend(f, start, step_size=step_size, steps=steps))().status
            == "unfinished"
        )


def squares(p, inputs, y):
    return jnp.mean((inputs @ p - y) ** 2)


@pytest.mark.parametrize("start", [[0, 0], [1, -1]])
@pytest.mark.parametrize(
    ("first", "spacing", "dtype"),
    [(1990, 1, "f4"), (1.7e9, 86400, "f4"), (1.7e9, 86400, "f8"), (1.7e12, 6e4, "f8")],
)
def test_the_floor_of_a_narrow_valley_is_not_its_lowest_point(first, spacing, dtype, start):
    t, y = first + spacing * np.arange(30.0), 350 + 2 * np.arange(30.0) + np.cos(np.arange(30))
    least = np.mean((np.polynomial.Polynomial.fit(t, y, 1)(t) - y) ** 2)
    start, step = np.array(start, dtype), -0.2 / float(first) ** 2
    args = np.c_[t, np.ones(30)].astype(dtype), y.astype(dtype)

    def descend():
        return gd.descend(squares, start, step_size=step, args=args)

    for run in (descend(), jax.jit(descend)()):
        assert run.values[-1] > 100 * least
        assert run.status == "unfinished" and run.gradient_norms[-1] > run.tolerance
    grid = gd.sweep(squares, start, over={"step_size": [step, 2 * step]}, args=args)
    assert set(grid.status) == {"unfinished"}


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_level_valley_floor_is_all_minimum(dtype):
    random = np.random.default_rng(0)
    t, y, starts = (random.normal(size=shape).astype(dtype) for shape in (30, 30, (40, 2)))
    grid = gd.sweep(
        squares, starts[0], over={"x0": starts}, step_size=-0.02, args=(np.c_[t, 3 * t], y)
    )
    assert grid.x @ [1, 3] == pytest.approx(t @ y / (t @ t), rel=1e-4)
    assert set(grid.status) == {"converged"}


@pytest.mark.parametrize(
    ("f", "start"),
    [
        *((gd.problems.himmelblau, point) for point in gd.problems.himmelblau.minima),
        (gd.problems.himmelblau, [3 + 1e-11, 2]),
        (gd.problems.himmelblau, np.float32([-2.805, 3.131])),
        (lambda x: jnp.cos(x + np.pi), 0),
        (lambda v: 3.0, [2, 5]),
        (lambda v: jnp.mean(v > 3), [2, 5]),
        (lambda v: jnp.maximum(1 - v, 0).sum(), [0, 5]),
    ],
)
def test_a_run_at_rest_has_converged(f, start):
    run = gd.descend(f, start, step_size=-0.01)
    assert run.status == "converged" and np.isfinite(run.gradient_norms).all()
    grid = gd.sweep(f, start, over={"step_size": [-0.01]})
    assert grid.steps_to_converge[0] == pytest.approx(run.steps_to_converge, abs=1)


def test_a_line_search_from_a_steep_start_goes_all_the_way():
    race = gd.compare(jnp.cosh, 30, {"bfgs": gd.scipy_method(), "lbfgs": optax.lbfgs()})
    assert all(run.status == "converged" and abs(run.x) < 0.05 for run in race.values())


def test_bouncing_near_the_minimum_is_not_divergence():
    assert (
        gd.descend(gd.sum_of_squares, [1e-9, 0], optimizer=optax.rmsprop(0.1)).status != "diverged"
    )
    assert gd.descend(jnp.cos, 1e-6, step_size=-0.1, steps=130).status == "unfinished"


def test_every_function_keeps_float32_with_64_bit_mode_off():
    code = """
import gdjax as gd, numpy as np, math
for f in ("(x - 1)^2 + 3y^2", lambda v: math.cosh(v[0] - 1) + 3 * v[1] ** 2):
    methods = {n: gd.scipy_method(n) for n in ("TNC", "SLSQP")} | {"n": gd.newton()}
    runs = [*gd.compare(f, [3, 4], methods).values(), gd.descend(f, [3, 4], step_size=-0.1)]
    runs.append(gd.diagnose(f, [3, 4], step_size=-1).remedy_run)
    grid = gd.sweep(f, [3, 4], over={"step_size": [-0.1]})
    print({str(run.x.dtype) for run in [*runs, grid]}, {run.status for run in runs})
print(gd.diagnose("(x - 1000.1)^2", 990, step_size=-0.01).explanation)"""
    lines = run_python(code, os.environ | {"JAX_ENABLE_X64": "0"}).splitlines()
    assert lines[:2] == ["{'float32'} {'converged'}"] * 2 and "rounding in float32" in lines[2]
