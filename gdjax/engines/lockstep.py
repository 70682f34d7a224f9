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


def start_tiles(problem: Problem, settings: Settings, x: Point) -> Any:
    """The first state, and the value and gradient norm there."""
    return jax.lax.map(lambda tile: _start(problem, *tile), (settings, x))


def advance_tiles(problem: Problem, minus_zero: Array, *tiles: Any, **options: Any) -> Any:
    """`tiles` are the settings, the bar, the state and the marks, each with a row for each tile."""
    return jax.lax.map(lambda tile: _advance(problem, minus_zero, *tile, **options), tiles)


def _start(problem: Problem, settings: Settings, x: Point) -> tuple[State, Array]:
    objective, rule = problem
    first = _measure(objective, x)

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
    return state._replace(notes=jnp.zeros(first.shape[1], jnp.int32)), first


def _advance(
    problem: Problem,
    minus_zero: Array,
    settings: Settings,
    bar: Bar,
    first: State,
    marks: Array,
    stops: bool,
    unroll: bool,
) -> tuple[State, Array, Array, Array]:
    """Steps from the first of `marks` through the others.

    Returns the state, the value at each mark, the last measures, and a tally. Once a block of
    steps leaves every cell as it was, later blocks are skipped: the tally holds how many steps
    were computed, and whether that point was reached.
    """
    objective, cells = problem[0], (settings, bar)
    cell_step = functools.partial(_watched_step, problem, stops, unroll)
    program = _scalar_program(cell_step, cells, first) if unroll else None
    if program is None:
        state, take_steps = first, functools.partial(_array_steps, cell_step, cells)
    else:
        unrolled = jax.jit(functools.partial(_scalar_step, program, minus_zero))
        state, take_steps = _split(first), functools.partial(_scalar_steps, unrolled, cells)

    def stretch(carry: Any, end: Array) -> tuple[Any, Array]:
        def block(carry: Any) -> Any:
            state, count, repeats, computed = carry
            skipped = repeats * ((end - count) // _BLOCK * _BLOCK)
            state = state._replace(notes=state.notes + skipped * (state.notes > count - _BLOCK))
            count += skipped
            length = jnp.minimum(end - count, _BLOCK)
            after = take_steps(state, count, count + length)
            stopped = stops & (after.notes <= count)  # its memory no longer matters
            same = _unchanged(state.x, after.x) & (stopped | _unchanged(state.memory, after.memory))
            repeats |= (length == _BLOCK) & same.all()
            return after, count + length, repeats, computed + length

        carry = jax.lax.while_loop(lambda carry: carry[1] < end, block, carry)
        return carry, jax.vmap(objective.value)(_join(carry[0].x, first.x))

    start = state, marks[0], False, jnp.int32(0)
    (state, _, repeats, computed), values = jax.lax.scan(stretch, start, marks[1:])
    state = _join(state, first)
    return state, values, _measure(objective, state.x), jnp.stack([computed, repeats])


def _measure(objective: Objective, x: Point) -> Array:
    return jax.vmap(functools.partial(measure, objective), out_axes=1)(x)


def _unchanged(before: Any, after: Any) -> Array:
    same = jnp.array(True)
    for a, b in zip(jax.tree.leaves(before), jax.tree.leaves(after), strict=True):
        same &= ((a == b) | (a != a) & (b != b)).all(tuple(range(1, a.ndim)))
    return same


def _watched_step(
    problem: Problem, stops: bool, unroll: bool, cell: Any, count: Array, state: State
) -> State:
    """One cell's step. It notes its last step above the bar, and stays where `descend` stops."""
    (objective, rule), (settings, bar) = problem, cell
    scale = 1 if bar.scale is None else bar.scale

    def watcher(last: Array, x: Point, value: Array, gradient: Point) -> tuple[Any, Any, None]:
        # 0 · g is NaN unless g is finite. Over arrays a sum is dear, so one serves both ends.
        pairs = [((scale * g) ** 2, 0 * g) for g in jax.tree.leaves(gradient)]
        if unroll:
            squares, zeros = (sum(t.sum() for t in terms) for terms in zip(*pairs, strict=True))
        else:
            squares = zeros = sum((square + zero).sum() for square, zero in pairs)
        above, lost = squares > bar.square, jnp.isnan(zeros + 0 * value)
        stay = lost | ~above if stops else lost
        return jnp.where(~stay if stops else above, count + 1, last), stay, None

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
