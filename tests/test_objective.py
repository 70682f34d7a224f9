"""Any objective, as people write it, in every function."""

import math
import random

import equinox as eqx
import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import optax
import pandas as pd
import pytest
from oracles import python_path

import gdjax as gd

draw = random.Random(0)
ROWS = [[1.0, draw.gauss(0, 1)] for _ in range(40)]
LABELS = [float(row[1] + draw.gauss(0, 1) > 0.3) for row in ROWS]


def chance(w, row):
    return 1 / (1 + math.exp(-sum(a * b for a, b in zip(w, row, strict=True))))


def log_loss(w):
    chances = [chance(w, row) for row in ROWS]
    return -sum(math.log(p if y else 1 - p) for p, y in zip(chances, LABELS, strict=True)) / 40


def log_loss_gradient(w):
    errors = [chance(w, row) - y for row, y in zip(ROWS, LABELS, strict=True)]
    return [sum(e * row[j] for e, row in zip(errors, ROWS, strict=True)) / 40 for j in range(2)]


def test_a_logistic_regression_on_lists_runs_unchanged_through_everything():
    given = {"gradient": log_loss_gradient, "steps": 600}
    run = gd.descend(log_loss, [0, 0], step_size=-1.0, **given)
    assert run.path.tolist() == python_path([0, 0], -1.0, 600, log_loss_gradient)
    assert run.values.tolist() == [log_loss(w) for w in run.path.tolist()]
    assert (run.status, run.compiled) == ("converged", False)
    assert "Python loop" in repr(run)
    X, p = np.array(ROWS), np.array([chance(run.x, row) for row in ROWS])
    exact = np.linalg.eigvalsh(X.T * (p * (1 - p)) @ X / 40)
    for gradient in (None, log_loss_gradient):
        found = gd.curvature(log_loss, run.x.tolist(), gradient=gradient)
        np.testing.assert_allclose(found.eigenvalues, exact, rtol=1e-5)
    assert gd.diagnose(log_loss, [0, 0], step_size=-1.0, **given).cause == "converged"
    assert gd.diagnose(log_loss, [0, 0], step_size=-40.0, **given).cause == "step_too_large"
    grid = gd.sweep(log_loss, [0, 0], over={"step_size": [-0.01, -1.0]}, **given)
    assert (grid.x[1].tolist(), grid.best) == (run.x.tolist(), {"step_size": -1.0})
    methods = {"ours": -1.0, "optax": optax.sgd(1.0), "l": optax.lbfgs(), "s": gd.scipy_method()}
    race = gd.compare(log_loss, [0, 0], methods, **given)
    assert race.gap("ours", "optax") == 0
    for name in methods:
        np.testing.assert_allclose(race[name].x, run.x, atol=1e-5)
    assert gd.plot.path(log_loss, run).lines[0].get_xydata()[-1].tolist() == run.x.tolist()
    plt.close("all")


def changes_its_argument(v):
    v[0] -= 1
    v[1] -= 2
    return v[0] ** 2 + v[1] ** 2


def catches(v):
    try:
        return np.sum(np.square(np.log(np.divide(v, [1, 2])))) * 1.5
    except Exception:
        return 1e10


def shifts_in_place(v):
    parts = [1.0 * v]
    for part in parts:
        part -= np.array([1, 2])
    return (parts[0] ** 2).sum()


