"""`Objective`: the value, the gradient and the Hessian of a user's function, however it is written.

Every public function reaches the user's code through here, so every guard holds in all of them.
The kit always minimises: with `maximize`, an Objective is the user's function turned over.
"""

import contextlib
import copy
import math
import time
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from gdjax._runtime.compiling import UNOPTIMISED, CpuOptions, bind_compiled, call
from gdjax._runtime.devices import usable_devices
from gdjax._runtime.tracing import Snapshot, snapshot, under_transformation
from gdjax._types import Array, Function, Loss, Point, Rows, Vector
from gdjax.formula import formula_function
from gdjax.inputs import CONFIG, as_args, require_function
from gdjax.messages import say
from gdjax.objective import autodiff, differences, errors, fidelity
from gdjax.objective.forms import Form
from gdjax.objective.function import MOST_SCALAR_OPERATIONS, UserFunction
from gdjax.objective.matching import matched_to
from gdjax.points import (
    as_point,
    as_start,
    count_components,
    epsilon,
    flatten,
    precision,
    require_scalar,
    shaped_like,
    unflatten,
    with_fixed_leaves,
)
from gdjax.tables import require_same_order

LONGEST_WAIT = 300  # seconds, for a job that takes finite differences
_CALLS_THAT_REPAY_COMPILING = 20_000
_LEAVES_TORCH = {"math", "item", "float", "tensor", "tolist"}  # autograd cannot follow these


class Traced(NamedTuple):
    """An objective as compiled code takes it. Calling it gives the value and the gradient."""

    value: Snapshot
    gradient: Snapshot | None  # None leaves it to jax.grad

    def __call__(self, x: Point, *rows: Array) -> tuple[Array, Point]:
        if self.gradient is None:
            return jax.value_and_grad(self.value)(x, *rows)
        return self.value(x, *rows), self.gradient(x, *rows)

    @property
    def work(self) -> float:
        return self.value.program.work + (
            self.gradient.program.work if self.gradient else 2 * self.value.program.work
        )

    @property
    def is_trivial(self) -> bool:
        """Whether it is just a few operations, as the lesson's is, so that calls are its cost."""
        return self.work < 100

    @property
    def is_small(self) -> bool:
        """Whether it is a short calculation on a CPU, so that compiling is most of its cost."""
        if self.is_trivial or self.work > 3000 or usable_devices()[0].platform != "cpu":
            return False
        largest = max(part.program.largest_array for part in self if part is not None)
        return max(largest, count_components(self.value.program.inputs)) <= 12

    @property
    def cpu_options(self) -> CpuOptions:
        return UNOPTIMISED if self.is_small else ()

    def flat(self, x: Array, *rows: Array) -> Array:
        """From a flat point to one vector: the value, then the gradient."""
        value, gradient = self(unflatten(x, self.value.program.inputs[0]), *rows)
        return jnp.concatenate([value[None], flatten(gradient, xp=jnp)])


def read_value(result: Any, _: Point) -> Array:
    return (
        np.float64(result)
        if type(result) in (float, np.float64) and CONFIG.jax_enable_x64
        else require_scalar(result)
    )


def read_gradient(result: Any, x: Point) -> Point:
    if result is None:
        raise ValueError(say("The gradient returned nothing. Add a return statement."))
    if isinstance(x, np.ndarray):
        return shaped_like(x, result, "gradient").astype(x.dtype)
    slopes = shaped_like(x, matched_to(result, x), "gradient")
    return jax.tree.map(lambda slope, leaf: slope.astype(leaf.dtype), slopes, x)


def _read_negated_value(result: Any, x: Point) -> Array:
    return -read_value(result, x)


def _read_negated_gradient(result: Any, x: Point) -> Point:
    return jax.tree.map(lambda slope: -slope, read_gradient(result, x))


