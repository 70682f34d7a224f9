"""The compiled side of a sweep: each tile of cells takes its steps together.

In a tile, cells lie along the first axis. A scalar, such as Adam's count, serves them all.
"""

import contextlib
import functools
import math
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp

from gdjax.engines.descent import State, scan, step
from gdjax.engines.measures import measure
from gdjax.engines.objective import Objective
from gdjax.engines.rules import Rule
from gdjax.engines.unrolling import count_operations, in_one_loop, run_unrolled
from gdjax.inputs import Array, Function, Point

Problem: TypeAlias = tuple[Objective, Rule]
Settings: TypeAlias = dict[str, Array]
_BLOCK = 32  # steps between looks at whether a whole tile has finished


class Bar(NamedTuple):
    """A gradient is within the tolerance when Σ (scale · gᵢ)² is at most `square`."""

    square: Array
    scale: Array | None


class _Tile(NamedTuple):
    state: State  # each cell's note is its last step above the bar
    count: Array  # the step that it has reached
    computed: Array  # how many steps were not skipped
    repeats: Array  # whether a block of steps has left every cell as it was


def start_tiles(problem: Problem, settings: Settings, x: Point) -> Any:
    """The first state, and the value and gradient norm there."""
    return jax.lax.map(lambda tile: _start(problem, *tile), (settings, x))


def advance_tiles(problem: Problem, minus_zero: Array, *tiles: Any, **options: Any) -> Any:
    """`tiles` are the settings, the bar, the state and the stages, with a row for each tile."""
    return jax.lax.map(lambda tile: _advance(problem, minus_zero, *tile, **options), tiles)


def _start(problem: Problem, settings: Settings, x: Point) -> tuple[State, Array]:
    objective, rule = problem
    measures = _measure(objective, x)

    def start(cell: Settings, x: Point) -> State:
        return State(x, rule.varied(cell).start(x), None)

    def plain_step(cell: Settings, state: State) -> State:
        return step(objective, rule.varied(cell), None, state)[0]

    state = jax.vmap(start)(settings, x)
    axes = jax.tree.map(lambda a: None if a.ndim == 1 and a.dtype == "int32" else 0, state)
    if len(jax.tree.leaves(axes)) < len(jax.tree.leaves(state)):
        # One count for the tile spares each cell a power or a schedule on every step.
        # vmap refuses if the count can differ between cells, as a line search's does.
        with contextlib.suppress(ValueError):
            sharing = jax.vmap(start, 0, axes)(settings, x)
            jax.eval_shape(jax.vmap(plain_step, (0, axes), axes), settings, sharing)
            state = sharing
    return state._replace(notes=jnp.zeros(measures.shape[1], jnp.int32)), measures


def _advance(
    problem: Problem,
    minus_zero: Array,
    settings: Settings,
    bar: Bar,
    given: State,
    stages: Array,
    stops: bool,
    unroll: bool,
) -> tuple[State, Array, Array, Array]:
    """Goes from the step `stages[0]` to each of the others in turn.

    Returns the state, the value at each stage, the last measures, and [computed, repeats].
    """
    objective, cells = problem[0], (settings, bar)
    cell_step = functools.partial(_watched_step, problem, stops, unroll)
    program = _scalar_program(cell_step, cells, given) if unroll else None
    if program is None:
        state, take_steps = given, functools.partial(_array_steps, cell_step, cells)
    else:
        unrolled = jax.jit(functools.partial(_scalar_step, program, minus_zero))
        state, take_steps = _split(given), functools.partial(_scalar_steps, unrolled, cells)

    def go_to(tile: _Tile, end: Array) -> tuple[_Tile, Array]:
        def next_block(tile: _Tile) -> _Tile:
            return _run_block(take_steps, stops, _skip_blocks(tile, end), end)

        tile = jax.lax.while_loop(lambda tile: tile.count < end, next_block, tile)
        return tile, jax.vmap(objective.value)(_join(tile.state.x, given.x))

    tile, values = jax.lax.scan(go_to, _Tile(state, stages[0], jnp.int32(0), False), stages[1:])
    state = _join(tile.state, given)
    return state, values, _measure(objective, state.x), jnp.stack([tile.computed, tile.repeats])