# Each has its minimum at (1, 2). The flag says whether it should run as lax.scan.
STYLES = {
    "jax": (lambda v: jnp.sum((v - jnp.array([1, 2])) ** 2), True),
    "at": (lambda v: (v.at[0].add(1) - 2) @ (v.at[0].add(1) - 2), True),
    "formula": ("(x - 1)² + (y - 2)²", True),
    "generator": (lambda v: sum((a - t) ** 2 for a, t in zip(v, [1, 2], strict=True)), True),
    "joined": (lambda v: sum((a - t) ** 2 for a, t in zip([0.0] + v, range(3), strict=True)), True),  # noqa: RUF005
    "doubled": (lambda v: sum((a - t) ** 2 for a, t in zip(2 * v, [2, 4], strict=False)) / 4, True),
    "doubled numpy": (
        lambda v: np.sum(np.cosh(np.sum(2 * v) - 6)) / 9 + np.square(v[0] - 1),
        False,
    ),
    "numpy": (lambda v: np.linalg.norm(np.asarray(v) - [1, 2]) ** 2, False),
    "math": (lambda v: math.exp(v[0] - 1) - v[0] + math.hypot(1, v[1] - 2), False),
    "if": (lambda v: (v[0] - 1) ** 2 * (1 if v[0] > 1 else 2) + (v[1] - 2) ** 2, False),
    "jax with if": (lambda v: jnp.sum((v - jnp.array([1, 2])) ** 2) * (1 + bool(v[0] > 1)), False),
    "except": (catches, False),
    "in place": (shifts_in_place, False),
    "float32": (lambda v: np.sum((np.array(v, dtype=np.float32) - np.float32([1, 2])) ** 2), False),
    "one item": (lambda v: (v[:1] - 1) ** 2 + (v[1:] - 2) ** 2, True),
    "parts": (lambda v: gd.sum_of_squares(v[:1] + v[1:]) - 6 * sum(v) + (v[0] - 1) ** 2, True),
    "mutating": (changes_its_argument, True),
}


@pytest.mark.parametrize("name", STYLES)
@pytest.mark.parametrize("method", [{"step_size": -0.2}, {"optimizer": optax.sgd(0.1, 0.5)}])
def test_every_style_reaches_its_minimum(name, method):
    f, compiled = STYLES[name]
    start = [0.5, 1.5]
    run = gd.descend(f, start, steps=300, **method)
    np.testing.assert_allclose(run.x, [1, 2], atol=1e-5)
    assert (run.compiled, start) == (compiled, [0.5, 1.5])


def test_a_list_stays_a_list():
    def f(b):
        return sum((a - t) ** 2 for a, t in zip([1.0] + b, [1.0, 2.0, 3.0], strict=True))  # noqa: RUF005

    def gradient(v):
        slopes = v[:]
        slopes[0] = 2 * (v[0] - 2)
        slopes[1] = 2 * (v[1] - 3) + (v[0] - slopes[0] / 2 - 2)
        return slopes

    assert gd.check_gradient(f, [0.5, 0.25], gradient).ok
    assert gd.estimate_gradient(f, [0.5, 0.25])[0] == pytest.approx(-3, abs=1e-3)
    run = gd.descend(f, [0.5, 0.25], gradient=gradient, step_size=-0.5, steps=1)
    assert run.x.tolist() == [2, 3]


def test_a_dict_keeps_its_order():
    def f(p):
        w, b = p.values()
        return (w - 2) ** 2 + (b - 1) ** 2

    assert gd.descend(f, {"w": 0, "b": 0}, step_size=-0.5, steps=1).x == {"w": 2, "b": 1}


def test_a_flat_point_of_untraced_code_is_flat():
    assert gd.curvature(lambda v: math.pow(v[0], 2) + math.pow(v[1], 4), [0, 0]).kind == "flat"


def test_array_code_still_works_from_a_list():
    run = gd.descend(
        lambda v: np.sum(np.sin(2 * v)), [0.0], gradient=lambda v: 2 * np.cos(2 * v), step_size=-0.1
    )
    assert run.values[-1] == pytest.approx(-1)


@pytest.mark.parametrize("seed", range(20))
def test_finite_differences_are_accurate_at_any_scale(seed):
    random = np.random.default_rng(seed)
    scales, size = 10.0 ** random.uniform(-8, 8, 3), 10.0 ** random.uniform(-10, 10)
    u = random.uniform(0.2, 2, 3)

    def f(x):
        a, b, c = x / scales
        return size * (math.exp(a * b) + math.log(c) * math.sin(3 * a))

    a, b, c = u
    exact = [
        b * math.exp(a * b) + 3 * math.log(c) * math.cos(3 * a),
        a * math.exp(a * b),
        math.sin(3 * a) / c,
    ]
    norm = gd.descend(f, u * scales, step_size=0, steps=0).gradient_norms[0]
    assert norm == pytest.approx(np.linalg.norm(size * np.array(exact) / scales), rel=1e-8)