class Objective:
    """Its methods take flat points. Outside the function's domain they give NaN, not an error."""

    def __init__(
        self,
        f: Function,
        gradient: Function | None,
        x: Point,
        form: Form,
        data: Rows,
        args: tuple[object, ...],
        maximize: bool,
        calls: float,
    ) -> None:
        self.x, self.form, self.data, self.args = x, form, data, args
        self.maximize, self.size, self.eps = maximize, count_components(x), precision(x)
        readers = (
            (_read_negated_value, _read_negated_gradient)
            if maximize
            else (read_value, read_gradient)
        )
        self.f = UserFunction(f, readers[0], x, form, data, args)
        self.given_gradient = (
            None if gradient is None else UserFunction(gradient, readers[1], x, form, data, args)
        )
        self._functions = [part for part in (self.given_gradient, self.f) if part is not None]
        self._calls, self.last_error = calls, ""
        self._programs: dict[object, Function | None] = {}
        self.traced = self._trace() if self._repays_compiling() else None
        if self.traced is None:
            for part in self._functions:
                part.examine()
            self._plain_value = self._fastest(self.f)

    def on_data(self, data: Rows, gradient: bool = True) -> "Objective":
        """The same function on other rows."""
        given = self.given_gradient.function if gradient and self.given_gradient else None
        return Objective(
            self.f.function, given, self.x, self.form, data, self.args, self.maximize, self._calls
        )

    def started_at(self, x: Vector) -> "Objective":
        """The same function from another flat start. Nothing is traced or checked again."""
        moved = copy.copy(self)
        moved.x = unflatten(np.array(x), self.x)
        moved.form = self.form._replace(original=self.form.give(moved.x))
        return moved

    def keep_todays_data(self) -> None:
        """Copies the arrays that a trace reads, in case the user changes them later."""
        self.x, self.traced = jax.tree.map(
            lambda a: a.copy() if isinstance(a, np.ndarray) else a, (self.x, self.traced)
        )

    @property
    def start(self) -> Vector:
        return np.array(flatten(self.x))

    @property
    def is_stateful(self) -> bool:
        return self.traced is None and any(part.is_stateful for part in self._functions)

    @property
    def is_random(self) -> bool:
        return self.traced is None and any(part.is_random for part in self._functions)

    @cached_property
    def source(self) -> str:
        """Where gradients come from: "given", "jax", "torch" or "differences"."""
        if self.given_gradient is not None or self.traced is not None:
            return "jax" if self.given_gradient is None else "given"
        f = self.f
        if "torch" in f.form.kinds:
            return "torch"
        unrepeatable = f.is_random and not f.can_repeat_a_draw()
        if (f.reach.uses_jax or unrepeatable or self.size > 100) and f.jax_can_differentiate:
            return "jax"
        if unrepeatable:
            raise ValueError(
                say(
                    "f gives another value each time, so finite differences cannot find its "
                    "slope. Give gradient=, or draw from one generator made outside f."
                )
            )
        return "differences"

    def _repays_compiling(self) -> bool:
        """A Python loop over rows of data compiles slowly, and often for longer than it runs."""
        per_gradient = 1 if self.given_gradient else differences.CALLS_PER_SLOPE * self.size
        if self._calls * per_gradient > _CALLS_THAT_REPAY_COMPILING:
            return True
        in_python = (part for part in self._functions if part.is_users and not part.reach.uses_jax)
        return all(
            fidelity.is_short_arithmetic(part.function, MOST_SCALAR_OPERATIONS)
            or part.scalar_operations <= MOST_SCALAR_OPERATIONS
            for part in in_python
        )

    def _trace(self, *rows: Array) -> Traced | None:
        snapshots = []
        for part in self._functions:
            if (found := part.trace(*rows) if rows else part.snapshot) is None:
                return None
            snapshots.append(found)
        value = snapshots[-1]
        if self.given_gradient is not None or not value.program.hides_code:
            return Traced(value, snapshots[0] if self.given_gradient else None)
        # A custom derivative rule can change while the value's program does not, so trace it too.
        return Traced(value, snapshot(jax.grad(value), self.x, *rows))

    def traced_on(self, rows: Rows) -> Traced | None:
        """The objective as a program that also takes a batch shaped like `rows`."""
        return self.traced and self._trace(*rows)

    def _fastest(self, part: UserFunction) -> Function:
        """JAX code runs faster compiled, even where the other function keeps the loop in Python."""
        if not (part.is_users and part.reach.uses_jax) or (traced := part.snapshot) is None:
            return part
        compiled = bind_compiled(call, traced)
        return lambda x, *rows: part(x, *rows) if rows else compiled(x)

    def _program(self, rows: Rows) -> Function | None:
        shapes = tuple([array.shape for array in rows])
        if shapes not in self._programs:
            traced = self.traced_on(rows) if rows else self.traced
            self._programs[shapes] = traced and bind_compiled(
                Traced.flat, traced, traced.cpu_options
            )
        return self._programs[shapes]

    @cached_property
    def _plain_gradient(self) -> Function:
        assert self.given_gradient is not None
        return self._fastest(self.given_gradient)

    def value(self, x: Vector, *rows: Array) -> float:
        if self.traced is not None and self._program(rows):
            return self.evaluate(x, *rows)[0]
        try:
            return float(
                (self.f if self.traced else self._plain_value)(unflatten(x, self.x), *rows)
            )
        except Exception as error:
            return self._outside(error)

    def gradient(self, x: Vector, *rows: Array) -> Vector:
        if self.given_gradient is None or (self.traced is not None and self._program(rows)):
            return self.evaluate(x, *rows)[1]
        try:
            return flatten(self._plain_gradient(unflatten(x, self.x), *rows))  # type: ignore[no-any-return]
        except Exception as error:
            return np.full_like(x, self._outside(error))

    def evaluate(self, x: Vector, *rows: Array) -> tuple[float, Vector]:
        """The value and the gradient, on all the data or on `rows`."""
        if self.traced is not None and (program := self._program(rows)):
            packed = np.asarray(program(x, *rows))
            return float(packed[0]), packed[1:].astype(x.dtype)
        if self.given_gradient is not None:
            return self.value(x, *rows), self.gradient(x, *rows)
        if self.source != "differences":
            try:
                derive = autodiff.by_torch if self.source == "torch" else autodiff.by_jax
                value, gradient = derive(self.f, unflatten(x, self.x), *rows)
                sign = -1 if self.maximize else 1
                return sign * value, sign * flatten(gradient).astype(x.dtype)
            except Exception as error:
                if not errors.needs_numbers(error):  # or else this branch of f needs differences
                    return self._outside(error), np.full_like(x, np.nan)
        value, slopes = self.by_differences(x, *rows)
        return value, slopes[0].astype(x.dtype)

    @contextlib.contextmanager
    def trial(self) -> Iterator[None]:
        """Calls inside this leave no mark on the user's counters and random generators."""
        rewind = self.bookmark()
        try:
            yield
        finally:
            rewind()

    def bookmark(self) -> Callable[[], object]:
        """A function that winds a random objective back, so that it makes this draw again."""
        marks = [part.reach.bookmark() for part in self._functions if part.is_stateful]
        return lambda: [rewind() for rewind in marks]

    def by_differences(self, x: Vector, *rows: Array) -> tuple[float, Vector]:
        """The value, and two rows: the slopes and the steps that gave them. All share one draw."""
        rewind = self.bookmark()

        def value(point: Vector) -> float:
            rewind()
            return self.value(point, *rows)

        if not math.isfinite(here := value(x)):
            return here, np.full((2, x.size), np.nan)
        return here, differences.gradient_and_steps(value, x, here, self.eps)

    def _outside(self, error: Exception) -> float:
        """What NumPy would have given where plain Python raised an error. Any other error rises."""
        errors.require_no_index_error(error)
        if not errors.is_outside_domain(error):
            raise error
        self.last_error = f"{type(error).__name__}: {error}"
        return math.inf if isinstance(error, OverflowError) else math.nan

    def notice_float32_values(self) -> None:
        """Python's floats times float32 data are float32, whatever the point was given as."""
        if self.traced is not None or self.eps >= epsilon(np.float32) or not self.f.is_users:
            return
        with self.trial(), self.f.trial():
            value = self.value(fidelity.nearby(self.start))
        digits = math.frexp(value)[0] * 2**24  # a round number would fit any precision
        if digits % 1 == 0 and digits % 2**10 and value % 1:
            self.eps = epsilon(np.float32)

    def require_whole_graph(self) -> None:
        """Refuses torch code in which part of x reaches the value without autograd's knowing."""
        if self.source != "torch" or self.is_random or self.size > 100:
            return
        words = self.f.reach.words
        if words & {"detach", "no_grad"} or not words & _LEAVES_TORCH:
            return
        with self.trial():
            is_cut = not fidelity.fits_slopes(self.evaluate, self.value, self.start, self.eps)
        if is_cut:
            raise TypeError(
                say(
                    "Part of x reaches the loss outside torch, so its gradient would be wrong. Use "
                    "torch's own functions in place of math, float(), .item() and torch.tensor(x)."
                )
            )

    def wait_for(self, gradients: float, longest: float) -> float:
        """About how many seconds their finite differences take, if it has no other gradient."""
        if self.source != "differences":
            return 0.0
        calls, start = gradients * self.size * differences.CALLS_PER_SLOPE, self.start
        seconds: list[float] = []
        with self.f.trial():  # a first call can be slow, so a long wait is measured again
            while len(seconds) < 3 and (not seconds or calls * min(seconds) > longest):
                began = time.perf_counter()
                self.value(start)
                seconds.append(time.perf_counter() - began)
        return calls * min(seconds)

    def require_time_for(self, gradients: float) -> None:
        """Refuses a job whose finite differences would keep the user waiting too long."""
        if (seconds := self.wait_for(gradients, LONGEST_WAIT)) > LONGEST_WAIT:
            raise ValueError(
                say(
                    "Finite differences would call f {calls:,.0f} times, for about {minutes:,.0f} "
                    "minutes. Give gradient=, or write f with jax.numpy.",
                    calls=gradients * self.size * differences.CALLS_PER_SLOPE,
                    minutes=seconds / 60,
                )
            )

    def values(self, points: Vector) -> Vector:
        """The value at each row of `points`."""
        if self.traced is None:
            with np.errstate(all="ignore"):
                return np.array([self.value(point) for point in points])
        return self._in_batches(_values, points)

    def gradients(self, points: Array) -> Array:
        """The gradient at each row of `points`."""
        if under_transformation():
            return _gradients(self.traced, points)
        if self.traced is None or len(points) <= 8:
            with np.errstate(all="ignore"):
                return np.array([self.gradient(point) for point in points])
        return self._in_batches(_gradients, points)

    def _in_batches(self, function: Function, points: Vector) -> Vector:
        assert self.traced is not None
        largest = max(self.traced.value.program.largest_array, self.size)
        most = (
            4096 if len(points) >= 4096 else int(np.clip(2**22 // (1 + self.traced.work), 32, 256))
        )
        width = int(np.clip(2**20 // largest, 1, most))
        if (compiled := self._programs.get((function, width))) is None:
            compiled = self._programs[function, width] = bind_compiled(function, self.traced)
        batches = (
            np.resize(points[i : i + width], (width, self.size))
            for i in range(0, len(points), width)
        )
        return np.concatenate([np.asarray(compiled(batch)) for batch in batches])[: len(points)]


def _values(objective: Traced, points: Array) -> Array:
    return jax.vmap(objective.value)(unflatten(points, objective.value.program.inputs[0]))


def _gradients(objective: Any, points: Array) -> Array:
    return jax.vmap(objective.flat)(points)[:, 1:]


def as_objective(
    f: Loss,
    x0: Point,
    gradient: Loss | None = None,
    args: object = (),
    *,
    data: Rows = (),
    maximize: bool = False,
    calls: float = 1000,
    name: str = "x0",
    kinds: tuple[str, ...] = (),
) -> Objective:
    """Checks a user's function at the start x0, and prepares it.

    Args:
        data: rows that the function takes after x, and that batches are cut from.
        calls: about how many gradients will be taken, which decides whether compiling pays.
        name: what the user calls the start.
        kinds: a run's `form`, which says how to hand the point over if x0 is the run's own array.
    """
    x, args = as_start(x0, name), as_args(args)
    if isinstance(f, str):
        f, gradient = formula_function(f, gradient, x0)
    elif isinstance(gradient, str):
        gradient = formula_function(None, gradient, x0)[1]
    require_function(f, "f")
    if gradient is not None:
        require_function(gradient, "gradient")
    if args:
        require_same_order(*jax.tree.leaves(args))
    form = Form(x0, kinds) if kinds else Form.of(x0, x)
    objective = Objective(f, gradient, x, form, data, args, bool(maximize), calls)
    objective.source  # noqa: B018  (finding it runs the last of the guards)
    return objective


def plain_function(f: Loss, v: Point) -> Function:
    """f as a function of points like v, called plainly and always on the same random draw."""
    x = as_point(v, "v")
    f = formula_function(f, None, x)[0] if isinstance(f, str) else f
    require_function(f, "f")
    if under_transformation():
        return lambda x: require_scalar(f(with_fixed_leaves(x, v)))
    function = UserFunction(f, read_value, x, Form.of(v, x), (), ())
    function.examine()
    _ = function.snapshot  # only for the guards that a trace runs
    rewind = function.reach.bookmark()
    return lambda x: (rewind(), function(x))[1]
