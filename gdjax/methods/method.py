"""What the driver asks of a method."""

import abc
from typing import Any, Protocol, Self

import jax
import jax.numpy as jnp

from gdjax._runtime.compiling import run_compiled
from gdjax._types import Array, Point, Rows, Vector
from gdjax.messages import say
from gdjax.objective import Traced
from gdjax.python_loop import Loop


class Update(Protocol):
    """A method as compiled code takes it: a pytree whose leaves are its settings."""

    @property
    def work(self) -> float: ...
    @property
    def memory_shapes(self) -> Any: ...

    def start(self, x: Point) -> Any:
        """The memory before the first step."""

    def varied(self, **settings: Array) -> Self: ...

    def __call__(
        self,
        x: Point,
        gradient: Point,
        memory: Any,
        value: Array,
        objective: Traced,
        batch: Rows,
        /,
    ) -> tuple[Point, Any]:
        """The next point and memory. Only a line search needs the last three."""


def first_memory(update: Update, x: Point) -> Any:
    """The memory before the first step. It is compiled apart, so a new f does not compile it."""
    is_empty = not jax.tree.leaves(update.memory_shapes)
    return update.memory_shapes if is_empty else run_compiled(_start, update, x)


def _start(update: Update, x: Point) -> Any:
    return firmly_typed(update.start(x))


def firmly_typed(memory: Any) -> Any:
    """JAX compiles again when a Python number in the state turns into an array."""
    return jax.tree.map(
        lambda a: a.astype(a.dtype) if a.weak_type else a, jax.tree.map(jnp.asarray, memory)
    )


class Method(abc.ABC):
    """A way to descend. Every method can run in a Python loop, and some can be compiled too."""

    is_traceable = False

    @property
    def is_plain_sgd(self) -> bool:
        """Whether each step is the gradient times a fixed rate, so that curvature predicts it."""
        return False

    @abc.abstractmethod
    def run(self, loop: Loop) -> str:
        """Steps from `loop.start`, and calls `loop.arrive` after each. May say why it gave up."""

    def compiled(self, x: Point, objective: Traced | None, *batch: Array) -> Update | None:
        return None

    def searches(self, x: Point) -> bool:
        """Whether it chooses points of its own to evaluate, as a line search does."""
        return False

    def require_batches(self) -> None:
        """Raises an error if it needs the same function at every step."""
        return

    def varied(self, **settings: float) -> Self:
        raise ValueError(say("This method has no settings to vary."))

    @property
    def rate(self) -> tuple[str, float] | None:
        """The name and value of the setting that scales its steps, if it has one.

        The value is positive if the method goes the right way. For an optimizer that hides its
        learning rate, it is a "factor" of 1.
        """
        return None

    def setting_for(self, rate: Vector | float) -> dict[str, Any]:
        """What `varied` takes to give the method this rate."""
        assert self.rate is not None
        return {self.rate[0]: rate}


def refuse_batches(name: str) -> None:
    raise ValueError(
        say(
            "{name} needs the same function at every step, so it cannot use batches. Leave out "
            "batch_size.",
            name=name,
        )
    )
