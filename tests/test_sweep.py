import functools
import itertools
import os
import pickle
import socket
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from oracles import peak_megabytes, python_path, run_python

import gdjax as gd
from gdjax import cells, problems

bowl, START = gd.sum_of_squares, gd.random_start()


def assert_same(grid, index, run):
    assert grid.status[index] == run.status
    np.testing.assert_allclose(grid.x[index], run.x, rtol=1e-9, atol=1e-300)
    np.testing.assert_allclose(grid.values[index], run.values[-1], rtol=1e-8, atol=1e-22)
    arrival = run.steps_to_converge
    assert grid.steps_to_converge[index] == (np.inf if arrival is None else arrival)


@pytest.mark.parametrize("tol", [None, 1e-3, 1e-200])
@pytest.mark.parametrize("steps", [0, 5, 700])
def test_each_cell_equals_the_single_descent(tol, steps):
    sizes = [0.01, 0, -1e-4, -0.02, -0.2, -0.5, -0.99, -1, -1.001, -1.5, -50]
    grid = gd.sweep(bowl, START, over={"step_size": sizes}, tol=tol, steps=steps)
    for i, size in enumerate(sizes):
        assert_same(grid, i, gd.descend(bowl, START, step_size=size, tol=tol, steps=steps))


def test_a_cell_that_leaves_the_domain_stays_out():
    def f(x):
        return x - jnp.log(x)

    sizes = [-0.5, -2.5, -5]
    grid = gd.sweep(f, 3, over={"step_size": sizes})
    for i, size in enumerate(sizes):
        assert_same(grid, i, gd.descend(f, 3, step_size=size))
    assert grid.status[2] == "diverged"


@pytest.mark.parametrize("tol", [None, 1e-4])
def test_a_grid_of_hyperparameters_and_starts(tol):
    over = {"momentum": [0.0, 0.9], "x0": [[1, 2], [-3, 1], [0, 0]], "learning_rate": [0.02, 0.5]}
    f = problems.stretched_bowl(5)
    grid = gd.sweep(f, [0, 0], over=over, optimizer=optax.sgd, steps=400, tol=tol)
    assert grid.x.shape == (2, 3, 2, 2)
    for index in itertools.product(range(2), range(3), range(2)):
        momentum, start, rate = (values[i] for values, i in zip(over.values(), index, strict=True))
        run = gd.descend(f, start, optimizer=optax.sgd(rate, momentum), steps=400, tol=tol)
        assert_same(grid, index, run)
    assert pickle.loads(pickle.dumps(grid)).best["x0"].tolist() == [0, 0]


def test_many_tiles_in_short_calls_match_plain_python(monkeypatch):
    monkeypatch.setattr(cells, "_WORK_PER_CALL", 10**5)
    sizes = -np.geomspace(1e-4, 0.2, 5003)
    grid = gd.sweep(bowl, START, over={"step_size": sizes}, steps=60)
    for i in range(0, 5003, 61):
        assert grid.x[i].tolist() == python_path(START, sizes[i], 60)[-1]


def test_results_do_not_depend_on_where_calls_end(monkeypatch):
    over = {"step_size": -np.linspace(0.02, 0.04, 1100)}  # cycles and chaos magnify any difference
    whole = gd.sweep(problems.himmelblau, [0, 0], over=over, steps=301)
    monkeypatch.setattr(cells, "_WORK_PER_CALL", 10**7)
    pieces = gd.sweep(problems.himmelblau, [0, 0], over=over, steps=301)
    np.testing.assert_array_equal(pieces.x, whole.x)
    np.testing.assert_array_equal(pieces.status, whole.status)


@pytest.mark.parametrize("cells_wanted", [3, 1100])
@pytest.mark.parametrize("name", ["adam", "rmsprop", "adagrad", "lion", "noisy_sgd"])
def test_optimizers_with_counts_and_keys(name, cells_wanted):
    make = getattr(optax, name)
    optimizer = functools.partial(make, key=0) if name == "noisy_sgd" else make
    rates = np.linspace(0.001, 0.01, cells_wanted)
    grid = gd.sweep(bowl, START, over={"learning_rate": rates}, optimizer=optimizer, steps=75)
    for i in (0, -1):
        assert_same(grid, i, gd.descend(bowl, START, optimizer=optimizer(rates[i]), steps=75))


