"""`sweep`: a grid of step sizes, hyperparameters or starts, as one compiled program."""

import dataclasses
import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from gdjax.engines.cells import run_cells
from gdjax.engines.objective import Objective, as_objective
from gdjax.engines.ranking import Cells
from gdjax.engines.rules import FixedStep, Rule, as_rule, optax_rule
from gdjax.engines.status import DIVERGED, status_name
from gdjax.inputs import (
    Array,
    Function,
    Point,
    as_count,
    as_floats,
    as_start,
    as_tolerance,
    count_components,
    flatten,
    require_room,
    shaped_like,
    unflatten,
    without_learning_rate,
)
from gdjax.result import Result

MOST_STEPS = 2**31 - 64  # steps are counted in 32 bits


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Sweep(Result):
    """Arrays are shaped like the grid, whose axes are the keys of `over` in their order."""

    over: dict[str, Array]
    x: Point
    values: Array
    gradient_norms: Array
    status_codes: Array
    steps_to_converge: Array  # inf where a cell did not converge
    best_index: tuple[int, ...] | None
    steps: int

    @property
    def status(self) -> Array:
        return status_name(self.status_codes)

    @property
    def best(self) -> dict[str, Any] | None:
        """The setting that reaches the bottom soonest and stays, or else the one that ends lowest.

        None if every cell diverged.
        """
        return None if self.best_index is None else self.settings(self.best_index)

    def settings(self, index: Sequence[Any]) -> dict[str, Any]:
        """The values of `over` in one cell."""
        chosen = zip(self.over.items(), index, strict=True)
        return {name: _entry(values, i) for (name, values), i in chosen}


def _entry(values: Point, index: int) -> Any:
    return jax.tree.map(lambda leaf: leaf[index] if leaf.ndim > 1 else float(leaf[index]), values)


@without_learning_rate
def sweep(
    f: Function,
    x0: Point,
    *,
    over: Mapping[str, Any],
    optimizer: Any = None,
    step_size: float | None = None,
    steps: int = 1000,
    gradient: Function | None = None,
    args: Any = (),
    tol: float | None = None,
) -> Sweep:
    """Runs `descend` for every combination of the values in `over`.

    Args:
        over: `{"step_size": [...]}`, or names that `optimizer` takes. "x0" sweeps starts.
        optimizer: a function such as `optax.sgd`, to call with each cell's values.
        step_size: for a sweep over starts alone, which also takes a finished optimizer.

    >>> from gdjax import sum_of_squares
    >>> grid = sweep(sum_of_squares, [3, 4], over={"step_size": [-0.001, -0.4, -1.5]})
    >>> grid.status.tolist(), grid.best
    (['unfinished', 'converged', 'diverged'], {'step_size': -0.4})
    """
    x = as_start(x0)
    axes = _as_axes(over, x)
    objective = as_objective(f, x, gradient, args)
    rule = _as_varied_rule(
        [name for name in axes if name != "x0"], step_size, optimizer, objective, x
    )
    return sweep_rule(objective, rule, x, axes, steps, tol)


def sweep_rule(
    objective: Objective, rule: Rule, x: Point, axes: dict[str, Array], steps: int, tol: Any
) -> Sweep:
    """`sweep`, for an objective and a rule that are ready."""
    steps, tol = as_count(steps, "steps"), as_tolerance(tol)
    if steps > MOST_STEPS:
        raise ValueError("A sweep takes at most 2 billion steps. Take fewer steps.")
    shape = tuple(len(values) for values in axes.values())
    cell_bytes = 8 * count_components(x) + 64
    require_room(
        math.prod(shape) * cell_bytes, f"a grid of {math.prod(shape):,} cells", "Use fewer values."
    )

    def run(numbers: Array | None, stop_at_tol: bool) -> Cells:
        def settings_of(cells: Array) -> dict[str, Array]:
            indices = np.unravel_index(cells if numbers is None else numbers[cells], shape)
            return {name: axes[name][i] for name, i in zip(axes, indices, strict=True)}

        count = math.prod(shape) if numbers is None else len(numbers)
        return run_cells(objective, rule, x, count, settings_of, steps, tol, stop_at_tol)

    cells = run(None, stop_at_tol=True)
    best = cells.best()
    if tol is not None and cells.steps_to_converge[best] < np.inf:
        best = _first_that_stays(cells, lambda numbers: run(numbers, stop_at_tol=False))
    index = tuple(map(int, np.unravel_index(best, shape)))
    over = axes | ({"x0": unflatten(axes["x0"], x)} if "x0" in axes else {})
    grid = jax.tree.map(lambda column: column.reshape(shape + column.shape[1:]), cells)
    best_index = None if cells.status_codes[best] == DIVERGED else index
    return Sweep(over=over, **grid._asdict(), best_index=best_index, steps=steps)


