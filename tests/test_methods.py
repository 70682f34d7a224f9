"""Any method, wherever an optimizer is taken, charged for what it does."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.optimize
from oracles import python_path, rosenbrock

import gdjax as gd

START = [-1.2, 1.0]


def plain(x, f, gradient, learning_rate=0.1):
    while True:
        x = x - learning_rate * gradient(x)
        yield x


def on_lists(x, f, gradient):
    while True:
        old = x[:]
        for i, slope in enumerate(gradient(x)):
            x[i] -= 0.1 * slope
        assert old != x
        yield x


@pytest.mark.parametrize("method", [plain, on_lists])
def test_a_generator_takes_its_own_path(method):
    run = gd.descend(gd.sum_of_squares, [3, 4], optimizer=method, steps=20)
    assert run.path.tolist() == python_path([3, 4], -0.1, 20)


def test_a_generator_in_sweeps_tuning_and_fits():
    grid = gd.sweep(
        gd.sum_of_squares, [3, 4], over={"learning_rate": [0.01, 0.4, 2]}, optimizer=plain, steps=40
    )
    assert grid.status.tolist() == ["unfinished", "converged", "diverged"]
    race = gd.compare(gd.sum_of_squares, [3, 4], {"mine": plain}, tune=[0.01, 0.4], steps=40)
    assert race.notes["mine"] == "Tuned to learning_rate=0.4."
    given = lambda w, t: ((w - t) ** 2).mean(), np.zeros(()), np.arange(10.0)
    own, ours = (
        gd.fit(*given, epochs=3, batch_size=4, **m)
        for m in ({"optimizer": plain}, {"step_size": -0.1})
    )
    np.testing.assert_allclose(own.path, ours.path, rtol=1e-14)
    np.testing.assert_allclose(own.batch_values, ours.batch_values, rtol=1e-14)


def test_a_generator_is_charged_for_every_call():
    calls = {"f": 0, "gradient": 0}

    def backtracking(x, f, gradient):
        while True:
            slope, here, rate = gradient(x), f(x), 1.0
            calls["gradient"] += 1
            calls["f"] += 2
            while f(x - rate * slope) > here - rate * (slope @ slope) / 2:
                calls["f"] += 1
                rate /= 2
            x = x - rate * slope
            yield x

    cost = gd.compare(rosenbrock, START, {"mine": backtracking}, steps=100).costs["mine"]
    assert (cost.function_evaluations[-1], cost.gradient_evaluations[-1]) == (calls["f"], 100)
    assert calls["f"] > 1000


def test_a_generator_may_ask_for_the_hessian_and_end():
    def one_newton_step(x, f, gradient, hessian):
        yield x - np.linalg.solve(hessian(x), gradient(x))

    run = gd.descend("x^2 + 50y^2 + x y", np.ones(2), optimizer=one_newton_step)
    assert (run.steps, run.status) == (1, "converged")
    with pytest.raises(TypeError, match="yield"):
        gd.descend("x^2", 1, optimizer=lambda x, f, gradient: x - gradient(x))


def test_an_optax_line_search_of_ones_own_is_charged():
    def update(gradient, state, x, *, value, value_fn, **_):
        rate = jax.lax.while_loop(
            lambda r: value_fn(x - r * gradient) >= value, lambda r: r / 2, 1.0
        )
        return -rate * gradient, state

    x, expected = np.array(START), 0
    for _ in range(20):
        slope, rate = np.asarray(jax.grad(rosenbrock)(x)), 1.0
        expected += 2
        while rosenbrock(x - rate * slope) >= rosenbrock(x):
            rate, expected = rate / 2, expected + 1
        x = x - rate * slope
    search = optax.GradientTransformationExtraArgs(lambda _: (), update)
    cost = gd.compare(rosenbrock, START, {"mine": search}, steps=20).costs["mine"]
    assert (cost.function_evaluations[-1], cost.gradient_evaluations[-1]) == (expected, 20)


def test_lbfgs_on_jax_code_that_does_not_trace():
    run = gd.descend(
        lambda v: jnp.sum(v**2) if v[0] < 9 else 0.0, np.ones(2), optimizer=optax.lbfgs(), tol=1e-9
    )
    assert (run.status, run.compiled) == ("converged", False)


BOUNDS = [(-2, 0.5), (-2, 2)]
CIRCLE = {"type": "ineq", "fun": lambda v: 1 - v @ v}
# Without its derivatives SciPy estimates them, and may warn once its steps are down to rounding.
DISC = scipy.optimize.NonlinearConstraint(
    lambda v: v @ v, -np.inf, 1, lambda v: 2 * v[None], lambda v, weight: 2 * weight[0] * np.eye(2)
)


@pytest.mark.parametrize(
    ("name", "keywords"),
    [
        ("L-BFGS-B", {"bounds": BOUNDS}),
        ("SLSQP", {"constraints": CIRCLE}),
        ("trust-constr", {"constraints": [DISC], "hess": scipy.optimize.rosen_hess}),
        ("BFGS", {"tol": 0.1}),
        ("BFGS", {"options": {"maxiter": 3}}),
        ("Nelder-Mead", {"options": {"xatol": 1e-2, "fatol": 1e-2}}),
    ],
)
def test_scipys_keywords_are_passed_on(name, keywords):
    slopes = {} if name == "Nelder-Mead" else {"jac": scipy.optimize.rosen_der}
    own = scipy.optimize.minimize(scipy.optimize.rosen, START, method=name, **slopes, **keywords)
    race = gd.compare(rosenbrock, START, {name: gd.scipy_method(name, **keywords)})
    np.testing.assert_allclose(race[name].x, own.x, atol=1e-6)


def test_scipy_says_when_its_tolerance_stopped_it_at_the_start():
    race = gd.compare(
        lambda x: 1e-9 * (x - 9000) ** 2, 3000, {"s": gd.scipy_method("SLSQP", tol=1e-4)}
    )
    assert race["s"].status == "unfinished" and "tolerance" in race.notes["s"]


@pytest.mark.parametrize("name", ["TNC", "SLSQP", "BFGS", "trust-exact"])
def test_scipy_in_float32(name):
    run = gd.compare("(x - 1)^2 + 3y^2", np.float32([3, 4]), {name: gd.scipy_method(name)})[name]
    assert (run.status, run.x.dtype) == ("converged", np.float32)


def test_a_method_that_cannot_use_batches_says_so():
    methods = {"bfgs": gd.scipy_method(), "step": -0.1}
    race = gd.compare(
        lambda w, t: ((w - t) ** 2).mean(), 0, methods, data=np.arange(8), batch_size=2, epochs=2
    )
    assert list(race) == ["step"] and "cannot use batches" in race.failures["bfgs"]


@pytest.mark.parametrize("kind", ["bowl", "flat direction", "saddle"])
def test_newton_in_hundreds_of_dimensions(kind):
    random = np.random.default_rng(0)
    axes, units = np.linalg.qr(random.normal(size=(210, 210)))[0], 10 ** random.uniform(-3, 3, 210)
    levels = np.geomspace(1e-4, 1, 210)
    levels[0] = {"bowl": 1e-4, "flat direction": 0, "saddle": -1}[kind]

    def f(x):
        y = axes @ (x * units - 1)
        return levels @ y**2 + (kind == "saddle") * y[0] ** 4

    run = gd.descend(f, 2 / units, optimizer=gd.newton(), steps=40 if kind == "saddle" else 1)
    assert run.values[-1] == pytest.approx(-0.25 if kind == "saddle" else 0, abs=1e-12)
