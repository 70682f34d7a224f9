"""`check_gradient`: compares a gradient with finite differences, and says what is wrong with it."""

import dataclasses

import numpy as np

from gdjax._runtime.tracing import highest_precision
from gdjax._types import Function, Loss, Point, Vector
from gdjax.formula import order_remark
from gdjax.gradient_check import given as written
from gdjax.gradient_check.differences import textbook_quotients
from gdjax.gradient_check.hints import held_in_integers, sentences
from gdjax.gradient_check.layers import leaves_of
from gdjax.gradient_check.randomness import random_function, randomness
from gdjax.gradient_check.results import GradientCheck, result_of, unmeasured
from gdjax.gradient_check.sampling import Lines, Probe
from gdjax.gradient_check.sources import (
    as_sources,
    expected_calls,
    fixed_at,
    leaving_no_mark,
    rebuilt,
)
from gdjax.gradient_check.summary import VERDICTS
from gdjax.gradient_check.trial import Trial
from gdjax.inputs import as_args, require_function
from gdjax.lesson import is_pure
from gdjax.messages import say
from gdjax.objective import Objective, as_objective
from gdjax.objective.errors import SLIPS
from gdjax.objective.forms import Form
from gdjax.objective.function import UserFunction
from gdjax.points import (
    as_point,
    as_start,
    count_components,
    flatten,
    require_scalar,
)


def check_gradient(
    f: Loss,
    x: Point,
    gradient: Loss | None = None,
    *,
    backward: Function | None = None,
    args: object = (),
) -> GradientCheck:
    """Compares a gradient with finite differences that carry error bars, and names its mistake.

    Each slope is (f(x + h·eᵢ) − f(x − h·eᵢ)) / 2h, taken to the limit of h = 0. The verdict is
    "correct", "wrong", "kink" or "inconclusive", and there is no tolerance to set.

    Args:
        f: `f(x, *args)` in jax.numpy, NumPy, plain Python or torch, or a formula. If it returns an
            array, the check is of Σ upstream · f(x), for random upstream gradients.
        x: where to check: a number, a list, an array, a tensor, a pytree of them, or a model.
        gradient: `gradient(x, *args)`, or a formula. Keys such as "dW1" stand for "W1". With
            neither this nor `backward`, the automatic gradient of JAX or torch is checked.
        backward: `backward(x, upstream, *args)`, the backward pass of a layer. `upstream` is shaped
            like the output of f, and the result is shaped like x.
        args: further arguments for these functions.

    >>> check = check_gradient("x^2 + y^2", [3, 4], lambda v: v)
    >>> check.verdict, check.hint
    ('wrong', 'It is too small by a constant factor of 2. ...')
    >>> check_gradient(np.sin, [3, 4], backward=lambda x, upstream: upstream * np.cos(x)).verdict
    'correct'
    """
    args = as_args(args)
    if backward is not None:
        written.require_backward(backward, args)
        require_function(f, "f")
        if gradient is not None:
            raise ValueError(
                say("Give gradient= for a loss, or backward= for a layer, but not both.")
            )
    with highest_precision(), np.errstate(all="ignore"):
        if backward is not None:
            return _check_layer(f, x, backward, args)  # type: ignore[arg-type]
        try:
            objective, given = _prepare(f, x, gradient, args)
        except ValueError as error:  # an array, or a random value, is refused as an objective
            if isinstance(error, SLIPS) or not callable(f):
                raise
            return _check_refused(f, x, gradient, args, error)
        check = _check(objective, given)
    remark = "" if check.ok else order_remark(f, x)
    return dataclasses.replace(check, hint=sentences(check.hint, remark))


def check_objective(objective: Objective, x: Vector) -> GradientCheck:
    """Checks the gradient that an objective uses, at a flat point and on all its data."""
    with highest_precision(), np.errstate(all="ignore"):
        return _check(rebuilt(objective, x) if objective.maximize else objective.started_at(x))


def difference_errors(f: Loss, x: Point, args: object = ()) -> tuple[Vector, Vector, Vector]:
    """Steps h, and the largest error of the forward and of the central difference at each."""
    objective = _prepare(f, x, None, as_args(args))[0]
    check = check_objective(objective, objective.start)
    truth = flatten(check.autodiff if check.autodiff_agrees else check.estimate)
    axes = np.flatnonzero(np.isfinite(flatten(check.estimate)))[:16]
    if not axes.size:
        raise ValueError(sentences(say("f has no slope to measure at x."), check.hint))
    steps, truth = np.geomspace(objective.eps, 1, 120), truth[axes, None]
    with leaving_no_mark(objective), np.errstate(all="ignore"):
        lines = Lines(objective.start.astype(float), axes)
        forward, _, central = textbook_quotients(Probe(objective), lines, steps)
    least = objective.eps * (abs(truth).max() or 1) / 4  # a log axis cannot show 0
    errors = (np.maximum(abs(slopes - truth).max(axis=0), least) for slopes in (forward, central))
    return steps, *errors  # type: ignore[return-value]