@pytest.mark.parametrize("size", [1, 20, 60, 5000])
def test_every_size_of_point_matches_the_closed_form(size):
    weights, sizes = np.linspace(1, 2, size), -np.linspace(0.01, 0.2, 1001)
    grid = gd.sweep(lambda x: weights @ x**2, np.ones(size), over={"step_size": sizes}, steps=41)
    np.testing.assert_allclose(grid.x, (1 + 2 * sizes[:, None] * weights) ** 41, rtol=1e-12)


def test_best_must_stay():
    # With rate 0.5 the first step lands on the minimum, and the momentum carries it off again.
    over = {"learning_rate": [0.5, 0.2], "momentum": [0.95, 0.1]}
    grid = gd.sweep(bowl, START, over=over, optimizer=optax.sgd, tol=1e-6)
    assert grid.steps_to_converge[0, 0] == 1
    assert grid.best["momentum"] == 0.1
    assert gd.sweep(bowl, START, over={"step_size": [-2, 1]}).best is None


def test_pytree_starts_in_float32_with_a_finished_optimizer():
    starts = [{"a": np.float32(k), "b": np.full((2, 2), k, "f4")} for k in (1, 2)]
    grid = gd.sweep(bowl, starts[0], over={"x0": starts}, optimizer=optax.sgd(0.25), steps=1)
    assert grid.x["b"].dtype == np.float32
    assert grid.x["b"][:, 1, 1].tolist() == grid.x["a"].tolist() == [0.5, 1]


@pytest.mark.parametrize(
    ("dtype", "tol"),
    [("f8", 0), ("f4", 0), ("f4", 1e-25), ("f2", 1e-4), ("f2", 1e-5), ("f8", 1e308)],
)
@pytest.mark.parametrize("weights", [1, np.array([1.0, 2.0])], ids=["narrow value", "wide value"])
def test_tolerances_at_the_ends_of_the_float_range(dtype, tol, weights):
    def f(x):
        return (weights * x**2).sum()

    start = np.array([3, 4], dtype)
    grid = gd.sweep(f, start, over={"step_size": [-0.4]}, tol=tol)
    run = gd.descend(f, start, step_size=-0.4, tol=tol)
    assert grid.status[0] == run.status
    assert run.status == "converged" or tol == 0  # the last bit may never round away
    assert grid.steps_to_converge[0] == (run.steps if run.status == "converged" else np.inf)


def test_an_objective_that_takes_a_step_itself():
    def look_ahead(x):
        return bowl(gd.gradient_step(x, gd.sum_of_squares_gradient(x), -0.25))  # x²/4

    grid = gd.sweep(look_ahead, 8, over={"step_size": [-1]}, steps=3)
    assert grid.x.tolist() == [1]


def test_leaves_of_two_precisions():
    start = {"a": np.float32(1), "b": np.array([2.0, 4.0])}
    grid = gd.sweep(bowl, start, over={"step_size": [-0.25, -0.5]}, steps=3)
    assert grid.x["a"].dtype == np.float32
    assert (grid.x["a"].tolist(), grid.x["b"][0].tolist()) == ([0.125, 0], [0.25, 0.5])


def test_a_line_search_in_each_cell():
    over = {"x0": [[-1.2, 1], [2, 2]]}
    grid = gd.sweep(problems.rosenbrock, [0, 0], over=over, optimizer=optax.lbfgs(), tol=1e-8)
    np.testing.assert_allclose(grid.x, 1, rtol=1e-7)


def test_new_values_compile_nothing(compilations):
    gd.sweep(bowl, START, over={"learning_rate": [0.1, 0.2]}, optimizer=optax.adam)
    with compilations() as count:
        gd.sweep(
            bowl, START + 1, over={"learning_rate": [0.3, 0.4, 1]}, optimizer=optax.adam, steps=9
        )
    assert count == [0]


