"""Cuts data into batches, epoch after epoch, on a second thread while the first one steps."""

from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np

from gdjax.engines.compiling import run_compiled
from gdjax.engines.devices import with_this_threads_settings
from gdjax.inputs import Array

Data = tuple[Array, ...]


def batch_stacks(
    data: Data, size: int, most: int, random: np.random.Generator | None
) -> Generator[Data, None, None]:
    """Stacks of up to `most` batches. An epoch ends with its short batch, if it has one."""
    numbers = _row_numbers(len(data[0]), size, most, random)

    def gather_next() -> Data:
        stack: Data = jax.block_until_ready(run_compiled(_gather, data, next(numbers)))
        return stack

    with ThreadPoolExecutor(1) as helper:
        upcoming = helper.submit(with_this_threads_settings(gather_next))
        while True:
            ready, upcoming = upcoming, helper.submit(with_this_threads_settings(gather_next))
            yield ready.result()


def _row_numbers(
    rows: int, size: int, most: int, random: np.random.Generator | None
) -> Iterator[Array]:
    while True:
        order = np.arange(rows) if random is None else random.permutation(rows)
        full, short = np.split(order, [rows - rows % size])
        yield from np.split(full.reshape(-1, size), range(most, rows // size, most))
        if short.size:
            yield short[None]


def _gather(data: Data, numbers: Array) -> Data:
    return tuple(jnp.take(array, numbers, axis=0, mode="clip") for array in data)
