"""A sweep's compiled loop: the step of `descend` under `vmap`, for one chunk of cells."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from gdjax._runtime.compiling import ONE_CORE, bind_compiled
from gdjax._runtime.devices import gathered, spread
from gdjax._runtime.rounding import call_unfused
from gdjax._runtime.scalarizing import (
    MOST_NUMBERS,
    call_on_scalars,
    count_operations,
    put_together,
    taken_apart,
)
from gdjax._runtime.tracing import Snapshot
from gdjax._types import Array, Function, Vector
from gdjax.descent import advance
from gdjax.plan import Plan, State
from gdjax.points import count_components
from gdjax.status import goes_on

Settings = dict[str, Vector]  # one entry for each cell; under "x0", a flat start
# Long rows suit the widest instructions, and the chunks keep every core busy already.
_FOR_ROWS = (("xla_cpu_prefer_vector_width", 512), *ONE_CORE)


def suits_scalars(plan: Plan, cells: int) -> bool:
    """Whether to write the step out for each of its numbers, which takes longer to compile."""
    program, update = plan.stage.objective.value.program, plan.stage.update
    size = count_components(program.inputs)
    largest = max(size + count_components(update.memory_shapes), program.largest_array)
    if cells < 1000 or plan.batch_stages or size > 12 or largest > MOST_NUMBERS:
        return False
    parts = jax.tree.leaves(plan.stage, is_leaf=lambda part: isinstance(part, Snapshot))
    return sum(count_operations(a.program.jaxpr) for a in parts if isinstance(a, Snapshot)) < 1000


def blank_memory(plan: Plan, cells: int) -> Any:
    """Arrays of the right shapes. The first call fills them, so that one program serves all."""

    def blank(kind: jax.ShapeDtypeStruct) -> Array:
        is_key = jnp.issubdtype(kind.dtype, jax.dtypes.prng_key)
        return (jnp if is_key else np).zeros((cells, *kind.shape), kind.dtype)

    return jax.tree.map(blank, plan.stage.update.memory_shapes)


def compiled_loop(plan: Plan, devices: tuple[jax.Device, ...], by_scalars: bool) -> Function:
    for_cpu = _FOR_ROWS if by_scalars else ()
    return bind_compiled(_advance_cells, plan, for_cpu, devices=devices, by_scalars=by_scalars)


class _Cell(NamedTuple):
    state: State
    last_above: Array  # the step after the last one whose gradient norm was over the tolerance
    record: tuple[Array, ...]  # the value, the gradient norm and the validation loss


def _advance_cells(
    plan: Plan,
    settings: Settings,
    state: State,
    last_above: Array,
    tolerance: Array,
    stop: Array,
    span: Array,
    orders: Array | None,
    devices: tuple[jax.Device, ...],
    by_scalars: bool,
) -> tuple[State, Array, Array]:
    """Takes every cell from step `span[0]` up to `span[1]`. The run's last step is `span[2]`."""
    first, until, last = span
    settings, state, last_above, tolerance = spread(
        (settings, state, last_above, tolerance), devices
    )
    fresh = jax.vmap(lambda own, x: plan.varied(own).stage.update.start(x))(settings, state.x)
    memory = jax.tree.map(lambda a, b: jnp.where(first == 0, a, b), fresh, state.memory)
    state = State(state.x, memory)

    def one(count: Array, own: Settings, tolerance: Array, cell: _Cell) -> _Cell:
        after, record, _ = advance(
            plan.varied(own), cell.state, None if orders is None else orders[count - first]
        )
        value, norm = record[:2]
        goes = goes_on(value, norm, stop) & (count < last)
        x = jax.tree.map(lambda new, old: jnp.where(goes, new, old), after.x, cell.state.x)
        kept = tuple(record[: len(cell.record)].astype(tolerance.dtype))
        return _Cell(
            State(x, after.memory), jnp.where(norm <= tolerance, cell.last_above, count + 1), kept
        )

    cells = _Cell(state, last_above, (tolerance,) * (2 + (plan.validation is not None)))
    axes = _axes(functools.partial(one, first), settings, tolerance, cells)
    cells = _on_axes(cells, axes)
    if by_scalars:
        cells = jax.vmap(taken_apart, (axes,), axes)(cells)
    each: Function = one
    if by_scalars:
        each = functools.partial(call_on_scalars, one)
    elif plan.stage.objective.is_small and not plan.batch_stages:
        each = functools.partial(call_unfused, one)  # as `descend` rounds its first steps
    all_cells = jax.vmap(each, (None, 0, 0, axes), axes)
    cells = jax.lax.fori_loop(
        first, until, lambda count, cell: all_cells(count, settings, tolerance, cell), cells
    )
    cells = jax.vmap(put_together, (axes,))(cells)
    return gathered((cells.state, cells.last_above, jnp.stack(cells.record, axis=1)), devices)


def _is_count(part: Array) -> bool:
    return bool(part.ndim == 1 and part.dtype == "int32")


def _axes(one: Any, settings: Settings, tolerance: Array, cells: _Cell) -> Any:
    """vmap's axes. One count, such as Adam's, serves all cells, and spares each a power."""
    apart, memory = jax.tree.map(lambda _: 0, cells), cells.state.memory
    if not any(map(_is_count, jax.tree.leaves(memory))):
        return apart
    counts = jax.tree.map(lambda part: None if _is_count(part) else 0, memory)
    shared = apart._replace(state=State(apart.state.x, counts))
    try:
        each = jax.vmap(one, (0, 0, shared), shared)
        jax.eval_shape(each, settings, tolerance, _on_axes(cells, shared))
    except ValueError:  # a count can differ between cells, as a line search's does
        return apart
    return shared


def _on_axes(cells: _Cell, axes: Any) -> Any:
    """Keeps one copy of each part that the cells share."""
    return jax.tree.map(lambda part, axis: part[0] if axis is None else part, cells, axes)