def test_the_grid_is_sharded_over_all_devices():
    code = """
import gdjax as gd, numpy as np, optax
from gdjax import cell_loop
import jax
seen, spread = set(), cell_loop.spread
def spy(tree, devices):
    tree = spread(tree, devices)
    note = lambda sharding: seen.update(() if sharding.is_fully_replicated else sharding.device_set)
    jax.debug.inspect_array_sharding(tree[-1], callback=note)
    return tree
cell_loop.spread = spy
for count in (1, 7, 9001):
    rates = np.linspace(0.01, 0.2, count)
    over = {"learning_rate": rates}
    grid = gd.sweep(gd.sum_of_squares, [1, 2], over=over, optimizer=optax.sgd, steps=9)
    np.testing.assert_allclose(grid.x[:, 0], (1 - 2 * rates) ** 9, rtol=1e-13)
print(sorted(device.id for device in seen))"""
    env = os.environ | {"JAX_NUM_CPU_DEVICES": "3", "JAX_PLATFORMS": "cpu"}
    assert run_python(code, env) == "[0, 1, 2]"


@pytest.mark.linux
def test_two_processes_share_a_sweep():
    code = """
import sys, jax
jax.distributed.initialize(sys.argv[1], 2, int(sys.argv[2]), coordinator_bind_address=sys.argv[1])
import gdjax as gd, numpy as np, optax
rates = np.linspace(0.01, 1.2, 301)
over = {"learning_rate": rates}
grid = gd.sweep(gd.sum_of_squares, [1, 2], over=over, optimizer=optax.sgd, steps=40)
np.testing.assert_allclose(grid.x[:, 0], (1 - 2 * rates) ** 40, rtol=1e-10)
print(jax.device_count(), jax.local_device_count(), *sorted(set(grid.status)))"""
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    env = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()}
    options = {"env": env | {"JAX_PLATFORMS": "cpu"}, "stdout": subprocess.PIPE, "text": True}
    both = [subprocess.Popen([sys.executable, "-c", code, address, i], **options) for i in "01"]
    try:
        for process in both:
            assert process.communicate(timeout=120)[0].endswith(
                "2 1 converged diverged unfinished\n"
            )
    finally:
        for process in both:
            process.kill()


@pytest.mark.linux
def test_a_million_cells_fit_in_memory():
    code = """
import gdjax as gd, numpy as np
grid = gd.sweep(gd.sum_of_squares, [3, 4], over={"step_size": -np.linspace(1e-4, 0.1, 10**6)})
assert abs(grid.x[0, 0] / (3 * 0.9998**1000) - 1) < 1e-9"""
    assert peak_megabytes(code) < 1000


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"over": {}}, "what to vary"),
        ({"over": {"step_size": []}}, "empty"),
        ({"over": {"step_size": -0.1}}, "not a list"),
        ({"over": {"step_size": [np.nan]}}, "finite"),
        ({"over": {"learning_rate": [0.1]}}, "pass an optimizer"),
        ({"over": {"lr": [0.1]}, "optimizer": optax.sgd}, "'lr'.*learning_rate, momentum"),
        ({"over": {"momentum": [0.1]}, "optimizer": optax.sgd}, "needs learning_rate"),
        ({"over": {"learning_rate": [1], "nesterov": [True]}, "optimizer": optax.sgd}, "switch"),
        ({"over": {"momentum": [0.1]}, "optimizer": optax.sgd(0.1)}, "without calling"),
        ({"over": {"x0": [[1, 2]]}, "step_size": -0.1}, r"\(2,\).*\(3,\)"),
        ({"over": {"x0": [[1, 2, 3]]}}, "exactly one"),
        (
            {
                "over": dict.fromkeys(["learning_rate", "b1", "b2"], range(9999)),
                "optimizer": optax.adam,
            },
            "fewer values",
        ),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        gd.sweep(bowl, START, **arguments)


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="a GPU may fuse operations")
def test_the_cells_of_a_small_function_round_as_python_does():
    def gradient(v):
        return [2.3 * v[0] * (v[0] * v[0] - 1) + 0.1 * v[1], 1.1 * v[1] + 0.1 * v[0]]

    sizes = -np.linspace(0.5, 0.75, 7)  # chaotic, so that one other rounding would show
    grid = gd.sweep("x + y", [0.3, 0.1], gradient=gradient, over={"step_size": sizes})
    assert grid.x.tolist() == [python_path([0.3, 0.1], s, 1000, gradient)[-1] for s in sizes]
