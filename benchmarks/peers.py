"""The kit against what its users would otherwise write. A ratio above 1 means that it is faster."""

import jax
import jax.numpy as jnp
import numdifftools
import numpy as np
import optax
import optimistix
import scipy.optimize

import gdjax as gd
from benchmarks.timing import against, process
from gdjax.studies.frameworks.torch_adapter import has_torch

START = np.array([-1.2, 1.0])


def rosenbrock(x):
    return (1 - x[0]) ** 2 + 100 * (x[1] - x[0] ** 2) ** 2


def chain(x):
    return (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()


def torch_loop(f, start, name, steps, **arguments):
    import torch

    x = torch.tensor(start, requires_grad=True)
    optimizer, path = getattr(torch.optim, name)([x], **arguments), []
    for _ in range(steps):
        optimizer.zero_grad()
        f(x).backward()
        optimizer.step()
        path.append(x.detach().clone())
    return len(path)


def optimistix_run(f):
    def fn(y, _):
        return f(y)

    def run(start, rate):
        solver = optimistix.GradientDescent(jnp.asarray(rate), rtol=0.0, atol=0.0)
        return optimistix.minimise(fn, solver, start, max_steps=1000, throw=False).value

    return run


def scan_with_history(f, optimizer, steps):
    def run(x):
        def body(carry, _):
            x, state = carry
            value, gradient = jax.value_and_grad(f)(x)
            updates, state = optimizer.update(gradient, state)
            return (x + updates, state), (x, value, jnp.linalg.norm(gradient))

        return jax.lax.scan(body, (x, optimizer.init(x)), length=steps)

    return jax.jit(run)


def _stoppable_scan(f, optimizer, steps):
    """The least that `descend` must do: a kept scan that can stop, and a history in NumPy."""

    def step(carry):
        x, state, _ = carry
        value, gradient = jax.value_and_grad(f)(x)
        updates, state = optimizer.update(gradient, state)
        row = jnp.concatenate([x, value[None], jnp.linalg.norm(gradient)[None]])
        return (x + updates, state, jnp.isfinite(value)), row

    def body(carry, _):
        return jax.lax.cond(carry[2], step, lambda c: (c, jnp.zeros(len(c[0]) + 2)), carry)

    run = jax.jit(lambda x: jax.lax.scan(body, (x, optimizer.init(x), True), length=steps)[1])
    return lambda x: np.array(run(x))


def descend():
    start = gd.random_start()

    def plain_python():
        path = [start.tolist()]
        for _ in range(1000):
            gradient = [2 * a for a in path[-1]]
            path.append([a - 0.01 * g for a, g in zip(path[-1], gradient)])  # noqa: B905
        return len(path)

    def bowl(x):
        return (x * x).sum()

    solve, on_device, rate = optimistix_run(bowl), jnp.asarray(start), jnp.asarray(0.01)
    least = _stoppable_scan(bowl, optax.sgd(0.01), 1000)
    peers = {
        "plain Python": (plain_python, 5),
        "optimistix, no history": (lambda: solve(on_device, rate), 5),
    }
    if has_torch():
        peers["torch"] = (lambda: torch_loop(bowl, start, "SGD", 1000, lr=0.01), 200)
    yield from against(
        "the lesson",
        lambda: gd.descend(gd.sum_of_squares, start, step_size=-0.01),
        peers,
        lambda: least(start),
    )
    yield from against(
        "a user's function",
        lambda: gd.descend(rosenbrock, START, step_size=-1e-3),
        {
            "a fresh jit(scan)": (
                lambda: scan_with_history(rosenbrock, optax.sgd(1e-3), 1000)(START),
                20,
            )
        },
    )
    adam = optax.adam(1e-3)
    by_hand = scan_with_history(rosenbrock, adam, 10**6)
    least_adam = _stoppable_scan(rosenbrock, adam, 10**6)

    @jax.jit
    def adam_step(x, state):
        updates, state = adam.update(jax.grad(rosenbrock)(x), state)
        return x + updates, state

    def python_loop():
        x, state = START, adam.init(START)
        for _ in range(10**4):
            x, state = adam_step(x, state)
        return x

    yield from against(
        "1,000,000 Adam steps",
        lambda: gd.descend(rosenbrock, START, optimizer=adam, steps=10**6),
        {
            "jitted step in a loop (1% timed)": (python_loop, 20, 100),
            "hand-written jit(scan)": (
                lambda: by_hand(START),
                2 if jax.__version_info__ >= (0, 12) else 1 / 1.2,
            ),
        },
        lambda: least_adam(START),
    )


def check():
    x, matrix = (
        np.random.default_rng(0).normal(size=1000),
        np.random.default_rng(1).normal(size=(200, 1000)),
    )
    functions = {
        "Rosenbrock": lambda x, m: m.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2),
        "sum of sines": lambda x, m: m.sum(m.sin(x)),
        "least squares": lambda x, m: m.mean((matrix @ x - 1) ** 2),
    }
    for name, f in functions.items():
        jitted = jax.jit(lambda x, f=f: f(x, jnp))
        yield from against(
            f"{name}, 1,000 parameters",
            lambda f=f: gd.check_gradient(lambda x: f(x, jnp), x).ok,
            {
                "numdifftools, jitted f": (lambda f=jitted: numdifftools.Gradient(f)(x), 10),
                "numdifftools, NumPy f": (
                    lambda f=f: numdifftools.Gradient(lambda x: f(x, np))(x),
                    None,
                ),
            },
        )


