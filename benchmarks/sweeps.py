"""`sweep` against a hand-written `jit(vmap(scan))`, and against a loop over optimistix."""

import functools
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import optax

import gdjax as gd
from benchmarks.peers import START, chain, optimistix_run, rosenbrock
from benchmarks.timing import against
from gdjax.engines import cells, lockstep
from gdjax.engines.descent import step

WEIGHTS, MATRIX = np.linspace(1, 5, 20), np.random.default_rng(0).normal(size=(30, 10))
HIMMELBLAU = gd.problems.himmelblau, np.zeros(2), np.geomspace(1e-3, 0.1, 10**5)


def bowl(x):
    return jnp.sum(WEIGHTS * x * x)


def least_squares(x):
    return jnp.mean((MATRIX @ x - 1) ** 2)


# f, start, learning rates, and the options of the sweep
CASES = {
    "Rosenbrock, 16,384 cells": (rosenbrock, START, np.geomspace(1e-5, 1e-3, 16_384), {}),
    "Himmelblau, 100,000 cells": (*HIMMELBLAU, {}),
    "the same with tol": (*HIMMELBLAU, {"tol": 1e-6}),
    "Adam on Beale, 10,000 cells": (
        gd.problems.beale,
        np.ones(2),
        np.geomspace(1e-3, 1, 10**4),
        {"optimizer": optax.adam},
    ),
    "20-D bowl, 10,000 cells": (bowl, np.ones(20), np.geomspace(1e-3, 0.3, 10**4), {}),
    "100-D Rosenbrock, 10,000 cells": (chain, np.zeros(100), np.geomspace(1e-5, 1e-3, 10**4), {}),
    "least squares, 10,000 cells": (least_squares, np.ones(10), np.geomspace(1e-2, 1, 10**4), {}),
}


def _vmapped(f, start, make, watched):
    """If `watched`, it stops where f is not finite and finds the steps to converge, as we do."""

    def one(rate):
        optimizer = make(rate)

        def body(carry, count):
            x, state, last = carry
            value, gradient = jax.value_and_grad(f)(x)
            updates, state = optimizer.update(gradient, state)
            if not watched:
                return (x + updates, state, last), None
            squares = (gradient**2).sum()
            x = jnp.where(jnp.isfinite(value + squares), x + updates, x)
            return (x, state, jnp.where(squares > 1e-12, count + 1, last)), None

        x, _, last = jax.lax.scan(body, (start, optimizer.init(start), 0), jnp.arange(1000))[0]
        return x, last

    return jax.jit(jax.vmap(one))


def _unwatched(ours):
    """Our own sweep with no value and no norm taken on the way, so with no status to give."""

    def bare_step(problem, _stops, _unroll, cell, _count, state):
        objective, rule = problem
        return step(objective, rule.varied(cell[0]), None, state)[0]._replace(notes=state.notes)

    compiled_apart = functools.partial(lockstep.advance_tiles)

    def work():
        with (
            mock.patch.object(lockstep, "_watched_step", bare_step),
            mock.patch.object(cells, "advance_tiles", compiled_apart),
        ):
            return ours()

    return work


def _case(name, f, start, rates, options):
    over = {"learning_rate": rates} if "optimizer" in options else {"step_size": -rates}
    make = options.get("optimizer", optax.sgd)
    bare, watched = (_vmapped(f, start, make, watched) for watched in (False, True))
    peers = {
        "vmap(scan), same results": (lambda: watched(rates), 2),
        "vmap(scan), end point only": (lambda: bare(rates), 2),
    }
    if "optimizer" not in options:
        solve, x, sample = optimistix_run(f), jnp.asarray(start), rates[:: len(rates) // 50][:50]
        sample = list(map(jnp.asarray, sample))
        loop = lambda: [solve(x, rate) for rate in sample]  # noqa: E731
        peers["optimistix loop (50 cells timed)"] = loop, 100, len(rates) / 50

    def ours():
        return gd.sweep(f, start, over=over, **options).values

    return against(name, ours, peers, None if "tol" in options else _unwatched(ours), budget=4)


def sweep():
    for name, case in CASES.items():
        yield from _case(name, *case)
