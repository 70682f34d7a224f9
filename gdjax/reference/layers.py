"""What the leaves of a network show: units that are twins, get no gradient, or saturate."""

import math
from collections.abc import Iterator

import jax
import numpy as np

from gdjax._runtime.jaxprs import all_equations
from gdjax._types import Point, Vector
from gdjax.objective import Objective
from gdjax.points import flatten, leaf_slices


def is_network(x: Point) -> bool:
    """Whether the point looks like layers of weights, whose loss has no one minimum to reach."""
    leaves = jax.tree.leaves(x)
    matrices, vectors = (
        sum(leaf.ndim >= rank and leaf.size > 1 for leaf in leaves) for rank in (2, 1)
    )
    return (
        matrices >= 2
        or (matrices == 1 and vectors >= 2 and len(leaves) > 2)
        or sum(leaf.size > 7 for leaf in leaves) >= 3
    )


def _fan(leaf: Vector) -> int:
    """About how many inputs each unit of this layer has."""
    return 1 if leaf.ndim < 2 else round(math.sqrt(leaf.size))


def other_starts(x: Point) -> Iterator[Vector]:
    """For a network, fresh small weights. Otherwise the start, nudged further and further."""
    start, random = np.asarray(flatten(x)), np.random.default_rng(0)
    if is_network(x):
        spreads = flatten(
            [
                np.full(a.shape, 1 / math.sqrt(_fan(a)) if a.ndim > 1 else 0.1)
                for a in jax.tree.leaves(x)
            ]
        )
        yield from (
            (spreads * boost * random.normal(size=start.size)).astype(start.dtype)
            for boost in (1, 2, 3)
        )
        return
    size = np.where(start != 0, abs(start), 1)
    for share, kept in ((0.01, 1), (0.2, 1), (0.1, 0.1), (1, 1)):
        moved = kept * start + share * size * random.normal(size=start.size)
        # Three digits, so that a remedy can print it exactly.
        yield np.array(
            [float(f"{a:.3g}") for a in moved] if start.size <= 32 else moved, start.dtype
        )


def twin_leaves(x: Point) -> list[str]:
    """The leaves in which most units have an exact twin. Twins get the same gradient for ever."""
    names = []
    for name, leaf in zip(leaf_slices(x), jax.tree.leaves(x), strict=True):
        for axis in range(leaf.ndim) if leaf.ndim > 1 and leaf.size <= 10**6 else ():
            units = np.moveaxis(np.asarray(leaf), axis, 0).reshape(leaf.shape[axis], -1)
            if (
                len(units) > 1
                and count_distinct(units @ np.cos(np.arange(units.shape[1]))) <= len(units) / 2
            ):
                names.append(name)
                break
    return names


def count_distinct(values: Vector) -> int:
    values = np.sort(values)
    close = np.sqrt(np.finfo(values.dtype).eps) * abs(values[1:])
    return 1 + int((np.diff(values) > close).sum())


def silent_leaves(x: Point, gradient: Vector) -> list[str]:
    """The leaves in which nearly every component has a gradient of exactly 0."""
    slices = leaf_slices(x)
    return [
        name
        for name, part in slices.items()
        if len(slices) > 1 and (gradient[part] == 0).mean() >= 0.85
    ]


def largest_gain(x: Point) -> tuple[str, float]:
    """The leaf that multiplies its inputs most, and by about how much. Near 1 is healthy."""
    gains = [
        math.sqrt(np.mean(np.square(leaf, dtype=float)) * _fan(leaf)) for leaf in jax.tree.leaves(x)
    ]
    return list(leaf_slices(x))[int(np.argmax(gains))], max(gains)


def can_saturate(objective: Objective) -> bool:
    """Whether the function has a sigmoid or a tanh in it."""
    if objective.traced is None:
        words = objective.f.reach.words
        return bool(words & {"tanh", "sigmoid", "expit"}) or (
            "exp" in words and not words & {"maximum", "relu"}
        )
    names = {
        equation.primitive.name for equation in all_equations(objective.traced.value.program.jaxpr)
    }
    return bool(names & {"tanh", "logistic"}) or {"exp", "div", "neg"} <= names
