"""`compare`: optimizers from several libraries, on one objective and the same gradients."""

import dataclasses
import functools
import numbers
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np

from gdjax.engines.compiling import run_compiled
from gdjax.engines.curvature import hessian_product
from gdjax.engines.history import path_capacity
from gdjax.engines.measures import measure
from gdjax.engines.objective import as_objective
from gdjax.engines.run import Run
from gdjax.engines.status import default_tolerance, precision
from gdjax.inputs import (
    Function,
    Point,
    as_args,
    as_count,
    as_floats,
    as_number,
    as_start,
    as_tolerance,
)
from gdjax.result import Result
from gdjax.studies.frameworks.track import ForeignMethod
from gdjax.studies.parting import Parting, common_paths, find_parting, first_apart
from gdjax.studies.racing import Cost, Course, Entry, race

TUNING_RATES = 10.0 ** np.arange(-5, 1.25, 0.25)


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Comparison(Result, Mapping[str, Run]):
    """Maps each method's name to its Run. A method that raised an error is in `failures`."""

    runs: dict[str, Run]
    costs: dict[str, Cost]
    notes: dict[str, str]
    failures: dict[str, str]
    tolerance: float
    f: Function | None  # with its args filled in; like `_replayable`, not kept by pickle
    _replayable: tuple[Course, dict[str, Entry]] | None

    def __getitem__(self, name: str) -> Run:
        if name in self.failures:
            raise KeyError(f"{name} failed: {self.failures[name]}")
        if name not in self.runs:
            raise KeyError(f"No method is named {name!r}. There are {', '.join(self.runs)}.")
        return self.runs[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.runs)

    def __len__(self) -> int:
        return len(self.runs)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"f": None, "_replayable": None}

    def gap(self, name: str, other: str) -> float:
        """The largest difference in any component, over the steps that both paths have."""
        _, path, other_path = common_paths(self[name], self[other])
        same = (path == other_path) | (np.isnan(path) & np.isnan(other_path))
        with np.errstate(invalid="ignore"):
            return float(np.where(same, 0, abs(path - other_path)).max())

    def twin(self, name: str) -> tuple[str, str] | None:
        """An earlier method with the same path, and "identical" or "equal to rounding"."""
        earlier = list(self.runs)[: list(self.runs).index(name)]
        for other in sorted(earlier, key=lambda other: self.gap(name, other) != 0):
            _, path, other_path = common_paths(self[name], self[other])
            if self[name].steps == self[other].steps and first_apart(path, other_path) is None:
                return other, "equal to rounding" if self.gap(name, other) else "identical"
        return None

    def parting(self, name: str, other: str) -> Parting:
        """Where two methods part ways and why, by replaying one's gradients through both."""
        for checked in (name, other):
            self[checked]
        if self._replayable is None:
            raise ValueError(
                "A pickle does not keep the methods. Run compare again to replay them."
            )
        course, entries = self._replayable
        return find_parting(course, entries[name], entries[other])


def compare(
    f: Function,
    x0: Point,
    methods: Mapping[str, Any],
    *,
    steps: int = 1000,
    tol: float | None = None,
    args: Any = (),
    tune: Any = False,
) -> Comparison:
    """Runs each method from x0, in float64.

    Args:
        methods: names mapped to a signed step size, an optax optimizer, a `torch_optimizer`
            or a `scipy_method`.
        tol: the finish line for the gradient norm. A method with a line search stops there.
            The others take all their steps, to show whether they stay.
        tune: True, or a list of learning rates, tries each rate on every method that has one
            and races the best. An optax method can then be given uncalled, as `optax.adam`.

    >>> import optax
    >>> from gdjax import sum_of_squares
    >>> race = compare(sum_of_squares, [3, 4], {"lesson": -0.01, "optax": optax.sgd(0.01)})
    >>> race.gap("lesson", "optax"), race["optax"].status
    (0.0, 'converged')
    """
    x = as_start(jax.tree.map(lambda leaf: np.array(leaf, float), as_start(x0)))
    steps, tol, rates = as_count(steps, "steps"), as_tolerance(tol), _as_rates(tune)
    path_capacity(0, steps, None)
    _require_methods(methods, tuned=rates is not None)
    # Copied, so that `parting` still sees today's data after the user has changed theirs.
    objective = jax.tree.map(jax.numpy.array, as_objective(f, x, args=args))
    hessian = functools.cache(lambda: hessian_product(f, x, args))
    if tol is None:
        tol = float(
            default_tolerance(np.asarray(run_compiled(measure, objective, x))[1], precision(x))
        )
    course, entries, failures = Course(objective, x, steps, np.nan_to_num(tol), hessian), {}, {}
    for name, method in methods.items():
        try:
            entries[name] = race(method, course, rates)
        except Exception as error:  # one method's failure must not lose the others' results
            failures[name] = f"{type(error).__name__}: {error}".splitlines()[0]
    return Comparison(
        {name: entry.run for name, entry in entries.items()},
        {name: entry.cost for name, entry in entries.items()},
        {name: entry.note for name, entry in entries.items() if entry.note},
        failures,
        course.tol,
        (lambda x: f(x, *as_args(args))) if as_args(args) else f,
        (course, entries),
    )


def _as_rates(tune: Any) -> Any:
    if isinstance(tune, bool):
        return TUNING_RATES if tune else None
    rates = np.asarray(as_floats(tune, "tune"), float)
    if rates.ndim != 1 or not rates.size or not ((rates > 0) & (rates < np.inf)).all():
        raise ValueError("tune must be True, or a list of positive learning rates.")
    return rates


def _require_methods(methods: Mapping[str, Any], tuned: bool) -> None:
    if not isinstance(methods, Mapping) or not methods:
        raise ValueError('methods must map names to methods, as in {"adam": optax.adam(0.1)}.')
    for name, method in methods.items():
        if isinstance(method, numbers.Real):
            as_number(method, f"The step size of {name!r}")
        elif callable(method) and not tuned:
            raise TypeError(f"Call {name!r} with its learning rate, or pass tune=True to find one.")
        elif not (callable(method) or isinstance(method, ForeignMethod) or hasattr(method, "init")):
            raise TypeError(
                f"{name!r} is a {type(method).__name__}. Give a step size, an optax optimizer, "
                'torch_optimizer("Adam") or scipy_method("BFGS").'
            )
