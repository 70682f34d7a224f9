"""`check_path`: whether recorded points follow a rule, and if not, where they leave it and why."""

import contextlib
import functools

import numpy as np

from gdjax._types import Loss, Vector
from gdjax.formula import order_remark
from gdjax.gradient_check import check_gradient
from gdjax.inputs import without_learning_rate
from gdjax.messages import say
from gdjax.methods import Method, Optimizer, as_method
from gdjax.objective import Objective
from gdjax.path_check.evidence import largest_so_far
from gdjax.path_check.given_rule import judge_against
from gdjax.path_check.mistakes import whole_ratio
from gdjax.path_check.recording import (
    Recording,
    as_run,
    measured,
    objective_for,
    read_points,
    require_points,
)
from gdjax.path_check.replay import replay_dtype, replayed
from gdjax.path_check.rounding import fits_float32, gather
from gdjax.path_check.storage_slips import same_point
from gdjax.path_check.unknown_rule import find_rule
from gdjax.path_check.verdict import PathCheck
from gdjax.points import as_point, epsilon, unflatten
from gdjax.task import Task


@without_learning_rate
def check_path(
    f: Loss,
    points: object,
    *,
    step_size: float | None = None,
    optimizer: Optimizer | None = None,
    gradient: Loss | None = None,
    args: object = (),
) -> PathCheck:
    """Checks a loop of your own, from the points that it recorded.

    Each step x[t + 1] - x[t] is compared with the step that the rule takes from x[t], to within
    the rounding that the points show. If they differ, known mistakes are tried in the same way.

    Args:
        f, args: the function that the loop minimises, as in `descend`.
        points: x at each step, with or without the start. Each may be a number, a list, an array,
            a tensor or a pytree. The loop's printed output, as one string, works too.
        step_size, optimizer: what the loop was meant to do, as in `descend`. Give neither to be
            told which rule the points follow.
        gradient: the gradient function that the loop calls. It is checked too.

    >>> check = check_path("x^2 + y^2", [[3, 4], [3.6, 4.8], [4.32, 5.76]], step_size=-0.1)
    >>> check.verdict, check.mistake, check.step
    ('wrong', 'wrong_sign', 1)
    """
    method = None if step_size is None and optimizer is None else as_method(step_size, optimizer)
    recording = read_points(points, _least_points(method))
    try:
        check = _check(f, recording, method, step_size, gradient, args)
    except (ValueError, TypeError) as error:
        if _transposed(f, recording, method, args) is None:
            raise
        raise ValueError(f"{_about_transposing()}\n{error}") from error
    if check.ok or (turned := _transposed(f, recording, method, args)) is None:
        return check
    if turned.ok and check.mistake == "unknown":
        raise ValueError(_about_transposing())
    return check._with(_about_transposing()) if turned.ok or check.mistake == "unknown" else check


def _least_points(method: Method | None) -> int:
    return 3 if method is None else 2


def _transposed(
    f: Loss, recording: Recording, method: Method | None, args: object
) -> PathCheck | None:
    """The check of a few long rows read as columns, if they then show a rule or a known mistake."""
    rows, columns = recording.path.shape
    if not 1 < rows < min(columns, 10) or getattr(as_point(recording.example), "ndim", 0) != 1:
        return None
    if (recording.path == recording.path[:, :1]).all():  # its columns would not move
        return None
    with contextlib.suppress(Exception):  # f may not take such points
        check = _check(f, read_points(recording.path.T), method, None, None, args)
        return check if check.ok or check.mistake not in (None, "unknown") else None
    return None


def _about_transposing() -> str:
    return say(
        "If you gave one list for each variable, as in [xs, ys], give one point for each step "
        "instead, as in list(zip(xs, ys))."
    )


def _check(
    f: Loss,
    recording: Recording,
    method: Method | None,
    step_size: float | None,
    gradient: Loss | None,
    args: object,
) -> PathCheck:
    require_points(recording.given, _least_points(method))
    objective = objective_for(f, recording, args=args)
    if objective.is_random:
        raise ValueError(
            say(
                "f gives another value at each call, so the gradients that the loop saw cannot be "
                "found again. Check the loop once on a fixed f, with all the data in each step."
            )
        )
    values, gradients = measured(objective, recording.path)
    with np.errstate(all="ignore"):
        check = _judge(recording, objective, values, gradients, method)
        if gradient is not None:
            check = _with_own_gradient(check, recording, objective, gradients, method, gradient)
    if _look_like_losses(recording, objective, check):
        raise ValueError(
            say(
                "These look like the losses, since each is one number and f takes a vector. Record "
                "the parameters x themselves. If x really is one number, record it as [x]."
            )
        )
    if method is not None and step_size is not None and step_size > 0:
        check = _with_positive_step(check, float(step_size))
    if not check.ok and (remark := order_remark(f, recording.example)):
        check = check._with(remark)
    return check._with(run=as_run(objective, recording.path, values, gradients))


