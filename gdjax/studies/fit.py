"""`fit`: descent over rows of data, in full batches, minibatches or one row at a time."""

import dataclasses
import functools
from collections.abc import Iterator
from contextlib import closing
from typing import Any

import jax
import numpy as np

from gdjax.engines.compiling import run_compiled
from gdjax.engines.descent import State, scan, step
from gdjax.engines.devices import aligned_copy, on_device
from gdjax.engines.history import History
from gdjax.engines.measures import NO_TOLERANCE, measure, must_stop
from gdjax.engines.objective import Objective, as_objective, batch_objective
from gdjax.engines.pacing import Progress
from gdjax.engines.recording import record, start_memory
from gdjax.engines.rules import Rule, as_rule
from gdjax.engines.run import Run
from gdjax.inputs import (
    Array,
    Function,
    Point,
    as_count,
    as_start,
    count_components,
    flatten,
    require_function,
    without_learning_rate,
)
from gdjax.studies.batches import Data, batch_stacks
from gdjax.tables import as_rows

_ELEMENTS_PER_CALL = 2**20  # enough rows to make light of the cost of a call
_WORK_PER_CALL = 2**24  # multiplications, roughly: a call ends soon enough for Ctrl-C


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class FitRun(Run):
    """A Run whose steps are epochs. Values and gradient norms are over all the data."""

    rows: int
    batch_size: int

    @property
    def updates(self) -> Array:
        """How many updates had been made, at the start and after each epoch."""
        return np.arange(self.steps + 1) * -(-self.rows // self.batch_size)

    @property
    def rows_seen(self) -> Array:
        return np.arange(self.steps + 1) * self.rows


@without_learning_rate
def fit(
    loss: Function,
    params: Point,
    data: Any,
    *,
    step_size: float | None = None,
    optimizer: Any = None,
    epochs: int,
    batch_size: int | None = None,
    shuffle: bool = True,
    seed: int = 0,
) -> FitRun:
    """Minimises `loss(params, *batch)`, the mean over a batch of rows of `data`.

    `data` is a tuple of arrays with one row for each example. Each row is used once an epoch.

    >>> import jax.numpy as jnp
    >>> x = np.arange(-50.0, 50)
    >>> def loss(p, x, y):
    ...     return jnp.mean((p[0] * x + p[1] - y) ** 2)
    >>> fit(loss, [0, 0], (x, 20 * x + 5), step_size=-0.001, epochs=5000).x.round(2).tolist()
    [20.0, 5.0]
    """
    x, data, epochs = as_start(params, "params"), as_rows(data), as_count(epochs, "epochs")
    require_function(loss, "loss")
    rows = len(data[0])
    size = rows if batch_size is None else min(rows, as_count(batch_size, "batch_size", least=1))
    data, whole = _whole_objective(loss, x, tuple(map(aligned_copy, data)))
    whole = on_device(whole)
    if size == rows:
        run = record(whole, as_rule(step_size, optimizer, whole, x), x, epochs)
        return FitRun(**vars(run), rows=rows, batch_size=rows)

    def stage(count: int) -> tuple[Objective, Rule]:
        batch = tuple(jax.ShapeDtypeStruct((count, *a.shape[1:]), a.dtype) for a in data)
        objective = batch_objective(loss, x, batch)
        return on_device((objective, as_rule(step_size, optimizer, objective, x, *batch)))

    random = np.random.default_rng(as_count(seed, "seed")) if shuffle else None
    stages = {count: stage(count) for count in (size, rows % size) if count}
    row_elements = sum(array.size // rows for array in data)
    work = max(size * count_components(x), stages[size][0].value.program.largest_array)
    per_call = min(_ELEMENTS_PER_CALL // max(1, size * row_elements), _WORK_PER_CALL // work)
    with closing(batch_stacks(data, size, max(1, per_call), epochs, random)) as stacks:
        run = _run_epochs(whole, stages, x, stacks, epochs, rows)
    return FitRun(**vars(run), rows=rows, batch_size=size)


def _whole_objective(loss: Function, x: Point, data: Data) -> tuple[Data, Objective]:
    """The loss over all rows, and the data, with a target shaped (n, 1) flattened if it must be.

    Predictions shaped (n,) less such a target would make an n by n table, and a wrong fit.
    """
    rows, whole = len(data[0]), as_objective(loss, x, args=data)
    has_vectors = any(array.shape[1:] in ((), (1,)) for array in data)
    crosses_rows = any(
        equation.primitive.name in ("add", "sub", "mul")
        and {(rows, 1), (1, rows)} == {operand.aval.shape for operand in equation.invars}
        for equation in whole.value.program.equations()
    )
    if rows == 1 or not has_vectors or not crosses_rows:
        return data, whole
    if data[-1].shape[1:] == (1,):
        return _whole_objective(loss, x, (*data[:-1], data[-1][:, 0]))
    raise ValueError(
        "The loss combines shapes (n, 1) and (n,), which pairs every row with every other. "
        "Flatten the (n, 1) one with .ravel(). For a loss on pairs of rows, use jnp.meshgrid."
    )


def _run_epochs(
    whole: Objective,
    stages: dict[int, tuple[Objective, Rule]],
    x: Point,
    stacks: Iterator[Data],
    epochs: int,
    rows: int,
) -> Run:
    """`stages` has the objective and rule for each size of batch: full, and the short last one."""
    history = History(x, epochs, None, whole.value.program.outputs.dtype)
    state = State(x, start_memory(stages[max(stages)][1], x), None)
    with Progress(epochs * rows, "row") as progress:
        while True:
            measures, point = np.asarray(run_compiled(measure, whole, state.x)), flatten(state.x)
            history.add(measures[:, None], point[None])
            if history.count > epochs or must_stop(measures[0], measures[1], NO_TOLERANCE):
                return history.finish(point, None)
            seen = 0
            while seen < rows:
                batches = next(stacks)
                count, size = batches[0].shape[:2]
                state = jax.block_until_ready(run_compiled(_advance, *stages[size], state, batches))
                seen += count * size
                progress.add(count * size)


def _advance(objective: Objective, rule: Rule, state: State, batches: Data) -> Any:
    return scan(functools.partial(step, objective, rule, None), state, len(batches[0]), batches)[0]