def _first_that_stays(cells: Cells, run_on: Callable[[Array], Cells]) -> int:
    """`tol` stops a cell that only swings through the minimum, so the leaders are run on."""
    ranking = cells.ranking()
    best, settled, start = ranking[0], np.inf, 0
    ranking = ranking[cells.arrivals()[ranking] < np.inf]
    while start < len(ranking) and cells.steps_to_converge[ranking[start]] < settled:
        leaders = ranking[start : 8 * start + 32]
        again = run_on(leaders).steps_to_converge
        if again.min() < settled:
            best, settled = leaders[again.argmin()], again.min()
        start += len(leaders)
    return int(best)


def _as_axes(over: Mapping[str, Any], x: Point) -> dict[str, Array]:
    if not isinstance(over, Mapping) or not over:
        raise ValueError('over must name what to vary, as in over={"step_size": [-0.1, -0.01]}.')
    axes = {}
    for name, values in over.items():
        label = f"over[{name!r}]"
        if not hasattr(values, "__len__") or getattr(values, "ndim", 1) == 0 or not len(values):
            raise ValueError(f"{label} is not a list of values, or is empty. Give at least one.")
        require_room(64 * len(values), label, "Use fewer values.")
        if name == "x0":
            axes[name] = _as_starts(values, x, label)
            continue
        axes[name] = np.array(as_floats(values, label), float)
        if axes[name].ndim != 1 or not np.isfinite(axes[name]).all():
            raise ValueError(f"{label} must be a flat list of finite numbers.")
    return axes


def _as_starts(values: Any, x: Point, label: str) -> Array:
    if getattr(values, "shape", ())[1:] == getattr(x, "shape", None) and hasattr(values, "shape"):
        starts = flatten(as_floats(values, label), 1)
    else:
        starts = np.stack([flatten(shaped_like(x, v, f"A start in {label}", "x0")) for v in values])
    return np.array(as_start(starts, label))


def _as_varied_rule(
    names: list[str], step_size: Any, optimizer: Any, objective: Objective, x: Point
) -> Rule:
    if not names:
        return as_rule(step_size, optimizer, objective, x)
    if step_size is not None:
        raise ValueError("step_size= is for a sweep over x0 alone. Leave it out.")
    if optimizer is None:
        if names != ["step_size"]:
            unknown = next(name for name in names if name != "step_size")
            raise ValueError(
                f"A plain step takes step_size and x0, not {unknown!r}. "
                "For a hyperparameter, pass an optimizer, such as optimizer=optax.sgd."
            )
        return FixedStep(0.0)
    if not callable(optimizer):
        raise TypeError(
            "To vary its settings, pass optimizer=optax.sgd itself, without calling it."
        )
    _require_parameters(optimizer, names)
    return optax_rule(optimizer, dict.fromkeys(names, 0.5), objective, x)


def _require_parameters(factory: Function, names: list[str]) -> None:
    signature = inspect.signature(factory)
    try:
        bound = signature.bind_partial(**dict.fromkeys(names))
    except TypeError:
        unknown = next(name for name in names if name not in signature.parameters)
        taken = ", ".join(signature.parameters)
        raise ValueError(f"The optimizer does not take {unknown!r}. It takes {taken}.") from None
    for name, parameter in signature.parameters.items():
        if name in names and (
            isinstance(parameter.default, bool) or parameter.annotation in (int, "int")
        ):
            raise ValueError(
                f"{name} is a switch or a size, so it cannot vary. Sweep once for each setting."
            )
        named = parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
        if named and parameter.default is parameter.empty and name not in bound.arguments:
            raise ValueError(f"The optimizer needs {name}. Add it to over, even with one value.")