def _with_positive_step(check: PathCheck, step_size: float) -> PathCheck:
    """It is usually a learning rate, given under the other name."""
    remark = say(
        "A step_size is signed, and a positive one climbs. If the loop is meant to descend, check "
        "it with step_size={size:g}.",
        size=-step_size,
    )
    if check.mistake == "wrong_sign":
        return check._with(remark, hint=say("Your loop descends."))
    return check._with(remark)


def _judge(
    recording: Recording,
    objective: Objective,
    values: Vector,
    gradients: Vector,
    method: Method | None,
) -> PathCheck:
    path = recording.path
    # Past this size a square overflows, and loops differ in what they do then.
    limit = 1e17 if fits_float32(path) or objective.eps > 1e-10 else 1e150
    sizes = np.maximum(abs(path).max(axis=1), np.r_[0, abs(gradients[:-1]).max(axis=1)])
    count = int(np.r_[sizes < limit, False].argmin())
    if count < 2:
        hint = say(
            "The first step or its gradient is not finite, so there is nothing to compare. Check "
            "f and its gradient at the start."
        )
        return same_point(recording, PathCheck("inconclusive", hint))

    def judged(first: int, end: int) -> PathCheck:
        eps = epsilon(replay_dtype(method, objective.x)) if method else 0.0
        evidence = gather(objective, path[first:end], gradients[first:end], eps)
        if method is None:
            check = find_rule(evidence, objective)
        else:
            task = Task(objective.started_at(path[first]), count - 1)
            intended = functools.lru_cache(16)(replayed(method, task, values[first:end]))
            check = judge_against(evidence, intended, task, method)
        return check._with(step=check.step and check.step + first)

    # A loop often appends the start or the end twice: once inside itself, and once outside.
    moves = [step.any() for step in np.diff(path[:count], axis=0)]
    first, last = (int(count > 3 and m[1] and not m[0]) for m in (moves, moves[::-1]))
    check = judged(first, count - last)
    if first and not check.ok and (whole := judged(0, count - last)).ok:  # a warm-up from 0
        check = whole
    if check.ok and count < len(path):
        return check._with(
            say(
                "From step {step:,} the numbers overflow or leave the domain of f. The loop is "
                "not to blame, so try a smaller step, or ask diagnose.",
                step=count,
            )
        )
    return same_point(recording, check)


def _with_own_gradient(
    check: PathCheck,
    recording: Recording,
    objective: Objective,
    true: Vector,
    method: Method | None,
    gradient: Loss,
) -> PathCheck:
    """Judges the loop again on the gradients that it saw, and blames them if they are not f's."""
    f, path = objective.f.function, recording.path
    own = objective_for(f, recording, gradient, objective.args)
    values, claimed = measured(own, path)
    again = check if check.ok else _judge(recording, own, values, claimed, method)
    gaps = np.nan_to_num(abs(claimed - true).max(axis=1) / largest_so_far(true)[:, 0])
    if gaps.max() < 1e-3:
        cleared = say("Your gradient function is right, so look at what the loop does with it.")
        return again._with(cleared) if again.mistake == "wrong_gradient" else again
    x = objective.form.give(unflatten(path[gaps.argmax()], objective.x))
    if (found := check_gradient(f, x, gradient, args=objective.args)).verdict != "wrong":
        return again
    blame = say("The gradient function is wrong. {detail}", detail=found.hint)
    # Points can follow the rule even so: Adam, for one, hides a constant factor.
    if again.verdict == "wrong" or (check.ok and method is not None):
        return again._with(blame)
    return check._with(
        hint=say("The loop itself is right. {problem}", problem=blame) if again.ok else blame,
        verdict="wrong",
        mistake="wrong_gradient",
        step=check.step or int((gaps > 1e-3).argmax()) + 1,
        alternatives=(),
    )


def _look_like_losses(recording: Recording, objective: Objective, check: PathCheck) -> bool:
    """Some functions, such as a sum of squares, take one number as readily as a vector."""
    path = recording.path
    falls = path.min() >= 0 and path[-1, 0] < path[0, 0]
    is_odd = check.mistake == "wrong_scale" and not whole_ratio(check.factor or 1.0)
    is_unclear = is_odd or check.mistake == "unknown" or check.settings
    if not (recording.holds_single_numbers and falls and is_unclear):
        return False
    try:
        return np.shape(objective.f.function(np.ones(2), *objective.args)) == ()
    except Exception:  # so f is a function of one number
        return False