@pytest.mark.parametrize(
    ("f", "start", "step_size"),
    [
        (lambda x: math.cosh(x), 5, -1),
        (lambda x: x - math.log(x), 3, -5),
        (lambda v: float(v[0]) ** 1.5 + v[0], [1], -1),
        (lambda x: math.fabs(x) ** 4, 9, -1),
    ],
)
def test_an_overflow_or_a_domain_error_is_divergence(f, start, step_size):
    run = gd.descend(f, start, step_size=step_size)
    assert (run.status, run.not_finite_at) == ("diverged", run.steps)


def test_the_error_that_ended_a_run_is_shown():
    def f(x):
        if x < 0.9:
            raise ValueError("x is too small")
        return x * x

    assert "x is too small" in gd.descend(f, 1, step_size=-0.1).note


def test_a_bug_in_the_function_is_not_hidden():
    with pytest.raises(NameError):
        gd.descend(lambda x: math.exp(x) if x > 0 else missing, 1, step_size=-1)  # noqa: F821
    with pytest.raises(ValueError, match="mismatch"):
        gd.descend(lambda x: np.ones(2) @ np.ones(3) if x > 1 else (x - 3) ** 2, 0, step_size=-0.1)
    with pytest.raises(ValueError, match="broadcast"):
        gd.descend(lambda v: np.sum(np.sin(v) + np.ones(3)), [1, 2], step_size=-1)


def test_finite_differences_that_would_take_hours_are_refused():
    with pytest.raises(ValueError, match="Give gradient="):
        gd.descend(lambda v: np.sin(v).sum(), np.ones(10**5), step_size=-0.1)


def test_a_python_loop_over_rows_is_not_compiled(compilations):
    xs = [i / 100 for i in range(100)]

    def f(w):
        return sum((w[0] * x + w[1] - 2 * x - 1) ** 2 for x in xs) / 100

    with compilations() as count:
        run = gd.descend(f, [0, 0], step_size=-0.5, steps=300)
    assert count == [0]
    np.testing.assert_allclose(run.x, [2, 1], atol=1e-6)


@pytest.mark.torch
def test_torch():
    import torch

    target = torch.tensor([1.0, 2.0])

    def f(p):
        return torch.nn.functional.mse_loss(p["w"], target) + torch.square(p["b"] + 1).sum()

    start = {"w": torch.zeros(2, requires_grad=True), "b": torch.zeros(1)}
    run = gd.descend(f, start, step_size=-0.25)
    assert (run.status, run.gradient_source, run.x["w"].dtype) == ("converged", "torch", np.float32)
    assert run.path["w"][1].tolist() == [0.25, 0.5]
    assert gd.curvature(f, start).eigenvalues.tolist() == [1, 1, 2]
    by_hand = gd.descend(
        f,
        start,
        step_size=-0.25,
        steps=1,
        gradient=lambda p: dict(zip(p, torch.autograd.grad(f(p), list(p.values())), strict=True)),
    )
    assert by_hand.x["w"].tolist() == [0.25, 0.5]
    with pytest.raises(TypeError, match="outside torch"):
        gd.descend(lambda w: w[0] ** 2 + math.cosh(w[1].item()), torch.ones(2), step_size=-0.1)
    X = np.random.default_rng(0).normal(size=(20, 2)).astype("f4")

    def loss(w, X, y):
        return torch.mean((X @ w - y) ** 2)

    fitted = gd.fit(loss, torch.zeros(2), (X, X[:, 0]), step_size=-0.1, epochs=60, batch_size=8)
    np.testing.assert_allclose(fitted.x, [1, 0], atol=1e-4)
    with pytest.raises(ValueError, match="every row with every other"):
        gd.descend(loss, torch.zeros(2), step_size=-0.1, args=(torch.tensor(X), torch.ones(20, 1)))


X = np.linspace(-1, 1, 16)[:, None]


