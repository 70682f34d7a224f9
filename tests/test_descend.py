import math
import pickle
import signal
import subprocess
import sys
import time

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from oracles import peak_megabytes, python_path, rosenbrock

import gdjax as gd
from gdjax import history
from gdjax._runtime import progress as pacing

bowl, START = gd.sum_of_squares, gd.random_start()


def test_history_follows_the_closed_form():
    run = gd.descend(bowl, [3, 4], step_size=-0.01, steps=12_345)
    shrink = 0.98 ** np.arange(12_346)
    np.testing.assert_allclose(run.distances(), 5 * shrink, rtol=1e-11)
    np.testing.assert_allclose(run.values, 25 * shrink**2, rtol=1e-11)
    np.testing.assert_allclose(run.gradient_norms, 10 * shrink, rtol=1e-11)
    assert run.path_steps.tolist() == list(range(12_346))
    assert run.distances([3, 0])[0] == 4


def test_reference_runs():
    run = gd.descend(lambda v: v[0] ** 2 + 5 * v[1] ** 2, (-5, 4), step_size=-0.05, steps=15)
    assert run.x.tolist() == pytest.approx([-1.0294556604732445, 0.0001220703125], rel=1e-14)
    for step_size, distance in [(-0.01, 6.463652973064613), (-1.5, 286772.05675508664)]:
        run = gd.descend(bowl, START, step_size=step_size, steps=15)
        assert run.distances()[-1] == pytest.approx(distance, rel=1e-14)


@pytest.mark.parametrize(("step_size", "steps"), [(-0.01, 450), (-1e-5, 453_845)])
def test_tol_stops_at_the_first_step_within_it(step_size, steps):
    run = gd.descend(bowl, START, step_size=step_size, steps=10**8, tol=0.002)
    assert (run.steps, run.status, len(run.path)) == (steps, "converged", steps + 1)


def test_a_stopped_run_evaluates_nothing_more():
    calls = []

    def gradient(x):
        jax.debug.callback(lambda: calls.append(1))
        return 2 * x

    run = gd.descend(bowl, START, step_size=-0.25, gradient=gradient, tol=1e-3, steps=10**6)
    assert len(calls) == run.steps + 1 == 16


@pytest.mark.parametrize(
    ("f", "step_size", "steps", "status"),
    [
        (bowl, -0.01, 1000, "converged"),
        (bowl, -0.01, 0, "unfinished"),
        (bowl, -1e-20, 1000, "unfinished"),
        (bowl, -1.0, 1000, "unfinished"),
        (bowl, -1.0, 1001, "unfinished"),
        (bowl, -1.0001, 1000, "diverged"),
        (bowl, -1.5, 3, "diverged"),
        (bowl, 0.01, 15, "diverged"),
        (lambda x: -bowl(x), -0.01, 1000, "diverged"),
        (lambda x: 1e-9 * bowl(x), -0.01, 1000, "unfinished"),
        (lambda x: jnp.sum(jnp.cos(x)), -3.7, 1000, "unfinished"),
        (lambda x: jnp.sum(jnp.abs(x)), -20.0, 1001, "unfinished"),
    ],
)
def test_status_is_honest(f, step_size, steps, status):
    assert gd.descend(f, START, step_size=step_size, steps=steps).status == status
    traced = jax.jit(lambda s: gd.descend(f, START, step_size=s, steps=steps))(step_size)
    assert traced.status == status


def test_overflow_says_at_which_step():
    path = python_path(START, -1.5, 1000)
    first = next(i for i, v in enumerate(path) if sum(a * a for a in v) == math.inf)
    run = gd.descend(bowl, START, step_size=-1.5)
    assert (run.status, run.not_finite_at, run.steps) == ("diverged", first, first)
    assert f"step {first}" in repr(run)


def test_a_huge_or_tiny_gradient_keeps_its_norm():
    for scale in (1e200, 1e-200):
        run = gd.descend(lambda x, c: c * x.sum(), np.ones(4), args=scale, step_size=0, steps=1)
        assert run.gradient_norms[-1] == pytest.approx(2 * scale, abs=0)


def test_pytrees_keep_their_structure_and_precision():
    start = {"w": np.ones((2, 3), np.float32), "b": 2, "v": [1, 2]}
    run = gd.descend(
        lambda p: sum(bowl(leaf) for leaf in p.values()), start, step_size=-0.25, steps=2
    )
    assert (run.x["w"].dtype, run.x["b"].dtype) == (np.float32, np.float64)
    assert run.path["w"].shape == (3, 2, 3)
    assert run.path["b"].tolist() == [2, 1, 0.5]
    assert pickle.loads(pickle.dumps(run)).x["v"].tolist() == [0.25, 0.5]


