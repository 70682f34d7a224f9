"""Cuts a sweep to suit the device: cells into tiles, and tiles into groups, one for each call."""

import math
import os
from typing import Any, NamedTuple

from gdjax.engines.objective import Objective
from gdjax.engines.rules import OptaxStep, Rule
from gdjax.engines.unrolling import count_operations

# Sizes of the largest array in a tile or a group, in numbers
_FIRST_LEVEL_CACHE, _CPU_TILE, _GPU_TILE, _GROUP = 4000, 2**20, 2**22, 2**18
_LEAST_WIDTH, _MATRIX_WIDTH, _MOST_TILES_IN_A_GROUP = 32, 64, 16


class Plan(NamedTuple):
    width: int  # cells in a tile
    tiles: int
    groups: int
    tiles_per_group: int
    threads: int
    unroll: bool
    skip_passes: tuple[str, ...]  # of XLA's compiler


def plan_tiles(objective: Objective, rule: Rule, size: int, count: int, devices: list[Any]) -> Plan:
    """Sizes are rounded up, so that a grid of a slightly different size compiles nothing."""
    program, on_cpu = objective.value.program, devices[0].platform == "cpu"
    largest = max(size, program.largest_array)
    # Each unrolled operation takes about 3 ms to compile, and only many cells earn that back.
    unroll = on_cpu and _step_cost(objective, rule, size) <= (400 if count >= 1000 else 120)
    if not on_cpu:
        width = _GPU_TILE // largest
    elif unroll:  # just over a power of two: vectors 4 KB apart compete for the same cache lines
        width = 1032 if size <= 8 else 264
    elif any(equation.primitive.name == "dot_general" for equation in program.equations()):
        # A matrix is read once for the whole tile, which outweighs staying in the cache.
        width = max(_FIRST_LEVEL_CACHE // largest, min(_MATRIX_WIDTH, _CPU_TILE // largest))
    else:
        width = _FIRST_LEVEL_CACHE // largest
    enough = max(_LEAST_WIDTH, _power_of_two(count / len(devices)))
    width = len(devices) * max(1, min(width, enough))
    tiles = math.ceil(count / width)
    # One CPU device runs a small program on one core, so groups are spread over threads.
    cores = (os.cpu_count() or 1) if on_cpu and len(devices) == 1 else 1
    threads = min(tiles, cores)
    most = _power_of_two(min(_MOST_TILES_IN_A_GROUP, _GROUP / (size * width)))
    groups = min(tiles, threads * math.ceil(tiles / (threads * most)))
    unwanted = {
        "cpu-parallel-task-assigner": threads == cores > 1,  # the cores are busy already
        "tree_reduction_rewriter": on_cpu and largest < _FIRST_LEVEL_CACHE,  # it slows short sums
    }
    skip_passes = tuple(name for name, skip in unwanted.items() if skip)
    return Plan(width, tiles, groups, _power_of_two(tiles / groups), threads, unroll, skip_passes)


def _power_of_two(least: float) -> int:
    return 1 << (math.ceil(least) - 1).bit_length()


def _step_cost(objective: Objective, rule: Rule, size: int) -> float:
    """Scalar operations, roughly: a gradient is two values, and the rest eight a component."""
    value = count_operations(objective.value.program.jaxpr)
    gradient = objective.gradient
    slopes = 2 * value if gradient is None else count_operations(gradient.program.jaxpr)
    update = count_operations(rule.update.program.jaxpr) if isinstance(rule, OptaxStep) else 0
    return value + slopes + update + 8 * size
