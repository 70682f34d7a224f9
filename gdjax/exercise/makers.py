"""The four kinds of exercise: a value, a function, a gradient and a descent."""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from gdjax._types import Function, Loss, Point, Vector
from gdjax.exercise import loops
from gdjax.exercise.checker import Checker
from gdjax.exercise.matching import copied, require_shape, same
from gdjax.exercise.slips import (
    Crash,
    Mistake,
    TooSlow,
    call,
    listed,
    require_function,
    require_numbers,
    running,
)
from gdjax.gradient_check import check_gradient
from gdjax.messages import say
from gdjax.points import as_point

Mistakes: TypeAlias = Mapping[str, Function]  # each hint, and the wrong function that calls for it
MethodMaker: TypeAlias = Callable[..., loops.Rule]


def exercise(
    right: Point,
    mistakes: Mapping[str, Point],
    otherwise: str,
    *,
    read: Function | None = None,
    within: float = 1e-6,
    words: Sequence[str] | None = None,
) -> Checker:
    """An exercise whose answer is a number, a list of numbers or a word.

    Args:
        right: the right result. In a word, case and outer spaces do not count.
        mistakes: maps a hint to the wrong result that calls for it.
        otherwise: the hint for any other wrong result.
        read: turns an answer, such as a function, into the result to compare.
        within: the relative error that is allowed in each number.
        words: your own three texts for no answer, a right one and a wrong one.

    >>> check = exercise(6, {"That is the value, not the slope.": 9}, "Differentiate x² first.")
    >>> check(9)
    ✗ Not yet. That is the value, not the slope.
    """

    def judge(answer: object) -> None:
        with running(answer):
            result = read(answer) if read else answer
        if same(result, right, within):
            return
        for hint, wrong in mistakes.items():
            if same(result, wrong, within):
                raise Mistake(hint)
        if isinstance(right, str) and isinstance(result, str):
            known = {str(wrong).casefold(): hint for hint, wrong in mistakes.items()}
            if (word := result.strip().casefold()) == right.casefold():
                return
            raise Mistake(known.get(word, otherwise))
        require_numbers(result, returned=callable(answer))
        if not isinstance(right, str):
            require_shape(result, right)
        raise Mistake(otherwise)

    return Checker(judge, words)


def function_exercise(
    solution: Function,
    cases: Sequence[tuple[object, ...]],
    mistakes: Mistakes | None = None,
    otherwise: str = "",
    *,
    within: float = 1e-6,
) -> Checker:
    """An exercise whose answer is a function, which must agree with `solution` in every case.

    Args:
        solution: the right function. It may return numbers, arrays, or lists and dicts of them.
        cases: a tuple of arguments for each call. Arrays are also tried as plain lists.
        mistakes: maps a hint to the wrong function that calls for it.
        otherwise: the hint for any other wrong function.
        within: the relative error that is allowed in each number.

    >>> check = function_exercise(abs, [(3,), (-2,)], {"Mind the negatives.": lambda x: x})
    >>> check(lambda x: x)
    ✗ Not yet. Mind the negatives.
    """
    cases = [case if isinstance(case, tuple | list) else (case,) for case in cases]
    _require_some(cases, "cases")

    def judge(answer: Function, as_lists: bool) -> None:
        results = [call(answer, copied(case, as_lists)) for case in cases]
        for case, result in zip(cases, results, strict=True):
            expected = solution(*copied(case))
            if not same(result, expected, within):
                require_shape(result, expected)
                known = _known_mistake(results, cases, mistakes, within)
                raise Mistake(known or otherwise or say("Your function gives other numbers."))

    return _on_arrays_or_lists(judge)