def _prepare(
    f: Loss, x: Point, gradient: Loss | None, args: tuple[object, ...]
) -> tuple[Objective, written.GivenGradient | None]:
    given = None
    if callable(gradient) and not is_pure(gradient):
        given = written.GivenGradient(gradient, as_start(x, "x"))
        gradient = given.function
    calls = expected_calls(gradient is not None)
    return as_objective(f, x, gradient, args, calls=calls, name="x"), given


def _as_layer(f: Function, x: Point, args: tuple[object, ...]) -> tuple[UserFunction, Point]:
    """f as a function that may return an array, and what it returns at x."""

    def read(output: object, _: Point) -> Point:
        return require_scalar(None) if output is None else as_point(output, say("The output of f"))

    point = as_start(x, "x")
    layer = UserFunction(f, read, point, Form.of(x, point), (), args)
    with layer.trial():
        return layer, layer(point)


def _check_refused(
    f: Function, x: Point, gradient: Loss | None, args: tuple[object, ...], refusal: ValueError
) -> GradientCheck:
    layer, output = _as_layer(f, x, args)
    if layer.is_random:
        return unmeasured(layer.x, x, "inconclusive", random_function())
    if getattr(output, "shape", None) == ():
        raise refusal
    if gradient is None:
        return _check_layer(f, x, None, args)
    if count_components(output) != 1:
        raise ValueError(
            say(
                "f returns {count:,} numbers, and only a scalar has a gradient. For a loss, return "
                "that one number. For a layer, give backward=, a function of x and of the upstream "
                "gradient, such as lambda x, upstream: upstream * slope(x).",
                count=count_components(output),
            )
        ) from None
    return _check(*_prepare(written.weighted(f, np.ones(1)), x, gradient, args))


def _check_layer(
    f: Function, x: Point, backward: Function | None, args: tuple[object, ...]
) -> GradientCheck:
    layer, output = _as_layer(f, x, args)
    if not count_components(output):
        raise ValueError(say("f returns no numbers, so there is nothing to check."))
    if layer.is_random:
        return unmeasured(layer.x, x, "inconclusive", random_function())
    checks = []
    for upstream in written.random_upstreams(count_components(output)):
        gradient = backward and written.backward_pass(f, backward, upstream)
        checks.append(_check(*_prepare(written.weighted(f, upstream), x, gradient, args)))
    check = min(checks, key=lambda check: VERDICTS.index(check.verdict))
    note = say(
        "The outputs of f were weighted by {count} random upstream gradients.", count=len(checks)
    )
    check = dataclasses.replace(check, coverage=sentences(check.coverage, note))
    if check.verdict == "wrong" and check.manual is not None:
        first, second = (flatten(check.manual) for check in checks)
        if first.any() and np.array_equal(first, second):
            hint = say(
                "The backward pass does not use its upstream gradient. By the chain rule, it must "
                "multiply that gradient by the layer's own slopes."
            )
            leaves = {
                name: dataclasses.replace(leaf, hint=hint) if leaf.verdict == "wrong" else leaf
                for name, leaf in check.leaves.items()
            }
            return dataclasses.replace(check, hint=hint, leaves=leaves)
    return check


def _check(objective: Objective, given: written.GivenGradient | None = None) -> GradientCheck:
    x, original = objective.start.astype(float), objective.form.original
    with leaving_no_mark(objective):
        if unsteady := randomness(objective):
            return unmeasured(objective.x, original, *unsteady)
        sources, in_integers, remark = as_sources(objective), False, ""
        if given is not None and sources.given is not None:
            in_integers, cut = given.in_integers, given.on_integers(original, objective.args)
            if cut is not None and not np.allclose(cut, sources.given(x), rtol=1e-6, atol=0):
                # An array of integers stays one in the user's loop, while a list turns into floats.
                if written.has_integer_array(original):
                    in_integers = True
                    sources = sources._replace(given=fixed_at(sources.given, x, cut))
                else:
                    remark = say(
                        "This check took x as floats. On the integers that you gave, the gradient "
                        "is held in integers and loses its fractions, so write 3.0 and not 3."
                    )
        trial = Trial(sources, x, leaves_of(objective.x, original), in_integers)
        check = result_of(trial, objective)
    if in_integers and held_in_integers() not in check.hint:
        remark = say("The gradient is held in integers, so it cannot show a fraction of a slope.")
    return dataclasses.replace(check, hint=sentences(check.hint, remark))