def _skip_blocks(tile: _Tile, end: Array) -> _Tile:
    """Cells at rest, or in a cycle that fits into a block, would only do the same again."""
    skipped = jnp.where(tile.repeats, (end - tile.count) // _BLOCK * _BLOCK, 0)
    # A cell that was above the bar in the last block would be so in each skipped one.
    notes = tile.state.notes + jnp.where(tile.state.notes > tile.count - _BLOCK, skipped, 0)
    return tile._replace(state=tile.state._replace(notes=notes), count=tile.count + skipped)


def _run_block(take_steps: Function, stops: bool, tile: _Tile, end: Array) -> _Tile:
    before, length = tile.state, jnp.minimum(end - tile.count, _BLOCK)
    after = take_steps(before, tile.count, tile.count + length)
    stopped = stops & (after.notes <= tile.count)  # its memory no longer matters
    same = _unchanged(before.x, after.x) & (stopped | _unchanged(before.memory, after.memory))
    repeats = tile.repeats | ((length == _BLOCK) & same.all())
    return _Tile(after, tile.count + length, tile.computed + length, repeats)


def _measure(objective: Objective, x: Point) -> Array:
    return jax.vmap(functools.partial(measure, objective), out_axes=1)(x)


def _unchanged(before: Any, after: Any) -> Array:
    same = jnp.array(True)
    for a, b in zip(jax.tree.leaves(before), jax.tree.leaves(after), strict=True):
        same &= ((a == b) | (a != a) & (b != b)).all(tuple(range(1, a.ndim)))
    return same


def _watched_step(
    problem: Problem, stops: bool, cheap_sums: bool, cell: Any, count: Array, state: State
) -> State:
    """One cell's step. It notes its last step above the bar, and stays where `descend` stops."""
    (objective, rule), (settings, bar) = problem, cell
    scale = 1 if bar.scale is None else bar.scale

    def watcher(last: Array, x: Point, value: Array, gradient: Point) -> tuple[Any, Any, None]:
        slopes = [g.astype(bar.square.dtype) for g in jax.tree.leaves(gradient)]
        # 0 · g is NaN unless g is finite, and so is any sum that holds it.
        if cheap_sums:
            squares = sum(((scale * g) ** 2).sum() for g in slopes)
            probe = sum((0 * g).sum() for g in slopes)
        else:
            probe = squares = sum(((scale * g) ** 2 + 0 * g).sum() for g in slopes)
        above, lost = squares > bar.square, jnp.isnan(probe + 0 * value)
        if stops:
            above &= ~lost
        return jnp.where(above, count + 1, last), ~above if stops else lost, None

    return step(objective, rule.varied(settings), watcher, state)[0]


def _over_cells(cell_step: Function, cells: Any, count: Array, state: State) -> Any:
    axes = jax.tree.map(lambda leaf: 0 if leaf.ndim else None, state)
    return jax.vmap(cell_step, (0, None, axes), axes)(cells, count, state)


def _scan_block(tile_step: Function, stride: int, state: State, count: Array, end: Array) -> Any:
    def body(carry: Any) -> Any:
        return (carry[0] + stride, tile_step(*carry)), None

    return scan(body, (count, state), _BLOCK // stride, active=lambda c: c[0] < end)[0][1]


def _array_steps(cell_step: Function, cells: Any, state: State, count: Array, end: Array) -> Any:
    return _scan_block(functools.partial(_over_cells, cell_step, cells), 1, state, count, end)


def _scalar_steps(cell_step: Function, cells: Any, parts: State, count: Array, end: Array) -> Any:
    # Each of two steps writes over the other's input, which saves copying the state.
    def two_steps(count: Array, parts: State) -> Any:
        once = in_one_loop(_over_cells(cell_step, cells, count, parts))
        twice = _over_cells(cell_step, cells, count + 1, once)
        return in_one_loop(jax.tree.map(functools.partial(jnp.where, count + 1 < end), twice, once))

    return _scan_block(two_steps, 2, parts, count, end)


def _scalar_program(cell_step: Function, cells: Any, state: State) -> Any:
    """One cell's step, traced, or None if it has an operation that cannot be unrolled."""
    inputs = cells, jnp.int32(0), state
    one_cell = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape[1:], leaf.dtype), inputs)
    program = jax.make_jaxpr(cell_step)(*one_cell)
    return program if count_operations(program.jaxpr) < math.inf else None


def _scalar_step(program: Any, minus_zero: Array, cell: Any, count: Array, parts: State) -> Any:
    scalars = run_unrolled(program, minus_zero, jax.tree.leaves((cell, count, parts)))
    return jax.tree.unflatten(jax.tree.structure(parts), scalars)


def _split(state: State) -> Any:
    """Each array becomes a list of its components, with one number for each cell."""
    return jax.tree.map(lambda a: list(a.reshape(len(a), -1).T) if a.ndim > 1 else a, state)


def _join(parts: Any, like: Any) -> Any:
    return jax.tree.map(lambda whole, part: _stacked(part).reshape(whole.shape), like, parts)


def _stacked(part: Any) -> Array:
    return jnp.stack(part, 1) if isinstance(part, list) else part
