"""Poles, kinks, weight decay and spent schedules: problems on which a verdict is easily false."""

import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import stats
from sklearn import datasets

import gdjax as gd

SAMPLE = np.random.default_rng(0).gamma(3, 2, 200)
LINE = np.linspace(0, 1, 40)


def gamma_likelihood(p):
    return jax.scipy.stats.gamma.logpdf(SAMPLE, p[0], scale=p[1]).sum()


def best_gamma():
    shape, _, scale = stats.gamma.fit(SAMPLE, floc=0)
    return float(gamma_likelihood([shape, scale]))


@pytest.mark.parametrize(
    ("f", "start", "step_size", "cause", "best"),
    [
        ("x + 1/x", [5], -0.001, "step_too_small", 2),
        ("x + 1/x", [50], -0.001, "step_too_small", 2),
        ("60000/x + x", [10], -0.01, "step_too_small", 2 * math.sqrt(60000)),
        ("2x + 200/x", [30], -100, "step_too_large", 40),
        (lambda r: 2 * math.pi * r * r + 660 / r, 10, -0.09, "step_too_large", 264.3568),
        (gamma_likelihood, [1, 1], 1e-5, "step_too_small", best_gamma()),
        (gamma_likelihood, [1, 1], 0.1, "step_too_large", best_gamma()),
    ],
)
def test_what_lies_across_a_pole_is_not_the_best(f, start, step_size, cause, best):
    found = gd.diagnose(f, start, step_size=step_size, maximize=step_size > 0)
    assert found.cause == cause
    assert found.reference.value == pytest.approx(best, rel=1e-6)
    assert gd.descend(f, **found.remedy).values[-1] == pytest.approx(best, rel=1e-6)


def test_a_sweeps_best_is_not_across_a_pole():
    over = {"step_size": [1e-4, 1e-3, 3e-3, 1e-2, 0.1, 1]}
    grid = gd.sweep(gamma_likelihood, [1, 1], over=over, maximize=True)
    assert grid.values[grid.best_index] == pytest.approx(best_gamma())
    over = {"step_size": [-0.01, -1, -100, -1e4]}
    assert gd.sweep("60000/x + x", [10], over=over).best == {"step_size": -100}


@pytest.mark.parametrize(
    ("f", "start", "least"), [("x + 1/x", [10], 2), ("x y + 8/x + 8/y", [5, 4], 12)]
)
def test_the_best_is_not_across_a_pole_when_nothing_has_converged(f, start, least):
    """Both least values follow from the inequality of arithmetic and geometric means."""
    race = gd.compare(f, start, {"plain": -0.1, "adam": optax.adam}, steps=12, tune=True)
    assert all(least <= run.values[-1] < 1.1 * least for run in race.values())
    grid = gd.sweep(f, start, over={"step_size": [-0.01, -0.3, -3, -6]}, steps=12)
    assert grid.values.min() < 0 and grid.values[grid.best_index] >= least


@pytest.mark.parametrize("seed", range(5))
def test_a_function_that_computes_in_float32(seed):
    x = LINE.astype(np.float32)
    y = (2 * x + 1 + 0.1 * np.random.default_rng(seed).normal(size=40)).astype(np.float32)
    found = gd.diagnose(
        lambda p: float(np.mean((p[0] * x + p[1] - y) ** 2)), [0, 0], step_size=-0.3
    )
    assert found.cause in ("converged", "precision_floor")
    np.testing.assert_allclose(found.run.x, np.polyfit(x, y, 1), rtol=1e-4)


@pytest.mark.parametrize(
    ("f", "start", "step_size"),
    [
        ("abs(x)", [1], -0.1),
        ("abs(x)", [5], -0.01),
        ("sqrt(x^2 + y^2)", [3, 4], -0.1),
        ("abs(x) + abs(y)", [3, 4], -0.25),
        ("abs(x - 3)", [0], -0.1),
    ],
)
def test_a_run_that_hops_across_a_kink(f, start, step_size):
    assert gd.diagnose(f, start, step_size=step_size).cause == "step_too_large"


def line_error(p):
    return jnp.mean((p[0] * LINE + p[1] - 2 * LINE - 1) ** 2)


