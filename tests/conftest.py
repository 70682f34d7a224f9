import contextlib
import importlib.util
import sys

import jax
import matplotlib
import pytest

import gdjax  # noqa: F401  (turns on 64-bit mode before any test makes an array)

matplotlib.use("Agg")

_compiled = []
jax.monitoring.register_event_duration_secs_listener(
    lambda event, seconds, **_: event.endswith("backend_compile_duration") and _compiled.append(1)
)


def pytest_runtest_setup(item):
    if item.get_closest_marker("linux") and sys.platform != "linux":
        pytest.skip("needs Linux")
    if item.get_closest_marker("torch") and not importlib.util.find_spec("torch"):
        pytest.skip("needs the torch extra")


@pytest.fixture
def compilations():
    """`with compilations() as count:` leaves the number of XLA compilations in `count[0]`."""

    @contextlib.contextmanager
    def counting():
        count, before = [], len(_compiled)
        yield count
        count.append(len(_compiled) - before)

    return counting
