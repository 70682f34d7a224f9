"""`sweep`: a grid of step sizes, hyperparameters, starts or seeds, run side by side."""

import dataclasses
import inspect
import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from gdjax._types import Function, Loss, Point, Table, Vector
from gdjax.cell_loop import Settings
from gdjax.cells import run_cells
from gdjax.inputs import as_count, require_room, without_learning_rate
from gdjax.messages import say
from gdjax.methods import Method, Optimizer, as_method
from gdjax.methods.optax_adapter import OptaxMethod
from gdjax.methods.own import GeneratorMethod, is_own_method
from gdjax.points import as_floats, as_start, flatten, shaped_like, unflatten, with_fixed_leaves
from gdjax.ranking import best_of, median
from gdjax.result import Result
from gdjax.status import status_name
from gdjax.task import Task, as_task
from gdjax.tuning import checked_scores

_NOT_THE_METHODS = ("x0", "seed", "batch_size")


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Sweep(Result):
    """Arrays are shaped like the grid, whose axes are the keys of `over` in their order."""

    over: dict[str, Point]
    x: Point
    values: Vector
    gradient_norms: Vector
    status_codes: Vector
    steps_to_converge: Vector  # inf where a cell did not converge
    best_index: tuple[int, ...] | None
    steps: int  # with data, these are epochs
    validation_values: Vector | None = None
    maximize: bool = False
    compiled: bool = True
    has_data: bool = False
    gradient_source: str = ""

    @property
    def status(self) -> Any:
        return status_name(self.status_codes)

    @property
    def best(self) -> dict[str, Any] | None:
        """The setting that reaches the bottom soonest and stays, or else the one that ends lowest.

        With validation data it is the one whose validation loss ends lowest. Over seeds the median
        decides, and the seed is left out. It is None if every cell diverged.
        """
        if self.best_index is None:
            return None
        return {
            name: value for name, value in self.settings(self.best_index).items() if name != "seed"
        }

    def settings(self, index: Sequence[int]) -> dict[str, Any]:
        """The values of `over` in one cell."""
        chosen = zip(self.over.items(), index, strict=True)
        return {name: _entry(values, i) for (name, values), i in chosen}


def _entry(values: Point, index: int) -> Point:
    return jax.tree.map(lambda leaf: leaf[index] if leaf.ndim > 1 else leaf[index].item(), values)


@without_learning_rate
def sweep(
    f: Loss,
    x0: Point,
    *,
    over: Mapping[str, Any],
    optimizer: Optimizer | Function | None = None,
    step_size: float | None = None,
    steps: int = 1000,
    gradient: Loss | None = None,
    args: object = (),
    tol: float | None = None,
    maximize: bool = False,
    data: Table | None = None,
    batch_size: int | None = None,
    epochs: int | None = None,
    shuffle: bool = True,
    seed: int = 0,
    validation: Table | None = None,
) -> Sweep:
    """Runs `descend`, or with data `fit`, for every combination of the values in `over`.

    Args:
        f, x0, steps, gradient, args, tol, maximize: as in `descend`.
        over: maps "step_size", "x0", "seed", "batch_size", or any number that `optimizer`
            takes, to a list of values.
        optimizer: a function such as `optax.sgd`, to call with each cell's values, or a generator
            with keywords. If none of its settings vary, it is a finished optimizer.
        step_size: the step, if only starts, seeds or batch sizes vary.
        data, batch_size, epochs, shuffle, seed, validation: as in `fit`.

    >>> from gdjax import sum_of_squares
    >>> grid = sweep(sum_of_squares, [3, 4], over={"step_size": [-0.001, -0.4, -1.5]})
    >>> grid.status.tolist(), grid.best
    (['unfinished', 'converged', 'diverged'], {'step_size': -0.4})
    """
    x = as_start(x0)
    axes = _as_axes(over, x)
    if data is None and not axes.keys().isdisjoint({"seed", "batch_size"}):
        raise ValueError(say("To vary seed or batch_size, give data, such as data=(X, y)."))
    shape = tuple(len(values) for values in axes.values())
    require_room(math.prod(shape) * (flatten(x).nbytes + 64), say("Use fewer values."))
    method = _varied_method(
        [name for name in axes if name not in _NOT_THE_METHODS], step_size, optimizer, maximize
    )
    task = as_task(
        f,
        x0,
        steps=steps,
        gradient=gradient,
        args=args,
        tol=tol,
        maximize=maximize,
        data=data,
        batch_size=axes["batch_size"][0] if "batch_size" in axes else batch_size,
        epochs=epochs,
        shuffle=shuffle,
        seed=seed,
        validation=validation,
        runs=math.prod(shape),
    )
    indices = np.unravel_index(np.arange(math.prod(shape)), shape)
    settings = {name: axes[name][index] for name, index in zip(axes, indices, strict=True)}
    cells = run_cells(task, method, settings)
    scores = cells.scores() if "x0" in axes else checked_scores(task, method, cells)
    if "seed" in axes:  # a setting is as good as its median, and its middle seed stands for it
        grid, axis = scores.reshape(2, *shape), 1 + list(axes).index("seed")
        typical = np.expand_dims(median(grid, axis), axis)
        scores = np.where(grid[1] >= typical[1], typical, np.inf).reshape(2, -1)
    best = best_of(scores)
    if task.tol is not None and scores[0, best] < np.inf and "seed" not in axes:
        best = _first_that_stays(task, method, settings, scores)

    def as_grid(column: Vector, signed: bool = False) -> Vector:
        return (-column if signed and maximize else column).reshape(shape + column.shape[1:])

    return Sweep(
        axes | ({"x0": unflatten(axes["x0"], x)} if "x0" in axes else {}),
        with_fixed_leaves(unflatten(as_grid(cells.x), x), x0),
        as_grid(cells.values, signed=True),
        as_grid(cells.gradient_norms),
        as_grid(cells.status_codes),
        as_grid(cells.steps_to_converge),
        tuple(map(int, np.unravel_index(best, shape))) if scores[1, best] < np.inf else None,
        task.steps,
        None if cells.validation_values is None else as_grid(cells.validation_values, signed=True),
        bool(maximize),
        task.objective.traced is not None and method.is_traceable,
        data is not None,
        task.objective.source,
    )


