"""Cuts data into batches, epoch after epoch, on a second thread while the first one steps."""

import collections
from collections.abc import Generator, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor

import numpy as np

from gdjax.engines.devices import aligned_empty
from gdjax.inputs import Array

Data = tuple[Array, ...]
_STACKS_AHEAD = 2


def batch_stacks(
    data: Data, size: int, most: int, epochs: int, random: np.random.Generator | None
) -> Generator[Data, None, None]:
    """Stacks of up to `most` batches. An epoch ends with its short batch, if it has one."""
    rows = len(data[0])
    # One thread both shuffles and gathers: a second would take the stepping thread's core.
    with ThreadPoolExecutor(1) as helper:
        waiting: collections.deque[Future[Data]] = collections.deque()
        for order in _orders(rows, epochs, random, helper):
            full, short = np.split(order, [rows - rows % size])
            stacks = np.split(full.reshape(-1, size), range(most, rows // size, most))
            if short.size:
                stacks.append(short[None])
            for numbers in stacks:
                waiting.append(helper.submit(_gather, data, numbers))
                if len(waiting) > _STACKS_AHEAD:
                    yield waiting.popleft().result()
        yield from (stack.result() for stack in waiting)


def _orders(
    rows: int, epochs: int, random: np.random.Generator | None, helper: Executor
) -> Iterator[Array]:
    """Each epoch's order of rows, drawn while the one before is in use."""
    draw = np.arange if random is None else random.permutation
    upcoming = helper.submit(draw, rows)
    for left in reversed(range(epochs)):
        order = upcoming.result()
        if left:
            upcoming = helper.submit(draw, rows)
        yield order


def _gather(data: Data, numbers: Array) -> Data:
    # The default mode, "raise", would fill a temporary array first.
    return tuple(
        a.take(numbers, 0, aligned_empty(numbers.shape + a.shape[1:], a.dtype), "clip")
        for a in data
    )