def compare():
    for start in (START, np.full(100, -1.0)):
        size = f"{start.size} parameters"
        if has_torch():
            methods = {"torch": gd.torch_optimizer("Adam", lr=0.01)}
            yield from against(
                f"torch Adam, {size}",
                lambda start=start, methods=methods: len(gd.compare(chain, start, methods)),
                {
                    "torch's own loop": (
                        lambda start=start: torch_loop(chain, start, "Adam", 1000, lr=0.01),
                        1,
                    )
                },
            )

        def minimize(start=start, **keywords):
            return scipy.optimize.minimize(chain, start, **keywords).x

        answers = {}

        def remembered(x, answers=answers):
            if (key := x.tobytes()) not in answers:
                answers[key] = chain(x), scipy.optimize.rosen_der(x)
            return answers[key]

        def floor(start=start, remembered=remembered):
            jax.make_jaxpr(lambda x: chain(x))(start)
            return scipy.optimize.minimize(remembered, start, jac=True).x

        yield from against(
            f"SciPy BFGS, {size}",
            lambda start=start: len(
                gd.compare(chain, start, {"BFGS": gd.scipy_method()}, tol=1e-5)
            ),
            {
                "minimize(f, x0)": (minimize, 1),
                "minimize with a hand gradient": (
                    lambda run=minimize: run(jac=scipy.optimize.rosen_der),
                    1,
                ),
            },
            floor,
        )


PLAIN_LESSON = """
import random, jax, jax.numpy as jnp, numpy as np, optax, scipy.optimize
jax.config.update("jax_enable_x64", True)
f = lambda v: jnp.sum(v * v)
v = jnp.array([3.0, 4.0, 5.0])
print(2 * v, [(f(v.at[i].add(1e-4)) - f(v)) / 1e-4 for i in range(3)], jax.grad(f)(v))
random.seed(0)
start = jnp.array([random.uniform(-10, 10) for _ in range(3)])
_, path = jax.lax.scan(lambda v, _: (v - 0.01 * 2 * v,) * 2, start, length=1000)
sgd = optax.sgd(0.01)
def step(carry, _):
    updates, state = sgd.update(jax.grad(f)(carry[0]), carry[1])
    return (carry[0] + updates, state), carry[0] + updates
_, other = jax.lax.scan(step, (start, sgd.init(start)), length=1000)
distances = jnp.linalg.norm(path, axis=1)
print(path[-1], distances[-1], (distances[-1] / distances[0]) ** (1 / 999), (path != other).sum())
print(scipy.optimize.minimize(lambda v: np.sum(v * v), np.array(start)))
"""


def start_up():
    peer = {"import jax, optax": (process("-c", "import jax, optax"), 1 / 1.2)}
    yield from against("import gdjax", process("-c", "import gdjax"), peer, budget=6)
    peer = {"a plain script": (process("-c", PLAIN_LESSON), 1)}
    imports = process("-c", "import jax, optax, scipy.optimize")
    yield from against("gdjax lesson", process("-m", "gdjax", "lesson"), peer, imports, budget=25)
