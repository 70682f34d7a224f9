"""Any optax optimizer, as a method."""

import dataclasses
import functools
import itertools
import time
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from gdjax._runtime.compiling import bind_compiled
from gdjax._runtime.tracing import Snapshot, snapshot
from gdjax._types import Array, Function, Point
from gdjax.lesson import rounded
from gdjax.messages import say
from gdjax.methods import line_search
from gdjax.methods.method import Method, firmly_typed, first_memory
from gdjax.points import flatten, unflatten
from gdjax.python_loop import Loop


class OptaxUpdate(NamedTuple):
    settings: dict[str, Array]  # those that a sweep can vary
    init: Snapshot
    update: Snapshot
    searches: tuple[None, ...]  # one item if it evaluates the objective itself; never a leaf

    @property
    def work(self) -> float:
        return self.update.program.work

    @property
    def memory_shapes(self) -> Any:
        return self.init.program.outputs

    def start(self, x: Point) -> Any:
        return self.init(self.settings, x)

    def varied(self, **settings: Array) -> Self:
        return self._replace(settings=self.settings | settings)

    def __call__(
        self, x: Point, gradient: Point, memory: Any, value: Array, *search: object
    ) -> tuple[Point, Any]:
        value = value.astype(self.update.program.inputs[4].dtype)
        updates, memory = self.update(
            self.settings, x, gradient, memory, value, *(search if self.searches else ())
        )
        return _applied(x, updates), memory


def _applied(x: Point, updates: Point) -> Point:
    return jax.tree.map(lambda a, u: a + rounded(u.astype(a.dtype)), x, updates)


class _Searches(Exception):
    """An optimizer has asked for the objective."""


def _scaled(optimizer: object, factor: Array | None = None) -> object:
    import optax

    return optimizer if factor is None else optax.chain(optimizer, optax.scale(factor))


