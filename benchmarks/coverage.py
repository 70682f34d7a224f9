"""Every public function and command, on small and large inputs, and how costs grow."""

import itertools
import subprocess
import sys

import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import optax

import gdjax as gd
from benchmarks.fits import regression_data
from benchmarks.timing import first_and_best, ms, process


def _timed(work):
    first, best = first_and_best(lambda: work() is None, budget=0.3)
    return f"{ms(first[0])} / {ms(best[0])}"


def _objectives():
    random = np.random.default_rng(0)
    matrix, inputs = random.normal(size=(500, 200)) / 20, random.normal(size=(64, 30))

    def network(p):
        return jnp.mean((jnp.tanh(inputs @ p["w1"] + p["b"]) @ p["w2"] - inputs[:, 0]) ** 2)

    layers = {"w1": random.normal(size=(30, 100)) / 6, "b": np.zeros(100), "w2": np.full(100, 0.01)}
    return {
        "2, Beale": (lambda x: gd.problems.beale(x), np.ones(2)),
        "200, matrix": (lambda x: jnp.logaddexp(0, matrix @ x).mean() + x @ x / 99, np.ones(200)),
        "3,200, pytree": (network, layers),
        "1,000,000, elementwise": (
            lambda x: jnp.sum(jnp.sqrt(1 + x * x)),
            random.normal(size=10**6),
        ),
    }


def functions():
    """Milliseconds, first / repeat, by the number of parameters. Runs take 100 steps."""
    rates, methods = (
        -np.geomspace(1e-3, 0.1, 8),
        {"adam": optax.adam(0.01), "scipy": gd.scipy_method("CG")},
    )
    calls = {
        "sum_of_squares and its gradient": lambda f, x: (
            gd.sum_of_squares(x),
            gd.sum_of_squares_gradient(x),
        ),
        "distance, gradient_step": lambda f, x: gd.distance(x, gd.gradient_step(x, x, -0.1)),
        "descend, step_size": lambda f, x: gd.descend(f, x, step_size=-0.01, steps=100),
        "descend, optax_like_torch Adam": lambda f, x: gd.descend(
            f, x, optimizer=gd.optax_like_torch("Adam"), steps=100
        ),
        "check_gradient": gd.check_gradient,
        "curvature": gd.curvature,
        "diagnose, step too small": lambda f, x: gd.diagnose(f, x, step_size=-1e-4, steps=100),
        "sweep, 8 cells": lambda f, x: gd.sweep(f, x, over={"step_size": rates}, steps=100),
        "compare, Adam and CG": lambda f, x: gd.compare(f, x, methods, steps=100),
    }
    objectives = _objectives()
    for name, call in calls.items():
        row = {
            size: _timed(lambda c=call, case=case: c(*case)) for size, case in objectives.items()
        }
        yield {"function": name} | row


def _drawn(draw):
    def work():
        draw().figure.canvas.draw()
        plt.close("all")

    return work


def interfaces():
    """Milliseconds, first / repeat."""
    plt.switch_backend("Agg")
    f, plot = gd.problems.rosenbrock, gd.plot
    short, long = (
        gd.descend(f, f.start, optimizer=optax.adam(0.01), steps=n) for n in (1000, 10**6)
    )
    over = {"learning_rate": np.geomspace(1e-4, 0.01, 100), "momentum": np.linspace(0, 0.99, 100)}
    grid, explorer = gd.sweep(f, f.start, over=over, optimizer=optax.sgd), gd.explore(f, f.start)
    rates, steps = itertools.cycle([1e-4, 1e-3, 0.1]), itertools.cycle([1990, 2000])
    (X, y), (few, some) = regression_data(10**5), regression_data(200)
    works = {
        "random_start, 1,000,000": lambda: gd.random_start(0, 10**6),
        "difference_quotient": lambda: gd.difference_quotient(np.sin, 1, 1e-6),
        "estimate_gradient, 1,000": lambda: gd.estimate_gradient(gd.sum_of_squares, y[:1000]),
        "run_lesson": gd.run_lesson,
        "fit_linear, 200 x 20": lambda: gd.fit_linear(few, some),
        "fit_linear, 100,000 x 20": lambda: gd.fit_linear(X, y),
        "fit_logistic, 200 x 20": lambda: gd.fit_logistic(few, some > 0, l2=1e-3),
        "fit_logistic, 100,000 x 20": lambda: gd.fit_logistic(X, y > 0),
        "plot.convergence, 1,000 steps": _drawn(lambda: plot.convergence(short)),
        "plot.convergence, 1,000,000 steps": _drawn(lambda: plot.convergence(long)),
        "plot.path, 1,000,000 steps": _drawn(lambda: plot.path(f, long)),
        "plot.surface": _drawn(lambda: plot.surface(f, short)),
        "plot.step_error": _drawn(lambda: plot.step_error(f, f.start)),
        "plot.sweep, 10,000 cells": _drawn(lambda: plot.sweep(grid)),
        "plot.animate, 10 frames as HTML": lambda: plot.animate(f, short, frames=10).to_jshtml(),
        "explore, opening": lambda: gd.explore(f, f.start),
        "explore, learning rate slider": lambda: setattr(
            explorer.controls["learning rate"], "value", next(rates)
        ),
        "explore, steps slider at 2,000": lambda: setattr(
            explorer.controls["steps"], "value", next(steps)
        ),
    }
    for command in ("lesson", "check", "descend", "sweep", "compare"):
        works[f"gdjax {command}"] = process("-m", "gdjax", command)
    for name, work in works.items():
        yield {"work": name, "ms": _timed(work)}


_GROWTH = {
    "descend, steps": (10**6, "x = [3, 4]", "gd.descend(f, x, step_size=-1e-9, steps=n)"),
    "descend, parameters": (10**5, "x = np.ones(n)", "gd.descend(f, x, step_size=-0.01)"),
    "check_gradient, parameters": (10**5, "x = np.linspace(1, 2, n)", "gd.check_gradient(f, x)"),
    "sweep, cells": (
        10**5,
        "s = -np.linspace(1e-4, 0.1, n)",
        "gd.sweep(f, [3, 4], over={'step_size': s})",
    ),
    "fit_linear, rows": (10**5, "X = np.random.rand(n, 20)", "gd.fit_linear(X, X[:, 0] ** 2)"),
}
_SCRIPT = """
import time, numpy as np, gdjax as gd
f, n = gd.sum_of_squares, {n}
{prepare}
{work}
started = time.perf_counter()
{work}
print(time.perf_counter() - started, open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


def growth():
    """Each size runs in a process of its own, for its peak memory. Linux only."""
    for name, (size, prepare, work) in _GROWTH.items():
        row = {"work": name, "n": f"{size:,}"}
        for label, n in (("n", size), ("10n", 10 * size)):
            script = _SCRIPT.format(n=n, prepare=prepare, work=work)
            seconds, kilobytes = subprocess.check_output([sys.executable, "-c", script]).split()
            row |= {
                f"ms at {label}": ms(float(seconds)),
                f"MB at {label}": f"{int(kilobytes) / 1024:,.0f}",
            }
        yield row
