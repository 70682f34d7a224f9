"""A bounded cache of compiled programs, keyed on the snapshots and shapes that they take."""

import functools
from typing import Any

import jax

from gdjax.engines.tracing import under_transformation
from gdjax.inputs import Function

CACHED_PROGRAMS = 96
# Keeps numbers under 2.2e-308, as Python does, where XLA would flush them to 0.
_OPTIONS = {"xla_cpu_ftz": False}


class Kernel:
    """`function` compiled for one structure of inputs, and how fast it last ran."""

    def __init__(
        self, function: Function, structure: Any, skip_passes: tuple[str, ...] = (), **options: Any
    ) -> None:
        def flat(*leaves: Any) -> Any:
            return function(*structure.unflatten(leaves), **options)

        skipped = {"xla_disable_hlo_passes": ",".join(skip_passes)} if skip_passes else {}
        self.jitted = jax.jit(flat, compiler_options=_OPTIONS | skipped)
        self.seconds_per_step: float | None = None

    def __call__(self, *inputs: Any) -> Any:
        return self.jitted(*jax.tree.leaves(inputs))


@functools.lru_cache(maxsize=CACHED_PROGRAMS)
def _cached(function: Function, structure: Any, _types: Any, options: Any) -> Kernel:
    return Kernel(function, structure, **dict(options))


def kernel(function: Function, *inputs: Any, **options: Any) -> Kernel:
    """The compiled form of one of the kit's functions. `options` are fixed at compile time."""
    leaves, structure = jax.tree.flatten(inputs)
    types = tuple([(getattr(a, "shape", ()), getattr(a, "dtype", None)) for a in leaves])
    return _cached(function, structure, types, tuple(options.items()))


def run_compiled(function: Function, *inputs: Any, **options: Any) -> Any:
    if under_transformation():
        return function(*inputs, **options)
    return kernel(function, *inputs, **options)(*inputs)


def call(function: Function, *inputs: Any) -> Any:
    """With `run_compiled`, runs a snapshot by itself."""
    return function(*inputs)
