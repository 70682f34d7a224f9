"""A bounded cache of compiled programs, keyed on the snapshots and shapes that they take."""

import functools
from collections.abc import Hashable
from typing import Any

import jax

from gdjax._runtime.devices import LARGE, on_device, usable_devices
from gdjax._runtime.tracing import under_transformation
from gdjax._types import Function

CpuOptions = tuple[tuple[str, Hashable], ...]  # for the compiler, as names and values

CACHED_PROGRAMS = 96
ONE_CORE: CpuOptions = (("xla_disable_hlo_passes", "cpu-parallel-task-assigner"),)
# It compiles a quarter sooner. It also rounds as Python does, since it seldom fuses operations.
UNOPTIMISED: CpuOptions = (("xla_backend_optimization_level", 0),)
# XLA's older code generator, where there still is one, compiles a small loop a third sooner.
OLDER_GENERATOR: CpuOptions = (
    (("xla_cpu_use_fusion_emitters", False),) if jax.__version_info__ < (0, 11) else ()
)
# Keeps numbers under 2.2e-308, as Python does, where XLA would flush them to 0.
# The compiler has no way to ask whether it knows an option, so the version decides.
_CPU_OPTIONS: CpuOptions = (("xla_cpu_ftz", False),) if jax.__version_info__ >= (0, 10) else ()


@functools.lru_cache(maxsize=CACHED_PROGRAMS)
def _compiled(
    function: Function, structure: Any, _types: Hashable, options: Any, compiler_options: Any
) -> Function:
    def flat(*leaves: object) -> object:
        return function(*structure.unflatten(leaves), **dict(options))

    return jax.jit(flat, compiler_options=dict(compiler_options) or None)


def _look_up(
    function: Function, inputs: object, options: dict[str, Hashable], for_cpu: CpuOptions = ()
) -> Function:
    leaves, structure = jax.tree.flatten(inputs)
    types = tuple([(getattr(a, "shape", ()), getattr(a, "dtype", None)) for a in leaves])
    compiler_options = _CPU_OPTIONS + for_cpu if usable_devices()[0].platform == "cpu" else ()
    return _compiled(function, structure, types, tuple(options.items()), compiler_options)


def run_compiled(function: Function, *inputs: object, **options: Hashable) -> Any:
    """Calls one of the kit's functions, compiled. `options` are fixed at compile time."""
    if under_transformation():
        return function(*inputs, **options)
    return _look_up(function, inputs, options)(*jax.tree.leaves(inputs))


def bind_compiled(
    function: Function, shared: object, for_cpu: CpuOptions = (), **options: Hashable
) -> Function:
    """`function(shared, ...)` for many calls, with further inputs of one shape each time."""
    compiled: list[Function] = []
    constants = jax.tree.leaves(shared)

    def call(*inputs: object) -> object:
        if not compiled:
            compiled.append(_look_up(function, (shared, *inputs), options, for_cpu))
            if any(getattr(leaf, "size", 1) >= LARGE for leaf in constants):
                constants[:] = on_device(constants)
        return compiled[0](*constants, *jax.tree.leaves(inputs))

    return call


def call(function: Function, *inputs: object) -> object:
    """With `run_compiled`, runs a snapshot by itself."""
    return function(*inputs)
