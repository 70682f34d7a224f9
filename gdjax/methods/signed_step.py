"""The lesson's own method: x + step_size · gradient. It never goes through optax."""

import dataclasses
from typing import Any, Self

import jax

from gdjax._types import Point, Vector
from gdjax.lesson import gradient_step
from gdjax.methods.method import Method
from gdjax.python_loop import Loop


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class SignedStep(Method):
    step_size: float
    maximize: bool = dataclasses.field(default=False, metadata={"static": True})

    is_traceable, work, memory_shapes = True, 16.0, ()

    def __call__(
        self, x: Point, gradient: Point, memory: object = (), *_: object
    ) -> tuple[Point, object]:
        # To maximise, the kit has turned f over. The step is still along f's own gradient.
        return gradient_step(
            x, gradient, -self.step_size if self.maximize else self.step_size
        ), memory

    def run(self, loop: Loop) -> str:
        x = loop.start
        while loop.arrive(x := self(x, loop.gradient_here())[0]):
            pass
        return ""

    def compiled(self, *_: object) -> Self:
        return self

    @property
    def is_plain_sgd(self) -> bool:
        return True

    def start(self, x: Point) -> tuple[()]:
        return ()

    def varied(self, **settings: float) -> Self:
        return dataclasses.replace(self, step_size=settings.get("step_size", self.step_size))

    @property
    def rate(self) -> tuple[str, float]:
        return "step_size", self.step_size if self.maximize else -self.step_size

    def setting_for(self, rate: Vector | float) -> dict[str, Any]:
        return {"step_size": rate if self.maximize else -rate}