def _first_that_stays(task: Task, method: Method, settings: Settings, scores: Vector) -> int:
    """`tol` stops a cell that only swings through the minimum, so the leaders are run on."""
    ranking = np.lexsort(scores[::-1])
    best, settled, start = ranking[0], np.inf, 0
    ranking = ranking[scores[0, ranking] < np.inf]
    while start < len(ranking) and scores[0, ranking[start]] < settled:
        leaders = ranking[start : 8 * start + 32]
        own = {name: values[leaders] for name, values in settings.items()}
        again = run_cells(task, method, own, stop_at_tol=False).steps_to_converge
        if again.min() < settled:
            best, settled = leaders[again.argmin()], again.min()
        start += len(leaders)
    return int(best)


def _as_axes(over: Mapping[str, Any], x: Point) -> Settings:
    if not isinstance(over, Mapping) or not over:
        raise ValueError(
            say('over must name what to vary, as in over={{"step_size": [-0.1, -0.01]}}.')
        )
    axes = {}
    for name, values in over.items():
        label = f"over[{name!r}]"
        if not hasattr(values, "__len__") or getattr(values, "ndim", 1) == 0 or not len(values):
            raise ValueError(
                say("{name} is not a list of values, or is empty. Give at least one.", name=label)
            )
        require_room(64 * len(values), say("Use fewer values."))
        if name == "x0":
            axes[name] = _as_starts(values, x, label)
        elif name in _NOT_THE_METHODS:
            axes[name] = np.array(
                [as_count(value, label, least=int(name != "seed")) for value in values]
            )
        else:
            axes[name] = np.array(
                values if np.asarray(values).dtype == float else as_floats(values, label), float
            )
            if axes[name].ndim != 1 or not np.isfinite(axes[name]).all():
                raise ValueError(say("{name} must be a flat list of finite numbers.", name=label))
    return axes


def _as_starts(values: Any, x: Point, label: str) -> Vector:
    if getattr(values, "shape", ())[1:] == getattr(x, "shape", None) and hasattr(values, "shape"):
        starts = flatten(as_floats(values, label), 1)
    else:
        starts = np.stack(
            [flatten(shaped_like(x, v, label + f"[{i}]", "x0")) for i, v in enumerate(values)]
        )
    return np.array(as_start(starts, label))


def _varied_method(
    names: list[str], step_size: float | None, optimizer: Any, maximize: bool
) -> Method:
    if not names:
        return as_method(step_size, optimizer, maximize)
    if step_size is not None:
        raise ValueError(
            say("step_size= is for a sweep that varies no setting of the step. Leave it out.")
        )
    if optimizer is None:
        if names != ["step_size"]:
            raise ValueError(
                say(
                    "A plain step takes step_size and x0, not {name!r}. For a hyperparameter, "
                    "pass an optimizer, such as optimizer=optax.sgd.",
                    name=next(name for name in names if name != "step_size"),
                )
            )
        return as_method(0.0, None, maximize)
    if isinstance(optimizer, Method):
        return optimizer
    if not callable(optimizer):
        raise TypeError(
            say("To vary its settings, pass optimizer=optax.sgd itself, without calling it.")
        )
    if is_own_method(optimizer):
        _require_parameters(optimizer, names, given=3)
        return GeneratorMethod(optimizer)
    _require_parameters(optimizer, names, given=0)
    return OptaxMethod(optimizer, {})


def _require_parameters(factory: Function, names: list[str], given: int) -> None:
    """`given` is how many of its first parameters the kit fills in."""
    signature = inspect.signature(factory)
    try:
        bound = signature.bind_partial(*range(given), **dict.fromkeys(names))
    except TypeError:
        unknown = next(name for name in names if name not in list(signature.parameters)[given:])
        taken = ", ".join(signature.parameters)
        raise ValueError(
            say(
                "The optimizer does not take {name!r}. It takes {taken}.", name=unknown, taken=taken
            )
        ) from None
    for name, parameter in signature.parameters.items():
        is_size = isinstance(parameter.default, bool) or parameter.annotation in (int, "int")
        if name in names and is_size:
            raise ValueError(
                say(
                    "{name} is a switch or a size, so it cannot vary. Sweep once for each setting.",
                    name=name,
                )
            )
        named = (
            parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
            and name != "hessian"
        )
        if named and parameter.default is parameter.empty and name not in bound.arguments:
            raise ValueError(
                say("The optimizer needs {name}. Add it to over, even with one value.", name=name)
            )
