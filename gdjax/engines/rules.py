"""The two ways to take a step: the lesson's signed step size, or an optax optimizer."""

from typing import Any, NamedTuple, TypeAlias

import jax

from gdjax.engines.objective import Objective
from gdjax.engines.tracing import Snapshot, snapshot
from gdjax.inputs import Array, Function, Point, as_number
from gdjax.lesson import gradient_step, rounded


class FixedStep(NamedTuple):
    step_size: Any

    def start(self, x: Point) -> tuple[()]:
        return ()

    def varied(self, settings: dict[str, Any]) -> "FixedStep":
        return self._replace(**settings)

    def __call__(self, x: Point, gradient: Point, memory: Any, *_: Any) -> tuple[Point, Any]:
        return gradient_step(x, gradient, self.step_size), memory


class OptaxStep(NamedTuple):
    settings: dict[str, Any]  # hyperparameters that can change without compiling again
    init: Snapshot
    update: Snapshot

    def start(self, x: Point) -> Any:
        return self.init(self.settings, x)

    def varied(self, settings: dict[str, Any]) -> "OptaxStep":
        return self._replace(settings=self.settings | settings)

    def __call__(self, x: Point, gradient: Point, memory: Any, *extra: Any) -> tuple[Point, Any]:
        """`extra` is what a line search needs: the value, the objective and the batch."""
        updates, memory = self.update(self.settings, x, gradient, memory, *extra)
        return jax.tree.map(lambda a, u: a + rounded(u.astype(a.dtype)), x, updates), memory


Rule: TypeAlias = FixedStep | OptaxStep


def as_rule(step_size: Any, optimizer: Any, objective: Objective, x: Point, *batch: Array) -> Rule:
    if (step_size is None) == (optimizer is None):
        raise ValueError(
            "Give exactly one of step_size and optimizer: "
            "step_size=-0.01, or optimizer=optax.sgd(0.01)."
        )
    if optimizer is None:
        return FixedStep(as_number(step_size, "step_size"))
    return optax_rule(lambda: optimizer, {}, objective, x, *batch)


def optax_rule(
    factory: Function, settings: dict[str, Any], objective: Objective, x: Point, *batch: Array
) -> OptaxStep:
    """The rule of the optimizer `factory(**settings)`."""
    import optax

    def build(settings: dict[str, Any]) -> Any:
        optimizer = factory(**settings)
        if not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
            raise TypeError(
                "optimizer must be an optax optimizer with its settings, such as "
                f"optax.adam(0.01), not a {type(optimizer).__name__}."
            )
        return optax.with_extra_args_support(optimizer)

    def update(settings: Any, x: Point, g: Point, memory: Any, *extra: Any) -> Any:
        value, objective, batch = extra
        value_fn = _for_line_search(objective, batch)
        return build(settings).update(g, memory, x, value=value, grad=g, value_fn=value_fn)

    def trace_update(init: Snapshot) -> Snapshot:
        value = objective.value.program.outputs
        return snapshot(update, settings, x, x, init.program.outputs, value, objective, batch)

    init = snapshot(lambda settings, x: build(settings).init(x), settings, x)
    step = trace_update(init)
    # Some states widen on their first update, and a scan needs them to keep one type.
    widened = step.program.outputs[1]
    if _types(widened) != _types(init.program.outputs):
        narrow = init
        init = snapshot(lambda *inputs: _cast(narrow(*inputs), widened), settings, x)
        step = trace_update(init)
    return OptaxStep(settings, init, step)


def _types(tree: Any) -> list[Any]:
    return [(leaf.shape, leaf.dtype) for leaf in jax.tree.leaves(tree)]


def _cast(tree: Any, like: Any) -> Any:
    return jax.tree.map(lambda a, b: jax.numpy.full(b.shape, a, b.dtype), tree, like)


def _for_line_search(objective: Objective, batch: tuple[Array, ...]) -> Function:
    """The objective's value, whose derivative is the run's own gradient, even a manual one."""

    def value(x: Point) -> Array:
        return objective.value(x, *batch)

    if objective.gradient is None:
        return value

    def value_and_slope(points: tuple[Point], directions: tuple[Point]) -> tuple[Array, Array]:
        height, gradient = objective(*points, *batch)
        products = jax.tree.map(lambda g, d: (g * d).sum(), gradient, *directions)
        return height, jax.tree.reduce(jax.numpy.add, products).astype(height.dtype)

    with_gradient = jax.custom_jvp(value)
    with_gradient.defjvp(value_and_slope)
    return with_gradient