@pytest.mark.parametrize("start", [[0, 0], [1.9, 1], [2, 1.1]])
@pytest.mark.parametrize(
    "optimizer",
    [
        optax.chain(optax.add_decayed_weights(0.1), optax.sgd(0.1)),
        optax.adamw(0.05, weight_decay=0.3),
    ],
)
def test_weight_decay_is_named(optimizer, start):
    found = gd.diagnose(line_error, start, optimizer=optimizer)
    assert "weight decay" in found.explanation
    assert found.remedy is found.suggested_factor is None


@pytest.mark.parametrize("rate", [1e-6, optax.cosine_decay_schedule(0.01, 20)])
def test_weight_decay_is_not_blamed_for_short_steps(rate):
    found = gd.diagnose(line_error, [0.1, 0.1], optimizer=optax.adamw(rate))
    assert "weight decay" not in found.explanation


def test_timestamps_are_badly_scaled():
    t, y = 1.7e9 + 86400 * np.arange(30.0), 20 + 0.5 * np.arange(30)
    found = gd.diagnose(lambda p: jnp.mean((p[0] * t + p[1] - y) ** 2), [0, 0], step_size=-1e-19)
    assert "overshot" not in found.explanation
    assert found.cause in ("ill_conditioned", "plateau")


def moons():
    random = np.random.default_rng(0)
    sizes = [(2, 8), (8, 1)]
    layers = [
        {"W": random.normal(size=size) / size[0] ** 0.5, "b": np.zeros(size[1])} for size in sizes
    ]

    def loss(p, x, y):
        logits = jnp.tanh(x @ p[0]["W"] + p[0]["b"]) @ p[1]["W"] + p[1]["b"]
        return optax.sigmoid_binary_cross_entropy(logits[:, 0], y).mean()

    return (
        loss,
        layers,
        {"data": datasets.make_moons(200, noise=0.2, random_state=0), "batch_size": 20},
    )


def test_a_schedule_that_counts_epochs():
    loss, layers, given = moons()
    optimizer = optax.adam(optax.cosine_decay_schedule(0.03, 50))
    assert (
        "counts updates"
        in gd.diagnose(loss, layers, optimizer=optimizer, epochs=50, **given).explanation
    )


def test_a_forecast_from_a_slow_stretch_is_put_to_the_test():
    loss, layers, given = moons()
    found = gd.diagnose(loss, layers, step_size=-0.1, epochs=50, **given)
    values = gd.fit(loss, layers, step_size=-0.1, epochs=1000, **given).values
    halved = np.argmax(values < (values[50] + found.reference.value) / 2)
    assert halved / 2 < found.steps_needed < 2 * halved


def test_a_gradient_that_is_small_only_beside_the_first_has_not_vanished():
    random, pdf = np.random.default_rng(0), jax.scipy.stats.norm.pdf
    z = np.r_[random.normal(-2, 1, 100), random.normal(3, 0.7, 100)]

    def f(p):
        return jnp.log(p[0] * pdf(z, p[1], p[3]) + (1 - p[0]) * pdf(z, p[2], p[4])).sum()

    found = gd.diagnose(f, [0.5, -1, 1, 0.1, 0.1], step_size=1e-3, maximize=True)
    assert found.cause in ("unbounded", "step_too_large")


def test_a_rate_that_reaches_the_best_value_is_not_belittled():
    t = np.linspace(0, 10, 40)
    y = 5 * np.exp(-0.4 * t) + 1 + 0.05 * np.random.default_rng(0).normal(size=40)
    found = gd.diagnose(
        lambda p: jnp.mean((p[0] * jnp.exp(-p[1] * t) + p[2] - y) ** 2), [1, 1, 0], step_size=-0.01
    )
    assert found.cause == "step_too_small"
    assert "reaches only" not in found.explanation


@pytest.mark.parametrize("f", ["x^2 + y^3", "x^3 + 9y^2", "(x - y)^2 + (x + y)^3"])
def test_an_inflection_in_one_direction_is_no_best_point(f):
    found = gd.diagnose(f, [1, 0.5], step_size=-0.03)
    assert found.cause in ("unbounded", "plateau")
    assert found.reference is None


def test_a_probability_that_rounds_to_0_by_overflow():
    X, y = datasets.load_breast_cancer(return_X_y=True)

    def loss(p, X, y):
        q = 1 / (1 + jnp.exp(-(X @ p[1:] + p[0])))
        return -jnp.mean(y * jnp.log(q) + (1 - y) * jnp.log(1 - q))

    found = gd.diagnose(loss, np.zeros(6), data=(X[:, :5], y), epochs=100, step_size=-0.01)
    assert (found.cause, "logits" in found.explanation) == ("not_finite", True)


