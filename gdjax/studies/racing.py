"""Runs one method of a comparison, tuned if asked, and accounts for what it cost."""

import dataclasses
import numbers
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from gdjax.engines.compiling import run_compiled
from gdjax.engines.descent import State, scan, step
from gdjax.engines.objective import Objective
from gdjax.engines.ranking import Cells
from gdjax.engines.recording import record, start_memory
from gdjax.engines.rules import OptaxStep, Rule, as_rule
from gdjax.engines.run import Run, make_run
from gdjax.engines.status import CONVERGED
from gdjax.engines.tracing import Snapshot
from gdjax.inputs import Array, Point, flatten
from gdjax.studies.frameworks.track import ForeignMethod, Track
from gdjax.studies.tuning import STEP_DIAL, factor_dial, rate_dial


class Course(NamedTuple):
    """What all the methods share."""

    objective: Objective
    x: Point
    steps: int
    tol: float
    hessian: Callable[[], Snapshot]  # traced only if a method asks


@dataclasses.dataclass(frozen=True, eq=False)
class Cost:
    """Running totals, one for the start and one for each step."""

    function_evaluations: Array
    gradient_evaluations: Array
    seconds: Array  # a compiled run is timed whole, and its time is spread evenly
    compile_seconds: float


class Entry(NamedTuple):
    method: Rule | ForeignMethod
    run: Run
    cost: Cost
    note: str


def race(method: Any, course: Course, rates: Array | None) -> Entry:
    note = ""
    if rates is not None:
        method, note = _tuned(method, course, rates)
    if isinstance(method, ForeignMethod):
        entry = _race_foreign(method, course)
    else:
        entry = _race_compiled(method, course)
    return entry._replace(note=f"{note} {entry.note}".strip())


def _race_foreign(method: ForeignMethod, course: Course) -> Entry:
    started = time.perf_counter()
    track = Track(*course)
    compile_seconds = time.perf_counter() - started
    with track.progress:
        note = method.drive(track)
    run = track.finish()
    values, gradients, seconds = np.array(track.costs).T
    cost = Cost(values.astype(int), gradients.astype(int), seconds, compile_seconds)
    return Entry(method, run, cost, "" if run.status_code == CONVERGED else note)


def _as_rule(method: Any, course: Course) -> Rule:
    if isinstance(method, Rule):
        return method
    step_size, optimizer = (method, None) if isinstance(method, numbers.Real) else (None, method)
    return as_rule(step_size, optimizer, course.objective, course.x)


def _race_compiled(method: Any, course: Course) -> Entry:
    objective, x, steps, tol, _ = course
    started = time.perf_counter()
    rule = _as_rule(method, course)
    searches = searches_lines(rule)
    record(objective, rule, x, steps, tol=1e38)  # compiles, and stops at once
    ready = time.perf_counter()
    run = record(objective, rule, x, steps, tol if searches else None)
    seconds = np.linspace(0, time.perf_counter() - ready, run.steps + 1)
    run = make_run(run.x, run.path, run.path_steps, run.values, run.gradient_norms, tol)
    values = gradients = np.arange(run.steps + 1)
    if searches:
        values, gradients = _line_search_evaluations(objective, rule, x, run.steps)
    return Entry(rule, run, Cost(values, gradients, seconds, ready - started), "")


def searches_lines(rule: Rule) -> bool:
    return isinstance(rule, OptaxStep) and bool(_search_counts(rule.init.program.outputs))


def _search_counts(memory: Any) -> list[Array]:
    paths = jax.tree.leaves_with_path(memory)
    return [leaf for path, leaf in paths if str(path[-1:] and path[-1]) == ".num_linesearch_steps"]


def _counting_steps(objective: Objective, rule: Rule, state: State) -> tuple[State, Array]:
    def one_step(state: State) -> tuple[State, Array]:
        state = step(objective, rule, None, state)[0]
        return state, sum(_search_counts(state.memory))

    return scan(one_step, state, 8)


def _line_search_evaluations(
    objective: Objective, rule: Rule, x: Point, steps: int
) -> tuple[Array, Array]:
    """What the method needs, given that a step can reuse the last trial of the search before."""
    state, trials = State(x, start_memory(rule, x), None), [1]
    while len(trials) <= steps:
        state, counts = run_compiled(_counting_steps, objective, rule, state)
        trials += counts.tolist()
    values = np.cumsum(trials[: steps + 1])
    fields = [str(path[-1]) for path, _ in jax.tree.leaves_with_path(state.memory)]
    # The zoom search takes a gradient with each trial, and backtracking only one for each step.
    return values, values if ".curvature_error" in fields else np.arange(1, steps + 2)


def _tuned(method: Any, course: Course, rates: Array) -> tuple[Any, str]:
    objective, x, steps, tol, _ = course
    if isinstance(method, ForeignMethod):
        variants = [method.with_learning_rate(float(rate)) for rate in rates]
        runs = [_race_foreign(variant, course).run for variant in variants if variant]
        if not runs:
            return method, ""
        best = _endings(runs).best()
        return variants[best], f"Tuned to lr={rates[best]:.3g}."
    if isinstance(method, numbers.Real):
        dial = STEP_DIAL
    elif callable(method):
        dial = rate_dial(method, objective, x)
    else:
        dial = factor_dial(method, objective, x)
        if searches_lines(dial.rule):
            return method, ""
        rates = rates / np.median(rates)  # the same spread, around its own hidden rate
    best = rates[dial.try_out(objective, x, rates, steps, tol).best()]
    if dial.setting == "factor":
        return dial.at(best), f"Tuned to {best:.3g} times its rate."
    return dial.at(best), f"Tuned to {dial.setting}={dial.sign * best:.3g}."


def _endings(runs: list[Run]) -> Cells:
    arrivals = [np.inf if run.steps_to_converge is None else run.steps_to_converge for run in runs]
    rows = [(flatten(r.x), r.values[-1], r.gradient_norms[-1], r.status_code) for r in runs]
    points, values, norms, codes = map(np.array, zip(*rows, strict=True))
    return Cells(points, values, norms, codes, np.array(arrivals))