def test_args_of_every_kind():
    def f(x, target, count, mode, table):
        assert mode == "square"
        return sum((x[i] - np.sqrt(target)[i] - table["shift"]) ** 2 for i in range(count))

    args = (np.array([4.0, 9.0]), 2, "square", {"shift": 1})
    assert gd.descend(f, [0, 0], step_size=-0.5, steps=1, args=args).x.tolist() == [3, 4]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "optimizer",
    [
        optax.adam(optax.cosine_decay_schedule(0.1, 30)),
        optax.sgd(lambda count: 1e-3 * 0.9 ** count.astype(float), momentum=0.9),
        optax.polyak_sgd(),
        optax.chain(optax.adamw(0.01), optax.contrib.reduce_on_plateau(patience=1)),
    ],
)
def test_optimizers_match_an_optax_loop(optimizer, dtype):
    x = start = jnp.array([-1.2, 1.0], dtype)
    state = optimizer.init(x)
    for _ in range(10):
        value, gradient = jax.value_and_grad(rosenbrock)(x)
        updates, state = optimizer.update(gradient, state, x, value=value)
        x = optax.apply_updates(x, updates)
    run = gd.descend(rosenbrock, start, optimizer=optimizer, steps=10)
    assert run.x.dtype == dtype
    np.testing.assert_allclose(run.x, x, rtol=1e3 * np.finfo(dtype).eps)


def test_lbfgs_searches_its_line_with_the_users_gradient():
    def opaque(x):
        return rosenbrock(jax.lax.stop_gradient(x))

    run = gd.descend(
        opaque, [-1.2, 1], optimizer=optax.lbfgs(), gradient=jax.grad(rosenbrock), tol=1e-9
    )
    assert run.steps < 60
    np.testing.assert_allclose(run.x, 1, rtol=1e-8)


def test_jit_vmap_and_grad():
    def final_value(step_size, x):
        return gd.descend(bowl, x, step_size=step_size, steps=10).values[-1]

    by_step, by_start = jax.jit(jax.grad(final_value, (0, 1)))(-0.1, jnp.array([3.0, 4.0]))
    assert by_step == pytest.approx(25 * 40 * 0.8**19)
    np.testing.assert_allclose(by_start, np.array([6, 8]) * 0.8**20)
    assert jax.grad(final_value)(-0.5, jnp.ones(2)) == 0  # lands on the minimum, where norms kink

    def pulled_to(centre):
        return gd.descend(lambda x: (x - centre) ** 2, 0.0, optimizer=optax.sgd(0.25), steps=2).x

    assert jax.grad(pulled_to)(1.0) == 0.75
    runs = jax.vmap(lambda s: gd.descend(bowl, START, step_size=s))(jnp.array([-0.01, -1, -1.5]))
    assert runs.status.tolist() == ["converged", "unfinished", "diverged"]
    assert runs.distances().shape == (3, 1001)
    assert "diverged" in repr(runs)


@pytest.mark.parametrize("size", [2, 5000])
@pytest.mark.parametrize("every", [None, 1, 7, 50, 1000])
def test_thinning_keeps_true_points_evenly(size, every, monkeypatch):
    monkeypatch.setattr(history, "PATH_BYTES", 12 * (8 * size + 8))

    def run_it():
        return gd.descend(bowl, np.ones(size), step_size=-0.01, steps=100, every=every)

    for run in (run_it(), jax.jit(run_it)()):
        assert run.path_steps.tolist() == [*range(0, 100, every or 16), 100]
        np.testing.assert_allclose(run.path[:, -1], 0.98 ** np.asarray(run.path_steps), rtol=1e-13)
        assert len(run.values) == 101


@pytest.mark.linux
def test_a_million_parameters_fit_in_memory():
    code = """
import gdjax, numpy as np
run = gdjax.descend(gdjax.sum_of_squares, np.ones(10**6), step_size=-0.01)
assert run.path.nbytes < 2**28 and abs(run.x[-1] / 0.98**1000 - 1) < 1e-9
assert abs(run.distances()[0] - 1000) < 1e-9"""
    assert peak_megabytes(code) < 1500


def test_progress_shows_on_a_terminal_only(monkeypatch, capsys):
    monkeypatch.setattr(pacing, "QUIET_SECONDS", 0)
    gd.descend(bowl, START, step_size=-0.01, steps=5000)
    assert capsys.readouterr().err == ""
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    gd.descend(bowl, START, step_size=-0.01, steps=5000)
    assert "/5.00k" in capsys.readouterr().err