@pytest.mark.parametrize(
    ("f", "start", "given", "end"),
    [
        (gd.sum_of_squares, [0.1, 0.1], {"bounds": [(1, 5), (2, 5)]}, [1, 2]),
        (
            gd.sum_of_squares,
            [0.1, 0.1],
            {"constraints": {"type": "eq", "fun": lambda v: v[0] + v[1] - 2}},
            [1, 1],
        ),
        ("x + 2y", [0.5, 0.5], {"bounds": [(0, 1), (0, 1)]}, [0, 0]),
    ],
)
def test_a_constrained_minimum_is_no_fault(f, start, given, end):
    found = gd.diagnose(f, start, optimizer=gd.scipy_method("SLSQP", **given))
    np.testing.assert_allclose(found.run.x, end, atol=1e-6)
    assert (found.run.status, found.cause, found.remedy) == ("unfinished", "unknown", None)


@pytest.mark.parametrize("decay", [0, 0.1, 0.5])
def test_weight_decay_with_batches(decay):
    random = np.random.default_rng(0)
    X = random.normal(size=(120, 3))
    data = X, X @ [1, 2, 3] + 4 + 0.5 * random.normal(size=120)
    found = gd.diagnose(
        lambda p, X, y: jnp.mean((X @ p[:3] + p[3] - y) ** 2),
        np.zeros(4),
        optimizer=optax.chain(optax.add_decayed_weights(decay), optax.sgd(0.02)),
        data=data,
        batch_size=20,
        epochs=100,
    )
    assert ("weight decay" in found.explanation) == (decay > 0)


def newtons_method(x, f, gradient, hessian):
    while True:
        x = x - np.linalg.solve(hessian(x), gradient(x))
        yield x


def nesterovs_method(x, f, gradient):
    ahead = x
    for t in itertools.count(1):
        before, x = x, ahead - 0.05 * gradient(ahead)
        ahead = x + (t - 1) / (t + 2) * (x - before)
        yield x


@pytest.mark.parametrize(
    ("f", "start", "given", "cause", "words"),
    [
        (
            "(x-3)^2 + (y^2-1)^2",
            [0, 0],
            {"optimizer": optax.adamw(0.1, weight_decay=0.01)},
            "saddle",
            "",
        ),
        (
            "(x-200)^2",
            [150],
            {"optimizer": optax.adamw(0.1, weight_decay=0.01)},
            "unknown",
            "decay",
        ),
        (
            "-exp(-(x-8)^2 - (y-4)^2) - exp(-(x-4)^2 - (y-8)^2)",
            [0, 0],
            {"step_size": -0.1},
            "plateau",
            "",
        ),
        ("abs(x-5)", [0], {"step_size": -0.01, "steps": 400}, "step_too_small", ""),
        ("abs(x-1)", [0], {"step_size": -0.1, "steps": 10}, "converged", ""),
        ("x^2 exp(-x)", [-1], {"step_size": -1}, "step_too_large", ""),
        ("(x^2-1)^2 + 0.3x", [-1.3], {"step_size": -0.07, "steps": 300}, "converged", ""),
        (
            "(x^2-1)^2 + 0.3x",
            [-1.3],
            {"optimizer": optax.adam(2.0), "steps": 500},
            "step_too_large",
            "valley",
        ),
        ("x + 1/x", [10], {"optimizer": gd.scipy_method("BFGS")}, "step_too_large", "pole"),
        (
            gd.problems.himmelblau,
            np.zeros(2),
            {"optimizer": newtons_method, "steps": 30},
            "saddle",
            "",
        ),
    ],
)
def test_causes_that_look_alike(f, start, given, cause, words):
    found = gd.diagnose(f, start, **given)
    assert found.cause == cause
    assert words in found.explanation


def test_the_ripples_of_momentum_are_no_overshoot():
    found = gd.diagnose("0.005x^2 + 5y^2", np.array([5.0, 1.0]), optimizer=nesterovs_method)
    assert found.cause in ("ill_conditioned", "needs_more_steps")


def test_torch_schedules_that_end_and_hessians_of_zero():
    torch = pytest.importorskip("torch")

    def one_cycle(optimizer):
        return torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=200)

    optimizer = gd.torch_optimizer("Adam", lr=0.1, scheduler=one_cycle)
    found = gd.diagnose("(x-3)^2 + 5(y+2)^2", [0, 0], optimizer=optimizer, steps=200)
    assert found.reference.value == pytest.approx(0, abs=1e-20)
    found = gd.diagnose(lambda v: v.abs().sum(), torch.tensor([1.0]), step_size=-0.03, steps=100)
    assert found.cause == "step_too_large"


