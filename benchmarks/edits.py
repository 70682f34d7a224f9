"""From an edit to its answer, against code written by hand. Compiling counts on both sides."""

import itertools
import math
import random

import jax
import jax.numpy as jnp
import numpy as np
import optax
import scipy.optimize

import gdjax as gd
from benchmarks.timing import against

START = np.array([-1.2, 1.0])


def rosenbrock(edit=0):
    return lambda x: (1 - x[0]) ** 2 + (100 + edit / 100) * (x[1] - x[0] ** 2) ** 2


def wavy(edit):
    return lambda x: (
        jnp.sum(jnp.sin(x) ** 2) + (1 + edit / 1000) * jnp.tanh(x[0] * x[1]) + 0.1 * x @ x
    )


def new_function(edit):
    """Another chain of operations for each edit, so that nothing compiled can serve again."""
    chain = next(
        itertools.islice(
            itertools.product([jnp.sin, jnp.cos, jnp.tanh, jnp.arctan], repeat=4), edit % 256, None
        )
    )
    return lambda x: rosenbrock()(x) + chain[0](chain[1](x[0])) * chain[2](chain[3](x[1]))


def new_bowl(edit):
    """A verdict of "converged" takes gradients of its own."""
    ripple = new_function(edit)
    return lambda x: x @ x + ripple(x) / 1000


def scan(f, optimizer, steps=1000):
    """One packed row a step, which is the fastest way to record the point, value and norm."""

    def run(x):
        def body(carry, _):
            x, state = carry
            value, gradient = jax.value_and_grad(f)(x)
            updates, state = optimizer.update(gradient, state)
            return (x + updates, state), jnp.concatenate(
                [x, value[None], jnp.linalg.norm(gradient)[None]]
            )

        return jax.lax.scan(body, (x, optimizer.init(x)), length=steps)[1]

    return jax.jit(run)


def vmapped(f, sizes):
    """It gives only the end points, where a sweep also judges every cell."""

    def one(size):
        return jax.lax.scan(lambda x, _: (x + size * jax.grad(f)(x), None), START, length=1000)[0]

    return jax.jit(jax.vmap(one))(sizes)


def _descend(f, optimizer, steps=1000):
    return gd.descend(f, START, optimizer=optimizer, steps=steps)


def descend():
    edits = {
        "a number in f changes": (lambda i: (rosenbrock(i), optax.adam(0.01)), 10),
        "Adam's rate changes": (lambda i: (rosenbrock(), optax.adam(0.01 + i / 1e5)), 10),
        "a schedule changes": (
            lambda i: (rosenbrock(), optax.adam(optax.cosine_decay_schedule(0.1, 500 + i))),
            10,
        ),
        "a new function": (lambda i: (new_function(i), optax.adam(0.01)), 1),
        "a new function that converges": (lambda i: (new_bowl(i), optax.adam(0.01)), 1),
    }
    for name, (make, target) in edits.items():
        yield against(
            f"1,000 Adam steps, {name}",
            lambda i, make=make: _descend(*make(i)),
            "jit(scan)",
            lambda i, make=make: scan(*make(i))(START),
            target,
        )
    yield against(
        "diagnose, a number in f changes",
        lambda i: gd.diagnose(rosenbrock(i), START, optimizer=optax.adam(0.01)).run,
        "that one jit(scan)",
        lambda i: scan(rosenbrock(i), optax.adam(0.01))(START),
        1,
    )
    yield against(
        "1,000 plain steps, a new function",
        lambda i: gd.descend(new_function(i), START, step_size=-1e-4),
        "jit(scan)",
        lambda i: scan(new_function(i), optax.sgd(1e-4))(START),
        None,
    )
    yield against(
        "1,000,000 Adam steps, a number in f changes",
        lambda i: _descend(rosenbrock(i), optax.adam(0.001), 10**6),
        "jit(scan)",
        lambda i: scan(rosenbrock(i), optax.adam(0.001), 10**6)(START),
        None,
    )
    kept = scan(rosenbrock(), optax.adam(0.001), 10**6)
    yield against(
        "1,000,000 Adam steps",
        lambda _: _descend(rosenbrock(), optax.adam(0.001), 10**6),
        "jit(scan), compiled already",
        lambda _: kept(START),
        1,
    )


