"""A bounded cache of compiled programs, keyed on the snapshots and shapes that they take."""

import contextlib
import functools
from collections.abc import Hashable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax

from gdjax._runtime.devices import LARGE, on_device, usable_devices, with_this_threads_settings
from gdjax._runtime.tracing import under_transformation
from gdjax._types import Function

CpuOptions = tuple[tuple[str, Hashable], ...]  # for the compiler, as names and values

CACHED_PROGRAMS = 96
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
    function: Function,
    shared: object,
    for_cpu: CpuOptions = (),
    meanwhile: Function | None = None,
    **options: Hashable,
) -> Function:
    """`function(shared, ...)` for many calls, with further inputs of one shape each time.

    If it has to be compiled, `meanwhile` runs on another core, to compile what is needed next.
    """
    compiled: list[Function] = []
    constants = jax.tree.leaves(shared)

    def call(*inputs: object) -> object:
        leaves = jax.tree.leaves(inputs)
        if not compiled:
            misses = _compiled.cache_info().misses
            compiled.append(_look_up(function, (shared, *inputs), options, for_cpu))
            if any(getattr(leaf, "size", 1) >= LARGE for leaf in constants):
                constants[:] = on_device(constants)
            if meanwhile is not None and _compiled.cache_info().misses > misses:
                compiled[0].lower(*constants, *leaves)  # type: ignore[attr-defined]
                with ThreadPoolExecutor(1) as pool:  # only now, since lowering holds Python's lock
                    with contextlib.suppress(RuntimeError):  # no thread starts while Python exits
                        pool.submit(with_this_threads_settings(meanwhile))
                    return compiled[0](*constants, *leaves)
        return compiled[0](*constants, *leaves)

    return call


def call(function: Function, *inputs: object) -> object:
    """With `run_compiled`, runs a snapshot by itself."""
    return function(*inputs)