@pytest.mark.parametrize("rate", [0.01, 0.1, 0.5])
@pytest.mark.parametrize(("best", "cause"), [(500, "unknown"), (50, "step_too_small")])
def test_no_rate_carries_adamw_past_its_balance(best, cause, rate):
    """Adam's step is at most about the rate, so a decay of 0.01 holds x below 100."""
    optimizer = optax.adamw(rate, weight_decay=0.01)
    found = gd.diagnose(lambda x: (x - best) ** 2, 1.0, optimizer=optimizer, steps=50)
    assert (found.cause, "weight decay" in found.explanation) == (cause, best > 100)


def test_a_mixture_that_starts_with_identical_components():
    sample = np.random.default_rng(0).normal(np.repeat([-2, 3], 80))

    def loss(p):
        logs = jax.scipy.stats.norm.logpdf(sample[:, None], p[:2], jnp.exp(p[2:]))
        return -jax.nn.logsumexp(logs, axis=1).mean()

    found = gd.diagnose(loss, [1, 1, 0, 0], step_size=-0.1)
    assert found.run.x[:2] == pytest.approx(sample.mean(), abs=1e-3)
    assert found.cause == "symmetry"
    assert np.sort(found.remedy_run.x[:2]) == pytest.approx([-2, 3], abs=0.3)


@pytest.mark.parametrize(
    ("project", "end"),
    [
        (lambda x: np.clip(x, 0, 1), [1, 0]),
        (lambda x: x / max(1, np.linalg.norm(x)), [0.6, -0.8]),
        (lambda x: x - (x.sum() - 5) / 2, [6, -1]),
    ],
)
def test_projected_descent_from_outside_its_feasible_set(project, end):
    """On a round bowl, the constrained minimum is the projection of the free one."""

    def projected(x, f, gradient):
        while True:
            x = project(x - 0.05 * gradient(x))
            yield x

    found = gd.diagnose("(x - 3)^2 + (y + 4)^2", np.array([3.0, -3.0]), optimizer=projected)
    assert found.run.x == pytest.approx(end)
    assert (found.cause, found.remedy, "projection" in found.explanation) == ("unknown", None, True)


@pytest.mark.parametrize("start", [[1.5, 2.5], [0.0, 0.0], [-3.0, -1.0]])
@pytest.mark.parametrize("rate", [0.01, 0.2])
def test_a_method_that_leaves_x_out_of_its_update(start, rate):
    def forgetful(x, f, gradient):
        while True:
            x = -rate * gradient(x)
            yield x

    found = gd.diagnose("(x - 1)^2 + 10(y - 2)^2", np.array(start), optimizer=forgetful, steps=200)
    assert "each update replaces x" in found.explanation


def test_dual_averaging_and_a_round_bowl_have_not_forgotten_x():
    def averaging(x, f, gradient):
        total = 0
        while True:
            total = total + gradient(x)
            yield (x := -0.001 * total)

    def plain(x, f, gradient):
        while True:
            yield (x := x - 0.001 * gradient(x))

    for f, method in (("(x - 1)^2 + 10(y - 2)^2", averaging), ("x^2 + y^2", plain)):
        found = gd.diagnose(f, np.array([3.0, 4.0]), optimizer=method, steps=50)
        assert "replaces x" not in found.explanation


def test_a_projection_that_sends_the_start_to_zero_has_not_forgotten_x():
    def positive(x, f, gradient):
        while True:
            x = np.maximum(x - 0.05 * gradient(x), 0)
            yield x

    found = gd.diagnose("(x + 1)^2 + (y + 2)^2", np.array([-1.0, -1.5]), optimizer=positive)
    assert "projection" in found.explanation


def test_a_sweep_survives_a_function_that_refuses_points_which_no_cell_reached():
    def f(x):
        assert 0 <= x <= 10
        return -math.exp(-((x - 9) ** 2) / 8) + 0.004 * math.sin(20 * x)

    grid = gd.sweep(f, 5.03, over={"step_size": [-0.01, -0.1, -0.3]}, steps=10)
    assert grid.values[grid.best_index] == grid.values.min()