@pytest.mark.linux
def test_ctrl_c_ends_a_run_that_would_take_hours():
    code = """
import gdjax, signal, jax.numpy as jnp
signal.signal(signal.SIGINT, signal.default_int_handler)
f = lambda x: jnp.sin(x * jnp.arange(2e6)).sum()
gdjax.descend(f, 1.0, step_size=-1e-20, steps=2)
print(flush=True)
gdjax.descend(f, 1.0, step_size=-1e-20, steps=10**6)"""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], **pipes) as process:
        process.stdout.readline()
        time.sleep(1.5)
        process.send_signal(signal.SIGINT)
        try:
            assert b"KeyboardInterrupt" in process.communicate(timeout=30)[1]
        finally:
            process.kill()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"step_size": None}, "exactly one"),
        ({"optimizer": optax.sgd(0.1)}, "exactly one"),
        ({"step_size": None, "optimizer": optax.sgd}, r"optax.adam\(0.01\)"),
        ({"step_size": math.nan}, "finite"),
        ({"step_size": "-0.1"}, "one number"),
        ({"x0": []}, "empty"),
        ({"x0": {"a": [1, math.inf]}}, r"x0\['a'\]\[1\] is inf"),
        ({"x0": ["1", "2"]}, "real numbers"),
        ({"x0": [1j]}, "real numbers"),
        ({"steps": -1}, "0 or more"),
        ({"steps": 2.5}, "whole number"),
        ({"steps": 10**12}, "fewer steps"),
        ({"x0": np.ones(10**5), "steps": 10**5, "every": 1}, "Raise `every`"),
        ({"tol": -1}, "0 or more"),
        ({"gradient": lambda x: x[:1]}, r"\(1,\).*\(2,\)"),
        ({"gradient": lambda x: 1.0}, r"\(\).*\(2,\)"),
        ({"f": lambda x: x[0] + x[2]}, "index 2 of an axis of length 2"),
        ({"f": lambda x, X: X[:, -3] @ x, "args": np.eye(2)}, "index -3"),
        ({"f": lambda x, y: x * y}, "x, y = v"),
        ({"f": lambda x: (x ^ 2).sum()}, r"x\*\*2"),
        ({"learning_rate": 0.1}, r"optax.sgd\(0.01\).*step_size=-0.01"),
        ({"f": lambda x, ref=jax.new_ref(jnp.ones(2)): x @ ref[...]}, "Pass its value"),  # noqa: B008
        ({"f": 3}, "must be a function"),
        ({"f": lambda x: x * x}, r"scalar.*\(2,\).*jnp.sum"),
        ({"f": lambda x: None}, "return statement"),
    ],
)
def test_bad_input_names_the_remedy(change, message):
    with pytest.raises((ValueError, TypeError), match=message) as caught:
        gd.descend(**{"f": bowl, "x0": [1, 2], "step_size": -0.1} | change)
    assert len(str(caught.value)) < 220


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("make", [optax.adam, optax.nadam])
def test_a_long_run_begins_with_the_bits_of_a_shorter_one(make, dtype):
    """The long one changes to another program on the way."""
    given = {"x0": np.array([-1.2, 1], dtype), "optimizer": make(1e-4, b2=0.99)}
    short, long = (gd.descend("(1-x)^2 + 9(y-x^2)^2", steps=n, **given) for n in (9000, 12_000))
    np.testing.assert_array_equal(long.path[:9001], short.path)


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="a GPU may fuse operations")
@pytest.mark.parametrize("seed", range(3))
def test_a_small_function_rounds_as_python_does_even_where_it_is_chaotic(seed):
    a, b = np.random.default_rng(seed).uniform(1, 3, 2).tolist()

    def gradient(v):
        return [a * v[0] * (v[0] * v[0] - 1) + 0.1 * v[1], b * v[1] + 0.1 * v[0]]

    def f(v):
        return a * (v[0] ** 4 / 4 - v[0] ** 2 / 2) + b * v[1] ** 2 / 2 + 0.1 * v[0] * v[1]

    step_size = -min(1.7 / a, 1.5 / b)
    run = gd.descend(f, [0.3, 0.1], gradient=gradient, step_size=step_size, steps=5000)
    assert run.compiled
    assert run.path.tolist() == python_path([0.3, 0.1], step_size, 5000, gradient)


@pytest.mark.parametrize(("b1", "b2"), [(0.9, 0.999), (0, 0.9999), (0.9995, 0.5)])
def test_adam_keeps_its_bias_correction_for_as_long_as_that_matters(b1, b2):
    """On a slope of 1 the corrected moments are 1, so each step is the rate, if they are right."""
    optimizer = optax.adam(1e-3, b1, b2, eps=0)
    run = gd.descend("x + 2y + 0 sin(x y)", [0, 0], optimizer=optimizer, steps=100_000)
    np.testing.assert_allclose(np.diff(run.path, axis=0), -1e-3, rtol=1e-9)


@pytest.mark.parametrize("stop", [511, 512, 10_239, 10_240, 10_241, 43_008, 50_000])
def test_a_run_ends_at_the_right_step_wherever_its_scans_meet(stop):
    given = {"f": "x^2 / 2 + 0 sin(x y)", "x0": [1, 1], "step_size": -1e-4}
    by_tol = gd.descend(**given, steps=10**6, tol=0.9999 ** (stop - 0.5))
    by_count = gd.descend(**given, steps=stop)
    assert (by_tol.steps, by_count.steps, len(by_tol.path)) == (stop, stop, stop + 1)
    np.testing.assert_array_equal(by_tol.path, by_count.path)
    np.testing.assert_allclose(by_tol.path[:, 0], 0.9999 ** np.arange(stop + 1), rtol=1e-11)


@pytest.mark.parametrize("size", [2, 30])
def test_a_new_function_compiles_once_with_its_verdict(size, compilations):
    def f(x):
        return jnp.sum(jnp.log(jnp.cosh(x - 0.25)) + jnp.arcsinh(x - 0.25) ** 2)

    with compilations() as count:
        run = gd.descend(f, np.ones(size), step_size=-0.1)
    assert (count, run.status) == ([1], "converged")