def sweep():
    for count, make, target in (
        (100, rosenbrock, 5),
        (20_000, wavy, 2),
        (20_000, rosenbrock, None),
    ):
        name = "Rosenbrock" if make is rosenbrock else "sin and tanh"
        sizes = -np.geomspace(1e-5, 1e-3 if make is rosenbrock else 0.5, count)
        yield against(
            f"sweep of {count:,} cells on {name}, a number changes",
            lambda i, make=make, sizes=sizes: (
                gd.sweep(make(i), START, over={"step_size": sizes}).values
            ),
            "jit(vmap(scan))",
            lambda i, make=make, sizes=sizes: vmapped(make(i), sizes),
            target,
            turns=5,
        )


def _recording_loop(f, gradient, v, step_size):
    path, values, norms = [], [], []
    for _ in range(1000):
        slopes = gradient(v)
        path.append(v)
        values.append(f(v))
        norms.append(math.sqrt(sum(g * g for g in slopes)))
        v = [a + step_size * g for a, g in zip(v, slopes)]  # noqa: B905
    return len(path)


def python():
    start = gd.random_start()
    yield against(
        "the lesson, the step changes",
        lambda i: gd.descend(gd.sum_of_squares, start, step_size=-0.01 - i / 1e7),
        "plain Python, same record",
        lambda i: _recording_loop(
            lambda v: sum(a * a for a in v),
            lambda v: [2 * a for a in v],
            start.tolist(),
            -0.01 - i / 1e7,
        ),
        2,
        turns=101,
    )

    def path_only(edit):
        path, step_size = [start.tolist()], -0.01 - edit / 1e7
        for _ in range(1000):
            gradient = [2 * a for a in path[-1]]
            path.append([a + step_size * g for a, g in zip(path[-1], gradient)])  # noqa: B905
        return len(path)

    yield against(
        "the same",
        lambda i: gd.descend(gd.sum_of_squares, start, step_size=-0.01 - i / 1e7),
        "plain Python, path only",
        path_only,
        2,
        turns=101,
    )
    draw = random.Random(0)
    rows = [(x, float(x + draw.gauss(0, 1) > 0)) for x in (draw.gauss(0, 1) for _ in range(100))]

    def loss(w):
        return sum(math.log(1 + math.exp((1 - 2 * y) * (w[0] * x + w[1]))) for x, y in rows) / 100

    def gradient(w):
        errors = [(1 / (1 + math.exp(-w[0] * x - w[1])) - y, x) for x, y in rows]
        return [sum(e * x for e, x in errors) / 100, sum(e for e, _ in errors) / 100]

    yield against(
        "plain Python over 100 rows, with its gradient",
        lambda _: gd.descend(loss, [0, 0], gradient=gradient, step_size=-0.1),
        "the user's recording loop",
        lambda _: _recording_loop(loss, gradient, [0.0, 0.0], -0.1),
        0.7,
    )
    for size in (2, 100):
        x = np.resize(START, size)
        yield against(
            f"BFGS through compare, {size} parameters, NumPy",
            lambda _, x=x: gd.compare(
                scipy.optimize.rosen,
                x,
                {"a": gd.scipy_method()},
                gradient=scipy.optimize.rosen_der,
                tol=1e-5,
                steps=5000,
            )["a"],
            "SciPy alone",
            lambda _, x=x: (
                scipy.optimize.minimize(
                    scipy.optimize.rosen, x, jac=scipy.optimize.rosen_der, options={"norm": 2}
                ).x
            ),
            None,
        )