def test_an_equinox_model():
    model = eqx.nn.MLP(1, 1, 4, 1, jnp.tanh, key=jax.random.key(0))

    def loss(model):
        return jnp.mean((jax.vmap(model)(X) - X**2) ** 2)

    run, expected = gd.descend(loss, model, step_size=-0.1, steps=5), model
    for _ in range(5):
        slopes = eqx.filter_grad(loss)(expected)
        expected = eqx.apply_updates(expected, jax.tree.map(lambda g: -0.1 * g, slopes))
    assert run.compiled and loss(run.x) == pytest.approx(float(loss(expected)), rel=1e-12)
    assert run.distances().shape == (6,) and "unfinished" in repr(run)
    grid = gd.sweep(loss, model, over={"learning_rate": [0.1]}, optimizer=optax.sgd, steps=5)
    assert grid.values[0] == pytest.approx(run.values[-1])


def test_a_flax_model():
    nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)  # it lags behind new JAX releases
    rngs = nnx.Rngs(0)
    model = nnx.Sequential(
        nnx.Linear(1, 4, rngs=rngs),
        nnx.tanh,
        nnx.Dropout(0.5, rngs=rngs),
        nnx.Linear(4, 1, rngs=rngs),
    )

    def loss(model):
        return jnp.mean((model(X) - X) ** 2)

    with pytest.raises(TypeError, match=r"model.eval\(\)"):
        gd.descend(loss, model, step_size=-0.1)
    model.eval()
    run = gd.descend(loss, model, optimizer=optax.adam(0.05), steps=100)
    by_flax = gd.descend(loss, model, optimizer=optax.adam(0.05), steps=3, gradient=nnx.grad(loss))
    np.testing.assert_allclose(by_flax.values, run.values[:4], rtol=1e-5)
    assert loss(run.x) == pytest.approx(run.values[-1], rel=1e-3) and run.values[-1] < 0.01


def test_pandas_in_args():
    frame = pd.DataFrame({"x": [1.0, 2, 4], "y": [2.0, 4, 8]})
    run = gd.descend(
        lambda w, x, y: jnp.mean((w * x - y) ** 2), 0, args=(frame.x, frame.y), step_size=-0.05
    )
    assert run.compiled and run.x == pytest.approx(2)
    run = gd.descend(
        lambda w, d: (w * d.x - d.y).pow(2).mean(), 0, args=frame, step_size=-0.05, steps=40
    )
    assert run.x == pytest.approx(2)
    # pandas divides by n - 1, where NumPy divides by n.
    run = gd.descend(
        lambda w, x: ((w * x).std() - 1) ** 2, 1, args=frame.x, step_size=-0.2, steps=30
    )
    assert run.x == pytest.approx(1 / frame.x.std())


@pytest.mark.parametrize("library", [jnp, np])
def test_maximize(library):
    def hill(v):
        return 3 - library.sum(library.square(library.asarray(v) - 1))

    for method in ({"step_size": 0.1}, {"optimizer": optax.sgd(0.1)}):
        run = gd.descend(hill, [0, 0], maximize=True, steps=200, **method)
        assert (run.status, run.values[0], run.values[-1]) == ("converged", 1, pytest.approx(3))
    grid = gd.sweep(hill, [0, 0], over={"step_size": [0.001, 0.01, -0.01]}, maximize=True, steps=20)
    assert grid.best == {"step_size": 0.01} and 1 < grid.values[1] < 3
    race = gd.compare(
        hill, [0, 0], {"bfgs": gd.scipy_method(), "step": 1}, maximize=True, tune=[0.1, 2], steps=99
    )
    assert [run.values[-1] for run in race.values()] == pytest.approx([3, 3])


@pytest.mark.filterwarnings("ignore:Converting a tensor")
def test_a_tensor_that_partly_passes_through_math_is_refused():
    torch = pytest.importorskip("torch")
    with pytest.raises(TypeError, match="outside torch"):
        gd.descend(lambda x: x**2 + math.exp(x), torch.tensor(1.0), step_size=-0.1)
    for bend in (torch.abs, torch.exp, lambda x: torch.sin(40 * x), lambda x: x**3 - 3 * x):
        gd.descend(
            lambda x, bend=bend: bend(x) * math.pi, torch.tensor(1.0), step_size=-1e-3, steps=1
        )
