import pickle

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import gdjax as gd
from gdjax import problems

bowl, START = gd.sum_of_squares, gd.random_start()


def surface(x, turn, weights, centre, slope, floor):
    u = turn @ (x - centre)
    return jnp.sum(weights * u * u) / 2 + slope * u[0] + floor


def plant(cause, seed):
    """The arguments of a descent on a random quadratic that fails for the given cause."""
    random = np.random.default_rng(seed)
    scale = 10 ** random.uniform(-2, 3)
    turn, centre = np.linalg.qr(random.normal(size=(4, 4)))[0], random.normal(size=4)
    weights, slope = scale * np.array([1, *random.uniform(1, 5, 2), 5]), 0.0
    limit, start = 2 / weights[-1], centre + 3 * random.normal(size=4)
    rate, extra = limit * random.uniform(0.3, 0.8), {}
    if cause == "wrong_direction":
        rate *= -(10 ** random.uniform(-4, 1))
    elif cause == "step_too_large":
        rate = limit * random.choice([1, 1.002, 1.1, 30])
    elif cause == "step_too_small":
        rate = limit * 10 ** random.uniform(-12, -2.5)
    elif cause == "ill_conditioned":
        weights[0] /= 10 ** random.uniform(2.5, 4)
    elif cause == "saddle":
        weights[0], turn = -weights[0], np.eye(4)
        start[0] = centre[0]
    elif cause == "unbounded":
        weights[0], slope = (-weights[0], 0.0) if seed % 2 else (0, scale)
    elif cause == "precision_floor":
        extra = {"tol": 1e-25}
        slope = scale / 3
    elif cause == "wrong_gradient":
        mistake = [-1, 0.5, np.array([1, 1, 0, 1])][seed % 3]
        extra = {"gradient": lambda x, *args: mistake * jax.grad(surface)(x, *args)}
    args = (turn, weights, centre, slope, random.normal())
    return start, {"step_size": -rate, "args": args} | extra


CAUSES = [
    "converged",
    "wrong_direction",
    "step_too_large",
    "step_too_small",
    "ill_conditioned",
    "saddle",
    "unbounded",
    "precision_floor",
    "wrong_gradient",
]


@pytest.mark.parametrize("cause", CAUSES)
def test_planted_causes(cause):
    for seed in range(25):
        start, arguments = plant(cause, seed)
        found = gd.diagnose(surface, start, **arguments)
        assert found.cause == cause, (seed, found.explanation)
        if cause in ("wrong_direction", "step_too_large", "step_too_small"):
            arguments["step_size"] = -found.suggested_learning_rate
            assert gd.descend(surface, start, **arguments).status == "converged"


@pytest.mark.parametrize(
    ("f", "start", "arguments", "cause"),
    [
        (bowl, START, {"optimizer": optax.sgd(-0.01)}, "wrong_direction"),
        (bowl, START, {"optimizer": optax.adam(-0.01)}, "wrong_direction"),
        (bowl, START, {"optimizer": optax.adam(1e-4)}, "step_too_small"),
        (bowl, START, {"optimizer": optax.sgd(2.0, 0.9)}, "step_too_large"),
        (bowl, START, {"optimizer": optax.lbfgs(), "tol": 1e-9}, "converged"),
        (bowl, START, {"step_size": -0.9999}, "step_too_large"),
        (bowl, START, {"step_size": -1.5, "steps": 15}, "step_too_large"),
        (bowl, START, {"step_size": -0.01, "steps": 15}, "step_too_small"),
        (bowl, START, {"step_size": 0}, "step_too_small"),
        (bowl, START, {"step_size": -0.1, "steps": 0}, "unknown"),
        (bowl, [0, 0], {"step_size": -0.1}, "converged"),
        (problems.rosenbrock, [-1.2, 1], {"step_size": -1e-3}, "ill_conditioned"),
        (problems.rosenbrock, [-1.2, 1], {"step_size": -0.01}, "step_too_large"),
        (problems.saddle, [1.5, 0], {"step_size": -0.1}, "saddle"),
        (problems.saddle, [1.5, 1e-9], {"step_size": -0.1, "steps": 50}, "saddle"),
        (problems.himmelblau, [0, 0], {"step_size": -0.03}, "step_too_large"),
        (jnp.cos, 0, {"step_size": -0.1}, "saddle"),
        (jnp.abs, 1.03, {"step_size": -0.1}, "step_too_large"),
        (jnp.cosh, 5, {"step_size": -1}, "step_too_large"),
        (lambda x: -jnp.exp(-x * x), 0.5, {"step_size": -20}, "step_too_large"),
        (lambda x: x**3 - 3 * x, 2, {"step_size": -0.5}, "step_too_large"),
        (lambda x: x**3, -1, {"step_size": -0.1}, "unbounded"),
        (lambda x: -jnp.log(x), 1, {"step_size": -0.1}, "unbounded"),
        (lambda x: x[0] + x[1] ** 2, [0, 1], {"optimizer": optax.adam(0.1)}, "unbounded"),
        (lambda x: (x - 1e9) ** 2, 0, {"step_size": -1e-9}, "step_too_small"),
        (lambda x: x - jnp.log(x), 3, {"step_size": -5}, "not_finite"),
        (jnp.log, -1, {"step_size": -0.1}, "not_finite"),
        (lambda x: jnp.linalg.norm(x) ** 2, [0, 0], {"step_size": -0.1}, "not_finite"),
        (lambda x: x * jax.lax.stop_gradient(x), 3, {"step_size": -1e-4}, "wrong_gradient"),
        (lambda x: (x - 1000.1) ** 2, np.float32(990), {"step_size": -0.01}, "precision_floor"),
    ],
)
def test_known_cases(f, start, arguments, cause):
    found = pickle.loads(pickle.dumps(gd.diagnose(f, start, **arguments)))
    assert found.cause == cause, found.explanation
    assert cause in repr(found)


