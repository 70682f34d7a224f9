"""Where arrays live and work runs."""

import math
from typing import Any, TypeVar, cast

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from gdjax.inputs import CONFIG, Array, Function

_Tree = TypeVar("_Tree")


def on_device(tree: _Tree) -> _Tree:
    """Moves large host arrays once, so that repeated calls do not copy them again."""
    if all(getattr(leaf, "size", 1) < 1024 for leaf in jax.tree.leaves(tree)):
        return tree
    return cast(_Tree, jax.device_put(tree))


def aligned_empty(shape: tuple[int, ...], dtype: Any) -> Array:
    """A host array that JAX can use on a CPU without copying it: it starts on a cache line."""
    size = math.prod(shape) * dtype.itemsize
    raw = np.empty(size + 64, np.uint8)
    return raw[-raw.ctypes.data % 64 :][:size].view(dtype).reshape(shape)


def aligned_copy(array: Array) -> Array:
    copy = aligned_empty(array.shape, array.dtype)
    copy[...] = array
    return copy


def usable_devices() -> list[Any]:
    """The one device that the user has chosen, or else all of the default kind."""
    chosen = CONFIG.jax_default_device
    return jax.devices(chosen) if chosen is None or isinstance(chosen, str) else [chosen]


def placing(devices: list[Any], shared: _Tree) -> tuple[Function, _Tree]:
    """A function that splits arrays' second axes over the devices, and `shared` on each of them."""
    if len(devices) == 1:
        return lambda arrays: arrays, on_device(shared)
    mesh = Mesh(np.array(devices), ("cells",))
    split = NamedSharding(mesh, PartitionSpec(None, "cells"))
    everywhere = NamedSharding(mesh, PartitionSpec())
    return lambda arrays: jax.device_put(arrays, split), jax.device_put(shared, everywhere)


def with_this_threads_settings(work: Function) -> Function:
    """`jax.default_device` and `jax.enable_x64` hold for one thread. This carries them over."""
    device, x64 = CONFIG.jax_default_device, CONFIG.jax_enable_x64

    def there(*inputs: Any) -> Any:
        with jax.default_device(device), jax.enable_x64(x64):
            return work(*inputs)

    return there
