"""Scores `diagnose`: `python -m benchmarks.diagnoses [SECTION ...] [--seed N] [--cases FILE]`.

FILE is a Python file whose `cases(jax.numpy)` yields further problems, shaped like `classics.Case`.
"""

import argparse
import runpy
import sys
import time
from collections import Counter
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
from scipy.optimize import minimize
from tabulate import tabulate

import gdjax as gd
from benchmarks import classics

sys.path.append(str(Path(__file__).parents[1] / "tests"))


def _scipy(case, method):
    gradient, hessian = jax.jit(jax.grad(case.f)), jax.jit(jax.hessian(case.f))
    second = {"hess": lambda x: np.array(hessian(x))} if method == "trust-exact" else {}
    options = {"gtol": 0, "maxiter": 5000}  # SciPy at its best: no early stop
    with np.errstate(all="ignore"):
        try:
            return minimize(
                jax.jit(case.f), case.start, jac=gradient, method=method, options=options, **second
            ).fun
        except (ValueError, UnboundLocalError, np.linalg.LinAlgError):
            return np.inf


def score(name, cases):
    """Follows the advice from a step of -0.01."""
    tally = Counter()
    for case in cases:
        found = gd.diagnose(case.f, case.start, step_size=-0.01)
        end = (gd.descend(case.f, **found.remedy) if found.remedy else found.run).values[-1]
        marks = {
            "problems": True,
            "the remedy": case.solved(end),
            "BFGS": case.solved(_scipy(case, "BFGS")),
            "trust-exact": case.solved(_scipy(case, "trust-exact")),
            "wrongly called converged": found.cause in ("converged", "precision_floor")
            and not case.solved(found.run.values[-1]),
            "worse remedies": bool(end > found.run.values[-1]),
        }
        tally.update({key: int(mark) for key, mark in marks.items()})
        if not marks["the remedy"]:
            print(f"Not solved: {case.name}. {found}", file=sys.stderr)
    return {"set": name, **tally}


def problems(options):
    yield score("classics", classics.cases(options.seed))
    if options.cases:
        yield score(Path(options.cases).stem, runpy.run_path(options.cases)["cases"](jnp))


def planted(options):
    """Random quadratics with one fault each, and a network on the digits."""
    import digits
    from test_diagnose import CAUSES, plant, surface

    for cause in CAUSES:
        seeds = range(1000 + 20 * options.seed, 1020 + 20 * options.seed)
        found = [
            gd.diagnose(surface, start, **given).cause
            for start, given in (plant(cause, s) for s in seeds)
        ]
        yield {
            "run": f"quadratic: {cause}",
            "right": f"{found.count(cause)} of {len(found)}",
            "causes": ", ".join(sorted(set(found))),
        }
    runs = [digits.cases(seed) for seed in range(10 + 3 * options.seed, 13 + 3 * options.seed)]
    for name, (causes, _) in runs[0].items():
        found = [gd.diagnose(**cases[name][1]).cause for cases in runs]
        yield {
            "run": f"digits: {name}",
            "right": f"{sum(c in causes for c in found)} of 3",
            "causes": ", ".join(sorted(set(found))),
        }


def cost(_):
    """Seconds, once compiled."""
    import digits

    network = {"f": digits.loss, "x0": digits.weights(), "args": digits.TRAIN}
    million = {
        "f": lambda x: jnp.sum(jnp.sqrt(1 + x * x)),
        "x0": np.random.default_rng(0).normal(size=10**6),
        "steps": 100,
    }
    jobs = {
        "Rosenbrock, step too large": {
            "f": gd.problems.rosenbrock,
            "x0": [-1.2, 1],
            "step_size": -0.01,
        },
        "1,210 parameters, healthy Adam": network | {"optimizer": optax.adam(0.001)},
        "1,210 parameters, step too small": network | {"step_size": -1e-4},
        "1,000,000 parameters, converged": million | {"step_size": -0.5},
        "1,000,000 parameters, step too small": million | {"step_size": -1e-4},
    }
    for name, job in jobs.items():
        seconds = []
        for work in (gd.diagnose, gd.descend, gd.diagnose):
            began = time.perf_counter()
            found = work(**job)
            seconds.append(time.perf_counter() - began)
        first, run, again = seconds
        yield {
            "run": name,
            "cause": found.cause,
            "the run": run,
            "diagnose": again,
            "limit": max(5 * run, 2),
            "with compiling": first,
        }


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("sections", nargs="*", default=["problems", "planted", "cost"])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cases")
    chosen = parser.parse_args()
    for section in chosen.sections:
        print(
            tabulate(list(globals()[section](chosen)), "keys", "github", floatfmt=".2f"),
            end="\n\n",
            flush=True,
        )
