"""A bounded cache of compiled programs, keyed on the snapshots and shapes that they take."""

import functools
from typing import Any, TypeVar, cast

import jax

from gdjax.engines.tracing import under_transformation
from gdjax.inputs import CONFIG, Function

_Tree = TypeVar("_Tree")
CACHED_PROGRAMS = 96
# Keeps numbers under 2.2e-308, as Python does, where XLA would flush them to 0.
_OPTIONS = {"xla_cpu_ftz": False}


class Kernel:
    """`function` compiled for one structure of inputs, and how fast it last ran."""

    def __init__(self, function: Function, structure: Any, options: dict[str, Any]) -> None:
        def flat(*leaves: Any) -> Any:
            return function(*structure.unflatten(leaves), **options)

        self.jitted = jax.jit(flat, compiler_options=_OPTIONS)
        self.seconds_per_step: float | None = None

    def __call__(self, *inputs: Any) -> Any:
        return self.jitted(*jax.tree.leaves(inputs))


@functools.lru_cache(maxsize=CACHED_PROGRAMS)
def _cached(function: Function, structure: Any, _types: Any, options: Any) -> Kernel:
    return Kernel(function, structure, dict(options))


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


def on_device(tree: _Tree) -> _Tree:
    """Moves large host arrays once, so that repeated calls do not copy them again."""
    if all(getattr(leaf, "size", 1) < 1024 for leaf in jax.tree.leaves(tree)):
        return tree
    return cast(_Tree, jax.device_put(tree))


def on_this_device(work: Function) -> Function:
    """`jax.default_device` holds for one thread. This carries it to another."""
    device = CONFIG.jax_default_device

    def there(*inputs: Any) -> Any:
        with jax.default_device(device):
            return work(*inputs)

    return there
