"""One function of a user's: how to call it, whether it traces, and whether it holds a slip.

A function means what calling it on the user's own point means. A trace is only a faster way to
get that, so it is used only where it would not change the meaning.
"""

import contextlib
import functools
import math
import sys
import warnings
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr

from gdjax._runtime.compiling import call, run_compiled
from gdjax._runtime.tracing import (
    Snapshot,
    as_snapshot,
    new_generation,
    snapshot,
    trace,
    under_transformation,
)
from gdjax._types import Array, Function, Point, Rows
from gdjax.lesson import is_pure
from gdjax.messages import say
from gdjax.objective import errors, fidelity
from gdjax.objective.broadcasting import PARAMETERS, require_no_broadcast_slip
from gdjax.objective.dry_run import Tally, watching_numpy, watching_torch
from gdjax.objective.forms import Form, ListWatch
from gdjax.objective.indices import require_indices_in_range
from gdjax.objective.state import Reach
from gdjax.points import count_components, flatten, precision, unflatten

Reader = Callable[[Any, Point], Point]  # checks what a function returned at x, and makes it arrays
MOST_SCALAR_OPERATIONS = 150  # past this, compiling takes longer than a usual run in Python
_LONGEST_TRACED_LIST = 256


class UserFunction:
    """`function(x, *data, *args)`. A call gives `read(result, x)`, on other rows if given."""

    def __init__(
        self,
        function: Function,
        read: Reader,
        x: Point,
        form: Form,
        data: Rows,
        args: tuple[object, ...],
    ) -> None:
        self.function, self.read, self.x, self.given = function, read, x, form
        self.data, self.args = data, args
        self.untraceable = ""  # why it has no snapshot, once one has been asked for
        self.is_users = not is_pure(function)  # the kit's own functions need no guards
        self._needs_floats = False  # whether it was seen to pass x to the math module
        self._differs = False  # whether two traces were seen to differ

    @cached_property
    def reach(self) -> Reach:
        return Reach(self.function, *self.args)

    @property
    def is_stateful(self) -> bool:
        """Whether it draws random numbers or keeps a count, as far as trial calls have shown."""
        return self.is_users and (self._differs or self.reach.is_stateful)

    def raw(self, point: Point, *rows: Array) -> Any:
        """The function's own result, at a point that is already in the user's form."""
        rows = self.form.give_rows(rows or self.data) if rows or self.data else ()
        return self.function(point, *rows, *self._plain[1])

    def __call__(self, x: Point, *rows: Array) -> Point:
        """A plain call. An error that says x is outside the function's domain is left to rise."""
        if self.context is contextlib.nullcontext:
            return self.read(self.raw(self.form.give(x), *rows), x)
        with self.context():
            return self.read(self.raw(self.form.give(x), *rows), x)

    @cached_property
    def form(self) -> Form:
        """The form of point on which plain calls are made."""
        return self._plain[0]

    @cached_property
    def context(self) -> Callable[[], contextlib.AbstractContextManager[object]]:
        """Keeps JAX from running a jitted part with old globals, or with one frozen draw."""
        if not self.is_users or not self.reach.can_be_stale:
            return contextlib.nullcontext
        return jax.disable_jit if self.is_stateful else new_generation()

    # Plain calls

    def examine(self) -> None:
        """Makes the trial calls that come before plain ones. They raise an error on any slip."""
        _ = self.scalar_operations, self.is_random
        if self.is_users and self.reach.uses_jax and self.snapshot is None:
            _ = self.jax_can_differentiate

    def of_jax_arrays(self, x: Point, *rows: Array) -> Array:
        form = self.form if self._joins_lists else self.form.all_as("jax")
        return jnp.asarray(self.raw(form.give(x), *rows)).squeeze() + 0.0

    @cached_property
    def jax_can_differentiate(self) -> bool:
        """Whether jax.grad works one operation at a time, as it does through an `if`.

        The derivative at one point can be traced even where f cannot, so it is guarded instead.
        """
        is_slow = self.scalar_operations >= 10 * MOST_SCALAR_OPERATIONS
        if is_slow or self._needs_floats or self.untraceable == errors.changes_meaning():
            return False
        try:
            with self.trial(), self.context():
                derivative = jax.linearize(self.of_jax_arrays, self.x)[1]
                closed = jax.make_jaxpr(derivative)(self.x)
        except Exception:  # it needs plain numbers
            return False
        self._guard_indices(closed)
        return True

    @cached_property
    def _plain(self) -> tuple[Form, tuple[object, ...]]:
        """The first form of point and arguments that the function takes, starting with its own."""
        if not self.is_users:
            return self.given.all_as("numpy"), self.args
        kinds = ["numpy", "jax", "list", *["torch"] * ("torch" in sys.modules)]
        forms = [self.given, *(self.given.all_as(kind) for kind in kinds)]
        failures: list[Exception] = []
        for args in self._argument_forms():
            for form in {form.kinds: form for form in forms}.values():
                point = form.give(self.x, self._list_watch() if form.has_lists else None)
                watch = watching_torch(point) if "torch" in form.kinds else contextlib.nullcontext()
                # The user did not ask for a call on another form, and need not see its warnings.
                quiet = (
                    warnings.catch_warnings(action="ignore")
                    if failures
                    else contextlib.nullcontext()
                )
                try:
                    with self.trial(), watch, quiet:
                        self._call_once(point, self.x, form.give_rows(self.data), args)
                except errors.SLIPS:
                    raise
                except Exception as error:
                    if not errors.is_outside_domain(error, at_start=True):
                        failures.append(error)
                        errors.require_no_index_error(error)  # a JAX array would hide it
                        continue
                return form, args
        raise errors.most_telling(failures, self.given.kinds) from None

    def _list_watch(self) -> ListWatch:
        return ListWatch(
            adds_parts=self.reach.uses_jax or bool(self.reach.libraries & {"numpy", "gdjax"})
        )

    def _argument_forms(self) -> Iterator[tuple[object, ...]]:
        yield self.args
        if any(hasattr(leaf, "iloc") for leaf in jax.tree.leaves(self.args)):
            yield jax.tree.map(lambda a: a.to_numpy() if hasattr(a, "iloc") else a, self.args)

    @contextlib.contextmanager
    def trial(self) -> Iterator[None]:
        """Calls inside this leave no mark on the user's counters and random generators."""
        with self.reach.trial(), np.errstate(all="ignore"):
            yield

    def _call_once(self, point: Point, x: Point, rows: Rows, args: tuple[object, ...]) -> Point:
        has_state = "flax" in type(point).__module__ or hasattr(point, "_pytree__state")
        before = jax.tree.leaves(point) if has_state else []
        result = self.read(self.function(point, *rows, *args), x)
        if has_state and any(
            a is not b for a, b in zip(before, jax.tree.leaves(point), strict=False)
        ):
            raise errors.RunningStateError(
                say(
                    "The model changes its own state when it is called, as dropout and batch "
                    "normalisation do. Call model.eval() first, or leave those layers out."
                )
            )
        return result

    def _rehearse(self, point: Point) -> bool:
        """Whether a call works. JAX's own operations are only recorded, so nothing compiles."""

        def once() -> None:
            self._call_once(point, self.x, self.data, self.args)

        try:
            with np.errstate(all="ignore"):
                jax.eval_shape(once) if self.reach.uses_jax else once()
        except errors.SLIPS:
            raise
        except Exception as error:
            return errors.is_outside_domain(error, at_start=True)
        return True

    @cached_property
    def _joins_lists(self) -> bool:
        """Whether it takes the user's lists, and would mean something else on arrays."""
        if not self.given.has_lists or under_transformation():
            return False
        lists = self._list_watch()
        with self.trial():
            return self._rehearse(self.given.give(self.x, lists)) and lists.joined

    @cached_property
    def scalar_operations(self) -> int:
        """How much arithmetic on single numbers a dry run sees. The run also guards NumPy code."""
        if not self.is_users or "torch" in self.given.kinds or under_transformation():
            return 0
        has_arrays = "numpy" in self.reach.libraries or bool(self.data) or not self.given.has_lists
        tally = Tally(math.inf if has_arrays else 10 * MOST_SCALAR_OPERATIONS, self.reach)
        form = self.given if self._joins_lists else self.given.all_as("numpy")
        with self.trial(), watching_numpy(self.x, self.reach, tally) as watched:
            self._rehearse(form.give(watched))
        if tally.needs_floats:  # a trace would fail, and slowly
            self.untraceable, self._needs_floats = errors.uses("`math` / `float` / `int`"), True
        return tally.operations

    # Traces

    @cached_property
    def snapshot(self) -> Snapshot | None:
        """The function on all its data as a program of x. If None, `untraceable` says why."""
        if not self.is_users and not self.args and not self.data and not under_transformation():
            leaves, structure = jax.tree.flatten(self.x)
            kinds = tuple((leaf.shape, leaf.dtype) for leaf in leaves)
            return _trusted_snapshot(self.function, self.read, structure, kinds)
        first = None if self.untraceable else self.trace()
        if first is None or not self.is_users:
            return first
        if self.reach.may_hide_state and not self.is_stateful:
            second = self.trace(guarded=False)
            self._differs = second is None or not first.same_as(second)
        if self.is_stateful:
            self.untraceable = say("It draws random numbers, or changes something outside itself.")
        elif fidelity.may_change_when_traced(self.reach) and not self._means_the_same(first):
            self.untraceable = errors.changes_meaning()
        return None if self.untraceable else first

    def _means_the_same(self, traced: Snapshot) -> bool:
        if under_transformation():
            return True
        start = np.asarray(flatten(self.x))
        points = [unflatten(flat, self.x) for flat in (start, fidelity.nearby(start))]
        try:
            with self.trial():
                plain = np.concatenate([flatten(self(point)) for point in points])
        except (ValueError, ArithmeticError):  # the point is outside its domain
            return True
        compiled = np.concatenate([flatten(run_compiled(call, traced, point)) for point in points])
        return fidelity.agree(plain, compiled, precision(self.x))

    def trace(self, *rows: Array, guarded: bool = True) -> Snapshot | None:
        """A program of x and of rows shaped like `rows`, if any are given."""
        if "torch" in self.given.kinds and "torch" in self.form.kinds:
            self.untraceable = say("The function uses torch, which JAX cannot trace.")
            return None
        failure = None
        for form, extra, as_inputs in self._ways_to_trace(rows):
            try:
                with contextlib.nullcontext() if not self.is_users else self.trial():
                    return self._trace(form, rows, extra, as_inputs, guarded)
            except errors.SLIPS:
                raise
            except Exception as error:  # a real fault shows again when it is called plainly
                failure = failure or error
                if errors.needs_numbers(error) and not (as_inputs is False and extra):
                    break
        assert failure is not None
        self.untraceable = errors.why_untraceable(failure)
        if under_transformation():
            raise errors.under_transformation(failure) from None
        return None

    def _ways_to_trace(self, rows: Rows) -> Iterator[tuple[Form, tuple[object, ...], bool]]:
        """Forms of point, the arguments after it, and whether their arrays become JAX's."""
        short = count_components(self.x) <= _LONGEST_TRACED_LIST
        arrays = [self.given.all_as("jax")] if not self.is_users or not self._joins_lists else []
        data = () if rows else self.data
        for form in [*arrays, *[self.given] * (self.given.has_lists and short)] or [self.given]:
            yield form, (*data, *self.args), False
            if (data or self.args) and (under_transformation() or not self._needs_its_pandas):
                yield form, (*data, *list(self._argument_forms())[-1]), True

    @cached_property
    def _needs_its_pandas(self) -> bool:
        """Code that runs on pandas objects may mean something else on arrays, as .std() does."""
        if len(list(self._argument_forms())) == 1:
            return False
        with self.trial():
            return self._rehearse(self.given.all_as("numpy").give(self.x))

    def _trace(
        self, form: Form, rows: Rows, extra: tuple[object, ...], as_inputs: bool, guarded: bool
    ) -> Snapshot:
        def at(x: Point, *rows: Array) -> Point:
            given = jax.tree.map(_for_jax, extra) if as_inputs else extra
            return self._call_once(form.give(x), x, rows, given)

        closed, outputs = trace(at, self.x, *rows)
        errors.require_no_references(closed.consts)
        if guarded and self.is_users and not rows:
            require_no_broadcast_slip(closed.jaxpr, [PARAMETERS] * len(closed.in_avals))
            self._guard_indices(closed)
        return as_snapshot(closed, outputs, (self.x, *rows))

    def _guard_indices(self, closed: ClosedJaxpr) -> None:
        require_indices_in_range(closed, self.reach.words)

    @cached_property
    def is_random(self) -> bool:
        """Whether two calls in a row can give different results at the same point."""
        if not self.is_users or (vars(self).get("snapshot") is not None):
            return False
        self.form  # noqa: B018  (finding it shows whether the function has state)
        with self.trial():
            results = [self._bits() for _ in range(8 if self.is_stateful else 2)]
        self._differs |= len(set(results)) > 1
        return len(set(results)) > 1

    def can_repeat_a_draw(self) -> bool:
        """Whether the kit can wind the function's randomness back."""
        results = set()
        for _ in range(4):
            with self.trial():
                results.add(self._bits())
        return len(results) == 1

    def _bits(self) -> bytes:
        try:
            return bytes(flatten(self(self.x)).tobytes())
        except (ValueError, ArithmeticError):
            return b""


def _for_jax(leaf: object) -> object:
    is_numbers = isinstance(leaf, np.ndarray) and leaf.dtype.kind in "biuf"
    return jnp.asarray(leaf) if is_numbers else leaf


@functools.lru_cache(maxsize=64)
def _trusted_snapshot(function: Function, read: Reader, structure: Any, kinds: Any) -> Snapshot:
    x = structure.unflatten([jax.ShapeDtypeStruct(*leaf) for leaf in kinds])
    return snapshot(lambda x: read(function(x), x), x)