def gradient_exercise(
    f: Loss,
    points: Iterable[Point],
    mistakes: Mistakes | None = None,
    *,
    args: tuple[object, ...] = (),
    backward: bool = False,
) -> Checker:
    """An exercise whose answer is the gradient of f, which `check_gradient` judges at each point.

    Args:
        f: the function, called as `f(point, *args)`. The answer is called in the same way.
        points: where to check. Arrays are also tried as plain lists.
        mistakes: maps a hint to the wrong gradient that calls for it.
        args: further arguments of f and of the answer.
        backward: f returns an array, and the answer is `backward(point, upstream, *args)`.

    >>> check = gradient_exercise(lambda v: v[0] * v[1], [[1.0, 2.0], [-3.0, 0.5]])
    >>> check(lambda v: [v[1], v[0]])
    ✓ Correct.
    """
    points = [as_point(point) if isinstance(point, list | tuple) else point for point in points]
    _require_some(points, "points")

    def upstream(point: Point) -> tuple[Vector, ...]:
        if not (backward and callable(f)):
            return ()
        return (np.random.default_rng(0).normal(size=np.shape(f(point, *args))),)

    def judge(answer: Function, as_lists: bool) -> None:
        cases = [(point, *upstream(point), *args) for point in points]
        results = [call(answer, copied(case, as_lists)) for case in cases]

        def claimed(*arguments: object) -> Point:
            return listed(answer(*copied(arguments, as_lists)))

        for point, result in zip(points, results, strict=True):
            if not isinstance(point, Mapping):  # check_gradient matches the keys of a dict
                require_shape(result, point)
            with running(answer, timed=False):
                given = {"backward" if backward else "gradient": claimed}
                found = check_gradient(f, point, args=args, **given)
            if found.verdict not in ("correct", "kink"):
                raise Mistake(_known_mistake(results, cases, mistakes, 1e-6) or found.hint)

    return _on_arrays_or_lists(judge)


def path_exercise(
    method: MethodMaker,
    settings: Sequence[tuple[object, ...]],
    mistakes: Mapping[str, MethodMaker] | None = None,
) -> Checker:
    """An exercise whose answer is a descent loop. `check_path` names the mistake in a wrong one.

    The answer is called as `answer(gradient, start, steps, *setting)`, and returns the list of its
    points, with the start first. It runs on two surfaces whose curvatures are below 10.

    Args:
        method: `method(*setting)` gives the right rule: a signed step size, or an optimizer.
        settings: the arguments to try, such as a learning rate and a momentum.
        mistakes: maps a hint to the wrong `method` that calls for it.

    >>> check = path_exercise(lambda rate: -rate, [(0.1,)])
    >>> check(lambda gradient, start, steps, rate: start - rate * gradient(start))
    ✗ Not yet. Return the list of all the points, and not only the last one.
    """
    _require_some(settings, "settings")

    def judge(answer: Function, as_lists: bool) -> None:
        for setting, surface in itertools.product(settings, loops.SURFACES):
            path = surface.walk(answer, setting, as_lists)
            if not surface.follows(path, method(*setting)):
                wrongs = (mistakes or {}).items()
                known = (hint for hint, wrong in wrongs if surface.follows(path, wrong(*setting)))
                raise Mistake(next(known, "") or surface.explain(path, method(*setting)))

    return _on_arrays_or_lists(judge)


def _on_arrays_or_lists(judge: Callable[[Function, bool], None]) -> Checker:
    """Students write for NumPy or for plain lists. An answer that is right for either passes."""

    def either(answer: Point) -> None:
        require_function(answer)
        found = []
        for as_lists in (False, True):
            try:
                return judge(answer, as_lists)
            except TooSlow:
                raise
            except Mistake as mistake:
                found.append(mistake)
        on_arrays, on_lists = found
        written_for_lists = isinstance(on_arrays, Crash) and not isinstance(on_lists, Crash)
        raise on_lists if written_for_lists else on_arrays

    return Checker(either)


def _known_mistake(
    results: list[Point],
    cases: Sequence[tuple[object, ...]],
    mistakes: Mistakes | None,
    within: float,
) -> str:
    for hint, wrong in (mistakes or {}).items():
        pairs = zip(results, cases, strict=True)
        if all(same(result, wrong(*copied(case)), within) for result, case in pairs):
            return hint
    return ""


def _require_some(trials: Sequence[object], name: str) -> None:
    if not len(trials):
        raise ValueError(say("{name} is empty, so every answer would pass.", name=name))