@dataclasses.dataclass(frozen=True, eq=False)
class OptaxMethod(Method):
    """The optimizer `factory(**settings)`."""

    is_traceable = True

    factory: Function
    settings: dict[str, float]
    # Settings are inputs of a trace, so every variation of this method shares these.
    _traces: dict[object, OptaxUpdate | None] = dataclasses.field(default_factory=dict, repr=False)

    @classmethod
    def finished(cls, optimizer: object) -> "OptaxMethod":
        """A finished optimizer hides its rate, but its updates can still be multiplied."""
        _require_optimizer(optimizer)
        return cls(functools.partial(_scaled, optimizer), {})

    @functools.cached_property
    def as_passed(self) -> "OptaxMethod":
        """The same method as a user would pass it. All but a last factor can round another way."""
        return self if self.hides_its_rate else OptaxMethod.finished(self.optimizer())

    @property
    def hides_its_rate(self) -> bool:
        return getattr(self.factory, "func", None) is _scaled

    @property
    def rate(self) -> tuple[str, float] | None:
        if self.hides_its_rate:
            return "factor", self.settings.get("factor", 1.0)
        return (
            ("learning_rate", self.settings["learning_rate"])
            if "learning_rate" in self.settings
            else None
        )

    @property
    def is_plain_sgd(self) -> bool:
        import optax

        return self.factory is optax.sgd and not self.settings.get("momentum")

    def revealed(self, x: Point) -> "OptaxMethod":
        """The same method with its rate in the open, if it computes just what `optax.sgd` does."""
        import optax

        own = self._without_objective(x) if self.hides_its_rate and not self.settings else None
        plain = own and OptaxMethod.finished(optax.sgd(0.5))._trace(x)
        if own is None or plain is None or own.update.program != plain.update.program:
            return self
        return OptaxMethod(optax.sgd, {"learning_rate": -float(own.update.constants[0][0])})

    @property
    def code(self) -> str:
        """How a user would write it. A finished optimizer goes by the name `optimizer`."""
        import optax

        if self.hides_its_rate:
            return (
                f"optax.chain(optimizer, optax.scale({self.settings['factor']!r}))"
                if self.settings
                else "optimizer"
            )
        function, fixed = (
            getattr(self.factory, "func", self.factory),
            getattr(self.factory, "keywords", {}),
        )
        name = getattr(function, "__name__", "optimizer")
        settings = ", ".join(f"{key}={value!r}" for key, value in (self.settings | fixed).items())
        return f"{'optax.' * (getattr(optax, name, None) is function)}{name}({settings})"

    def varied(self, **settings: float) -> Self:
        return dataclasses.replace(self, settings=self.settings | settings)

    def optimizer(self, settings: dict[str, Array] | None = None) -> Any:
        optimizer = self.factory(**(self.settings if settings is None else settings))
        _require_optimizer(optimizer)
        return optimizer

    def _updates(
        self, settings: Any, x: Point, gradient: Point, memory: Any, value: Array, *search: Any
    ) -> Any:
        import optax

        def value_fn(_: Point) -> None:
            raise _Searches

        value_fn = line_search.value_function(*search) if search else value_fn
        optimizer = optax.with_extra_args_support(self.optimizer(settings))
        return optimizer.update(gradient, memory, x, value=value, grad=gradient, value_fn=value_fn)

    def _trace(self, x: Point, *search: Any) -> OptaxUpdate:
        settings = self.settings
        value = jax.ShapeDtypeStruct((), jnp.result_type(*jax.tree.leaves(x)))
        init = snapshot(lambda settings, x: self.optimizer(settings).init(x), settings, x)
        update = snapshot(self._updates, settings, x, x, init.program.outputs, value, *search)
        # Some states widen on their first update, and a scan needs them to keep one type.
        narrow, widened = init, update.program.outputs[1]
        if _types(widened) != _types(init.program.outputs):
            init = snapshot(lambda *inputs: _cast(narrow(*inputs), widened), settings, x)
            update = snapshot(self._updates, settings, x, x, init.program.outputs, value, *search)
        return OptaxUpdate(settings, init, update, (None,) * bool(search))

    def _without_objective(self, x: Point) -> OptaxUpdate | None:
        """None if the optimizer needs the objective."""
        kinds = (
            jax.tree.structure(x),
            tuple(_types(x)),
            tuple((k, type(v)) for k, v in self.settings.items()),
        )
        if kinds not in self._traces:
            try:
                self._traces[kinds] = self._trace(x)
            except _Searches:
                self._traces[kinds] = None
        update = self._traces[kinds]
        return update and update.varied(**self.settings)

    def searches(self, x: Point) -> bool:
        return self._without_objective(x) is None

    def compiled(self, x: Point, objective: Any, *batch: Array) -> OptaxUpdate:
        return self._without_objective(x) or self._trace(x, objective, batch)

    def run(self, loop: Loop) -> str:
        like, x, searches = loop.objective.x, loop.start, self.searches(loop.objective.x)
        with line_search.Oracle.serving(loop) as oracle:
            if searches and oracle.must_be_eager:
                take: Function = functools.partial(self._eager_step, like, oracle)
                memory = self.optimizer().init(like)
            else:
                update = self.compiled(like, oracle)
                take = bind_compiled(_flat_step, (update, oracle if searches else None))
                memory = first_memory(update, like)
            # A line search ends on the next point, so a step need not evaluate it again.
            reuses = searches and line_search.keeps_last_trial(memory) and not loop.batch
            for count in itertools.count():
                calls, value, gradient = list(loop.calls), loop.value(x), loop.gradient(x)
                loop.calls = calls if reuses and count else loop.calls
                x, memory = take(x, gradient, memory, x.dtype.type(value))
                loop.began = loop.began if count else time.perf_counter()  # the first compiles
                if not loop.arrive(x := np.asarray(x)):
                    break
        return ""

    def _eager_step(
        self, like: Point, oracle: object, x: Array, gradient: Array, memory: Any, value: Array
    ) -> tuple[Array, Any]:
        x, gradient = unflatten(x, like), unflatten(gradient, like)
        with jax.disable_jit():
            updates, memory = self._updates(self.settings, x, gradient, memory, value, oracle, ())
        return flatten(_applied(x, updates)), memory


def _flat_step(
    method: tuple[OptaxUpdate, object], x: Array, gradient: Array, memory: Any, value: Array
) -> tuple[Array, Any]:
    update, oracle = method
    like = update.init.program.inputs[1]
    x, memory = update(unflatten(x, like), unflatten(gradient, like), memory, value, oracle, ())
    return flatten(x, xp=jnp), firmly_typed(memory)


def _require_optimizer(optimizer: object) -> None:
    if not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
        raise TypeError(
            say(
                "optimizer has the type {kind}. Give one with its settings, such as "
                'optax.adam(0.01), newton() or torch_optimizer("Adam", lr=0.01), or a generator '
                "that takes (x, f, gradient).",
                kind=type(optimizer).__name__,
            )
        )


def _types(tree: object) -> list[tuple[object, object]]:
    return [(leaf.shape, leaf.dtype) for leaf in jax.tree.leaves(tree)]


def _cast(tree: object, like: object) -> Any:
    return jax.tree.map(lambda a, b: jnp.full(b.shape, a, b.dtype), tree, like)
