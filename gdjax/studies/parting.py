"""Why two methods part ways: a convention, or rounding that the surface amplified."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gdjax.engines.compiling import run_compiled
from gdjax.engines.descent import State, scan
from gdjax.engines.objective import Objective
from gdjax.engines.rules import Rule
from gdjax.engines.run import Run
from gdjax.inputs import Array, Point, flatten, unflatten
from gdjax.result import Result
from gdjax.studies.frameworks.track import ForeignMethod
from gdjax.studies.racing import Course, Entry, searches_lines

ROUNDING = 1e-11  # of the size of the path so far


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Parting(Result):
    step: int | None  # the first step at which the paths differ by more than rounding
    cause: str  # "none", "convention", "rounding", or "unknown" where replay is not possible
    explanation: str


def common_paths(run: Run, other: Run) -> tuple[Array, Array, Array]:
    """The steps that both runs recorded, and the two flat paths at them."""
    steps, ours, theirs = np.intersect1d(
        run.path_steps, other.path_steps, True, return_indices=True
    )
    return steps, flatten(run.path, 1)[ours], flatten(other.path, 1)[theirs]


def first_apart(path: Array, other: Array) -> int | None:
    with np.errstate(invalid="ignore", over="ignore"):
        size = np.maximum.accumulate(np.maximum(abs(path), abs(other)).max(axis=1))
        close = (abs(path - other) <= ROUNDING * size[:, None]) | (path == other)
    apart = ~(close | (np.isnan(path) & np.isnan(other))).all(axis=1)
    return int(apart.argmax()) if apart.any() else None


def find_parting(course: Course, entry: Entry, other: Entry) -> Parting:
    steps, path, other_path = common_paths(entry.run, other.run)
    if (row := first_apart(path, other_path)) is None:
        return Parting(None, "none", "They do not part: their paths are equal to rounding.")
    parted = f"They part at step {steps[row]:,}."
    # Both are replayed, so that they see the very same bits.
    points = path[: max(1, min(len(path) - 1, 2 * row + 100))]
    values, gradients = jax.device_get(run_compiled(_evaluate_all, course.objective, points))
    replays = [_replay(e.method, course, values, gradients) for e in (entry, other)]
    if replays[0] is None or replays[1] is None:
        text = (
            "One of them chooses its own points to evaluate, so its gradients cannot be replayed."
        )
        return Parting(int(steps[row]), "unknown", f"{parted} {text}")
    if (differs := first_apart(*replays)) is None:
        text = "Fed the same gradients they agree, so the cause is rounding that the run amplified."
        return Parting(int(steps[row]), "rounding", f"{parted} {text}")
    text = f"Fed the same gradients they still differ, from step {differs:,}: their rules differ."
    return Parting(int(steps[row]), "convention", f"{parted} {text}")


def _evaluate_all(objective: Objective, points: Array) -> tuple[Array, Array]:
    values, gradients = jax.lax.map(objective, unflatten(points, objective.value.program.inputs[0]))
    return values, flatten(gradients, 1, jnp)


def _replay(method: Rule | ForeignMethod, course: Course, values: Array, gradients: Array) -> Array:
    if isinstance(method, ForeignMethod):
        return method.replay(course.x, values, gradients)
    if searches_lines(method):
        return None
    inputs = course.objective, method, course.x, values, gradients
    return np.vstack([flatten(course.x), run_compiled(_replay_rule, *inputs)])


def _replay_rule(
    objective: Objective, rule: Rule, x: Point, values: Array, gradients: Array
) -> Any:
    def one_step(state: State, value: Array, flat: Array) -> tuple[State, Array]:
        x, memory = rule(state.x, unflatten(flat, state.x), state.memory, value, objective, ())
        return State(x, memory, None), flatten(x, xp=jnp)

    return scan(one_step, State(x, rule.start(x), None), len(values), (values, gradients))[1]
