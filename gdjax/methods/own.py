"""A user's own loop, written as a generator, as a method."""

import dataclasses
import inspect
from collections.abc import Iterator
from typing import Self

import numpy as np

from gdjax._types import Function, OwnMethod, Point, Vector
from gdjax.messages import say
from gdjax.methods.method import Method
from gdjax.objective.forms import Form, ListWatch
from gdjax.objective.state import Reach
from gdjax.points import flatten, shaped_like, unflatten
from gdjax.python_loop import Loop

_RATES = ("learning_rate", "lr", "rate", "step_size")


def is_own_method(function: Function) -> bool:
    """Tells `mine(x, f, gradient)` from a maker of optimizers, such as `optax.adam`."""
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:
        return False
    needed = [
        p.name for p in parameters if p.default is p.empty and p.kind is p.POSITIONAL_OR_KEYWORD
    ]
    return inspect.isgeneratorfunction(function) or (
        len(needed) >= 3 and "learning_rate" not in needed
    )


@dataclasses.dataclass(frozen=True)
class GeneratorMethod(Method):
    function: OwnMethod
    settings: dict[str, float] = dataclasses.field(default_factory=dict)

    def varied(self, **settings: float) -> Self:
        return dataclasses.replace(self, settings=self.settings | settings)

    def _own_rate(self) -> tuple[str, float] | None:
        parameters = inspect.signature(self.function).parameters
        given = {name: parameter.default for name, parameter in parameters.items()} | self.settings
        found = ((name, given[name]) for name in _RATES if name in given)
        return next(
            ((name, rate if isinstance(rate, int | float) else 1.0) for name, rate in found), None
        )

    @property
    def rate(self) -> tuple[str, float] | None:
        """It has one if it takes a keyword such as `learning_rate`. A `step_size` is signed."""
        found = self._own_rate()
        return (found[0], -found[1]) if found and found[0] == "step_size" else found

    def setting_for(self, rate: Vector | float) -> dict[str, Vector | float]:
        return {name: -rate if name == "step_size" else rate for name in super().setting_for(rate)}

    @property
    def asks_for_hessian(self) -> bool:
        return "hessian" in inspect.signature(self.function).parameters

    def run(self, loop: Loop) -> str:
        form = loop.objective.form
        if form.has_lists:  # like f, it gets lists if it works on them, and else arrays
            try:
                with Reach(self.function).trial():
                    next(self._points(loop, form, ListWatch()), None)
            except (TypeError, AttributeError, ValueError):
                form = form.all_as("numpy")
            loop.calls = [0, 0]
        for x in self._points(loop, form, None):
            if not loop.arrive(x):
                return ""
        return say("The method ended its loop.")

    def _points(self, loop: Loop, form: Form, lists: ListWatch | None) -> Iterator[Vector]:
        like = loop.objective.x

        def read(x: Point) -> Vector:
            return np.asarray(flatten(shaped_like(like, x, say("The method's point"), "x0")))

        def gradient(x: Point) -> Point:
            is_array = (
                isinstance(x, np.ndarray) and form.has_lists
            )  # the method has moved on to arrays
            return (form.all_as("numpy") if is_array else form).give(
                unflatten(loop.gradient(read(x)), like), lists
            )

        given: dict[str, object] = dict(self.settings)
        if self.asks_for_hessian:
            given["hessian"] = lambda x: loop.hessian(read(x))
        start = form.give(unflatten(loop.start, like), lists)
        points = self.function(start, lambda x: loop.value(read(x)), gradient, **given)
        if not isinstance(points, Iterator):
            raise TypeError(
                say("A method of your own must be a generator: yield x after each step.")
            )
        return map(read, points)