def test_a_suggestion_for_an_optimizer_works():
    assert gd.diagnose(bowl, START, optimizer=optax.sgd(1.5)).suggested_learning_rate < 1
    for rate in (1e-4, -0.01):
        found = gd.diagnose(bowl, START, optimizer=optax.adam(rate))
        assert found.suggested_learning_rate is None
        better = optax.adam(rate * found.suggested_factor)
        assert gd.descend(bowl, START, optimizer=better).status == "converged"


def morse(x):
    """Its minimum is 0, at 2. To the right it levels off at 1."""
    return (1 - jnp.exp(2 - x)) ** 2


def test_a_jump_onto_a_plateau_is_never_the_best():
    assert gd.diagnose(morse, -2, step_size=-0.01).cause == "step_too_large"
    rate = gd.diagnose(morse, 0, step_size=-1e-4).suggested_learning_rate
    for tol in (None, 1e-6):
        best = gd.sweep(morse, 0, over={"step_size": -np.geomspace(1e-3, 10, 30)}, tol=tol).best
        assert gd.descend(morse, 0, **best).x == pytest.approx(2, abs=1e-5)
    assert gd.descend(morse, 0, step_size=-rate).x == pytest.approx(2, abs=1e-5)
    assert gd.compare(morse, 1, {"sgd": optax.sgd}, tune=True)["sgd"].x == pytest.approx(2)


def test_advice_agrees_with_the_cause():
    found = gd.diagnose(jnp.abs, 1, step_size=-0.01)
    assert (found.suggested_learning_rate or 0) < 0.01
    assert (
        "never moved" in gd.diagnose(lambda x: jnp.round(x) ** 2, 3.2, step_size=-0.1).explanation
    )
    assert gd.diagnose(lambda x: x**4, 0.01, step_size=-1000, tol=1e-9).cause == "converged"


def test_an_objective_with_its_own_backward_rule():
    f = jax.custom_vjp(lambda x: (x * x).sum())
    f.defvjp(lambda x: (f(x), x), lambda x, g: (2 * x * g,))
    assert gd.curvature(f, [3, 4]).eigenvalues.tolist() == [2, 2]
    assert gd.diagnose(f, [3, 4], step_size=-1.5, steps=20).cause == "step_too_large"
    assert gd.compare(f, [3, 4], {"a": gd.scipy_method("Newton-CG")})["a"].status == "converged"


@pytest.mark.parametrize(("start", "step_size"), [(10, -1), (15, -0.01)])
def test_a_first_step_that_throws_the_run_up_a_long_slope(start, step_size):
    diagnosis = gd.diagnose(lambda x: jnp.exp(x) - 2 * x, start, step_size=step_size)
    assert diagnosis.cause == "step_too_large"
    assert diagnosis.suggested_learning_rate < -step_size
