"""`fit`: descent over rows of data, in full batches, minibatches or one row at a time."""

import dataclasses
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gdjax.engines.compiling import kernel, on_device, run_compiled
from gdjax.engines.descent import State, scan, step
from gdjax.engines.history import History
from gdjax.engines.objective import Objective, as_objective, batch_objective
from gdjax.engines.pacing import Progress, note_pace, steps_per_call
from gdjax.engines.recording import measure, must_stop, record, start_memory
from gdjax.engines.rules import Rule, as_rule
from gdjax.engines.run import Run
from gdjax.inputs import Array, Function, Point, as_count, as_start, flatten, require_function
from gdjax.tables import as_rows

_ELEMENTS_PER_CALL = 2**17  # the rows that one call gathers stay in the processor's cache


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
    data = on_device(_without_broadcasting(loss, x, data))
    whole = as_objective(loss, x, args=data)
    if size == rows:
        run = record(whole, as_rule(step_size, optimizer, whole, x), x, epochs)
        return FitRun(**vars(run), rows=rows, batch_size=rows)

    def stage(count: int) -> tuple[Objective, Rule]:
        batch = tuple(jax.ShapeDtypeStruct((count, *a.shape[1:]), a.dtype) for a in data)
        objective = batch_objective(loss, x, batch)
        return on_device((objective, as_rule(step_size, optimizer, objective, x, *batch)))

    orders = _orders(rows, np.random.default_rng(as_count(seed, "seed")) if shuffle else None)
    stages = {count: stage(count) for count in (size, rows % size) if count}
    run = _run_epochs(whole, stages, x, data, orders, epochs)
    return FitRun(**vars(run), rows=rows, batch_size=size)


def _without_broadcasting(loss: Function, x: Point, data: tuple[Array, ...]) -> tuple[Array, ...]:
    """Predictions shaped (n,) less a target shaped (n, 1) make an n by n table, and a wrong fit."""

    def crosses_rows(data: tuple[Array, ...]) -> bool:
        rows = len(data[0])
        program = as_objective(loss, x, args=data).value.program
        return rows > 1 and any(
            equation.primitive.name in ("add", "sub", "mul")
            and {(rows, 1), (1, rows)} == {operand.aval.shape for operand in equation.invars}
            for equation in program.equations()
        )

    has_vectors = any(array.shape[1:] in ((), (1,)) for array in data)
    if not has_vectors or not crosses_rows(data):
        return data
    if data[-1].shape[1:] == (1,) and not crosses_rows(mended := (*data[:-1], data[-1][:, 0])):
        return mended
    raise ValueError(
        "The loss combines shapes (n, 1) and (n,), which pairs every row with every other. "
        "Flatten the (n, 1) one with .ravel(). For a loss on pairs of rows, use jnp.meshgrid."
    )


def _orders(rows: int, random: np.random.Generator | None) -> Iterator[Array]:
    while True:
        yield (np.arange(rows) if random is None else random.permutation(rows)).astype(np.int32)


def _run_epochs(
    whole: Objective,
    stages: dict[int, tuple[Objective, Rule]],
    x: Point,
    data: tuple[Array, ...],
    orders: Iterator[Array],
    epochs: int,
) -> Run:
    """`stages` has the objective and rule for a full batch, then for the short last one."""
    rows, size = len(data[0]), max(stages)
    history = History(x, epochs, None, whole.value.program.outputs.dtype)
    state = State(x, start_memory(stages[size][1], x), None)
    # A second thread shuffles for the next epoch, and measures the last, while this one steps.
    with Progress(epochs * rows, "row") as progress, ThreadPoolExecutor(1) as helper:
        upcoming = helper.submit(next, orders)
        while True:
            before, measures = state.x, run_compiled(measure, whole, state.x)
            if history.count < epochs:
                order, upcoming = upcoming.result(), helper.submit(next, orders)
                full, short = np.split(order, [rows - rows % size])
                for count, indices in zip(stages, (full, short), strict=False):
                    batches = indices.reshape(-1, count)
                    state = _take_batches(stages[count], state, data, batches, progress)
            measures = np.asarray(measures)
            history.add(measures[:, None], flatten(before)[None])
            if history.count > epochs or must_stop(*measures, -1):
                return history.finish(flatten(before), None)


def _take_batches(
    stage: tuple[Objective, Rule], state: State, data: Any, batches: Array, progress: Progress
) -> State:
    batch_elements = batches.shape[1] * sum(array.size // len(array) for array in data)
    calls = -(-len(batches) * max(1, batch_elements) // _ELEMENTS_PER_CALL)
    length = -(-len(batches) // calls)
    advance = kernel(_advance, stage, state, data, batches[:length], 0)
    done = 0
    while done < len(batches):
        started, count = (
            time.perf_counter(),
            min(length, len(batches) - done, steps_per_call(advance)),
        )
        indices = batches[done : done + length]
        if len(indices) < length:
            indices = np.resize(indices, (length, batches.shape[1]))
        state = jax.block_until_ready(advance(stage, state, data, indices, count))
        note_pace(advance, count, started)
        progress.add(count * batches.shape[1])
        done += count
    return state


def _advance(stage: Any, state: State, data: Any, indices: Array, count: Array) -> State:
    """Gathers the rows for many batches at once, and takes the first `count` of them."""

    def one_step(carry: tuple[State, Array], *batch: Array) -> tuple[Any, None]:
        return (step(*stage, None, carry[0], *batch)[0], carry[1] + 1), None

    batches = tuple(jnp.take(array, indices, axis=0, mode="clip") for array in data)
    (state, _), _ = scan(one_step, (state, 0), len(indices), batches, lambda c: c[1] < count)
    return state
