"""Cuts long work into short compiled calls, between which Ctrl-C and a progress bar get a turn."""

import threading
import time
from typing import Any

from gdjax.engines.compiling import Kernel

SECONDS_PER_CALL = 0.2
QUIET_SECONDS = 1.5


def steps_per_call(kernel: Kernel) -> int:
    if kernel.seconds_per_step is None:
        return 1
    return max(1, int(SECONDS_PER_CALL / kernel.seconds_per_step))


def note_pace(kernel: Kernel, steps: int, started: float) -> None:
    kernel.seconds_per_step = max(time.perf_counter() - started, 1e-7) / max(steps, 1)


class Progress:
    """A bar that appears, on a terminal or in a notebook, once the work has proved to be long."""

    def __init__(self, total: int, unit: str) -> None:
        self._total, self._unit, self._started = total, unit, time.perf_counter()
        self._bar: Any = None
        self._done, self._lock = 0, threading.Lock()

    def add(self, count: int) -> None:
        with self._lock:
            self._done += count
            if self._bar is not None:
                self._bar.update(count)
            elif self._done < self._total and time.perf_counter() - self._started > QUIET_SECONDS:
                from tqdm.auto import tqdm

                self._bar = tqdm(
                    total=self._total,
                    initial=self._done,
                    unit=self._unit,
                    unit_scale=True,
                    leave=False,
                    disable=None,
                )

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()
