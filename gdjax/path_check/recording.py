"""Reads the points that a loop recorded, in whatever form it kept them, and makes a Run of them."""

import contextlib
import sys
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import jax
import numpy as np

from gdjax._types import Loss, Point, Vector
from gdjax.history import make_run
from gdjax.inputs import is_scalar
from gdjax.lesson import length
from gdjax.messages import say
from gdjax.objective import Objective, as_objective
from gdjax.path_check.printed import read_text
from gdjax.points import (
    as_point,
    as_start,
    flatten,
    is_tensor,
    is_vector,
    shaped_like,
    unflatten,
    with_fixed_leaves,
)
from gdjax.run import Run
from gdjax.status import DIVERGED, UNFINISHED, Ending, judge, trend_steps
from gdjax.task import Task


class Recording(NamedTuple):
    given: list[Point]  # the points as they came
    path: Vector  # one flat row for each
    example: Point  # one of them, which shows the form that the loop works in

    @property
    def holds_single_numbers(self) -> bool:
        return getattr(as_point(self.example), "shape", None) == ()


def _listed(points: object) -> list[Point]:
    if isinstance(points, str):
        return list(read_text(points))
    if isinstance(points, Run):
        like = jax.tree.map(np.asarray, as_point(points.x))
        return [with_fixed_leaves(unflatten(row, like), points.x) for row in points.flat_path]
    if isinstance(points, Mapping):  # each leaf holds all the steps, as in a run's path
        stacked = as_point(dict(points), "points")
        counts = {leaf.shape[:1] for leaf in jax.tree.leaves(stacked)}
        if len(counts) == 1 and counts != {()}:
            return [jax.tree.map(lambda a, i=i: a[i], stacked) for i in range(*counts.pop())]
    elif hasattr(points, "to_numpy") or isinstance(points, jax.Array):
        return _listed(np.asarray(points))
    elif isinstance(points, Iterable) and getattr(points, "ndim", None) != 0:
        listed = list(points)
        is_text = listed and all(isinstance(line, str) for line in listed)
        return _listed("\n".join(listed)) if is_text else listed
    raise TypeError(
        say(
            "points must be a list of the points that your loop passed through, not {kind}. "
            "Append a copy of x to a list at each step.",
            kind=type(points).__name__,
        )
    )


def require_points(given: list[Point], least: int) -> None:
    if len(given) < least:
        raise ValueError(
            say(
                "Too few points: this needs at least {least}, and got {count}. Append a copy of x "
                "to the list at each step, inside the loop.",
                least=least,
                count=len(given),
            )
        )


def read_points(points: object, needed: int = 1) -> Recording:
    given = _listed(points)
    if not given:
        require_points(given, needed)
    first = as_start(given[0], "points[0]")
    rows = []
    for index, point in enumerate(given):
        if point is None:
            raise ValueError(
                say("points[{index}] is None. Does your step function return x?", index=index)
            )
        try:
            rows.append(flatten(shaped_like(first, point, f"points[{index}]", "points[0]")))
        except ValueError as error:
            raise ValueError(
                say(
                    "The points change shape at step {step}, which often means that the update "
                    "broadcast, or joined two lists. {detail}",
                    step=index,
                    detail=error,
                )
            ) from None
    # The start is often typed as a list of whole numbers, so the next point says more.
    second = int(len(rows) > 1 and np.isfinite(rows[1]).all())
    return Recording(given, np.array(rows, rows[second].dtype), given[second])


def objective_for(
    f: Loss, recording: Recording, gradient: Loss | None = None, args: object = ()
) -> Objective:
    """f, ready to be called on the recorded points."""
    example, calls = recording.example, len(recording.path)

    def on_tensors() -> Objective | None:
        """A torch loop usually records arrays or lists, while its f takes tensors."""
        for dtype in (np.float64, np.float32) if sys.modules.get("torch") else ():
            x = unflatten(recording.path[0], as_point(example), dtype)
            with contextlib.suppress(Exception):
                kinds = ("torch",) * len(jax.tree.leaves(x))
                found = as_objective(f, x, gradient, args, calls=calls, kinds=kinds)
                if is_tensor(found.f.function(found.form.give(x), *found.args)):
                    found.require_whole_graph()
                    return found
        return None

    try:
        objective = as_objective(f, example, gradient, args, calls=calls, name="points[0]")
    except Exception as error:
        if found := on_tensors():
            return found
        if callable(f) or isinstance(f, str):
            _refuse_losses(recording, error)
        raise
    uses_torch = objective.source == "differences" and "torch" in objective.f.reach.libraries
    better = uses_torch and on_tensors()
    return better or objective.started_at(recording.path[0])


def _refuse_losses(recording: Recording, error: Exception) -> None:
    example = recording.example
    if recording.holds_single_numbers:
        advice = say(
            "Each point is one number, and f cannot be called on one number. If these are the "
            "losses, record the parameters x themselves."
        )
    elif type(example) is tuple and not is_vector(example) and any(map(is_scalar, example)):
        advice = say(
            "f cannot be called on these points. If each is a pair such as (x, loss), pass only "
            "the x of each."
        )
    else:
        return
    first_line = (str(error).splitlines() or [type(error).__name__])[0]
    raise ValueError(
        say("{advice} f gave this error: {error}", advice=advice, error=first_line)
    ) from error


def measured(objective: Objective, path: Vector) -> tuple[Vector, Vector]:
    """The value and the gradient at each row. Both are NaN where the row is not finite."""
    finite = np.isfinite(path).all(axis=1)
    values, gradients = np.full(len(path), np.nan), np.full(path.shape, np.nan)
    with np.errstate(all="ignore"):
        rows = path[finite].astype(objective.start.dtype)
        if objective.traced is None:  # one call gives both
            values[finite], gradients[finite] = zip(*map(objective.evaluate, rows), strict=True)
        else:
            values[finite], gradients[finite] = objective.values(rows), objective.gradients(rows)
    return values, gradients


def as_run(objective: Objective, path: Vector, values: Vector, gradients: Vector) -> Run:
    steps = len(path) - 1
    with np.errstate(all="ignore"):
        path, norms = path.astype(objective.start.dtype), length(gradients)
    trend = values[trend_steps(steps)][None]
    ending = Ending(path[:1], path[-1:], values[:1], trend, norms[:1], norms[-1:])
    (code,), (tolerance,) = judge(ending, None, objective.gradients, objective.eps)
    measures, task = np.array([values, norms]), Task(objective, steps)
    return make_run(
        task, path, np.arange(steps + 1), measures, steps, int(code), float(tolerance), False
    )


def run_from_points(
    f: Loss | None, points: object, *, gradient: Loss | None = None, args: object = ()
) -> Run:
    """A Run that holds recorded points, so that every figure can draw them.

    Args:
        f, gradient, args: as in `descend`. If f is None, the values and gradient norms are NaN.
        points: as in `check_path`.

    >>> run_from_points("x^2 + y^2", [[3, 4], [0.6, 0.8]]).values.tolist()
    [25.0, 1.0]
    """
    recording = read_points(points)
    path, example = recording.path, recording.example
    if f is not None:
        objective = objective_for(f, recording, gradient, args)
        return as_run(objective, path, *measured(objective, path))
    x, points = (
        with_fixed_leaves(unflatten(part, as_point(example)), example) for part in (path[-1], path)
    )
    values, norms = np.full((2, len(path)), np.nan)
    code = UNFINISHED if np.isfinite(path).all() else DIVERGED
    return Run(
        x, points, np.arange(len(path)), values, norms, len(path) - 1, np.nan, code, compiled=False
    )
