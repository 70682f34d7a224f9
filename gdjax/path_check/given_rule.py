"""Judges points against the rule that the loop was meant to follow."""

import dataclasses
import functools
import math
from collections.abc import Iterator

import numpy as np

from gdjax.descent import run_method
from gdjax.messages import say
from gdjax.methods import Method
from gdjax.path_check.conventions import Finding, rule_of
from gdjax.path_check.evidence import CLEAR, Evidence, Guess, Predictor, largest_so_far
from gdjax.path_check.mistakes import find_mistakes, whole_ratio
from gdjax.path_check.rounding import with_finite_differences
from gdjax.path_check.rules import Rule
from gdjax.path_check.storage_slips import integers
from gdjax.path_check.verdict import PathCheck, correct, wrong
from gdjax.points import component_name
from gdjax.task import Task


def judge_against(evidence: Evidence, intended: Predictor, task: Task, method: Method) -> PathCheck:
    follows = say("Every step follows the rule, to within rounding.")
    searches = method.searches(evidence.like)
    step = evidence.opening.departure(intended) or evidence.departure(intended)
    if step is None:
        return PathCheck("correct", follows) if searches else correct(evidence, intended, follows)
    part = evidence.opening if step <= len(evidence.opening.noise) else evidence
    place = {"step": step, "expected": (part.trace.x + intended(part.trace))[step - 1]}
    if searches:
        hint = say(
            "The points leave this method's path. It chooses its own points to evaluate, so a "
            "rounding or a small choice in its search could be the cause, as well as a mistake."
        )
        return PathCheck("inconclusive", hint)._with(**place)
    check = _explain(evidence, intended, task, method, step)
    return check if check.ok else check._with(**place)


def _explain(
    evidence: Evidence, intended: Predictor, task: Task, method: Method, step: int
) -> PathCheck:
    """Every way for the loop to be right after all comes before it is called wrong."""
    guess = Guess(lambda: intended)
    if late := _begins_late(evidence.unrecorded_start(proved=True), guess):
        return late
    for found in integers(evidence, intended, step):
        return wrong(found)
    if not evidence.trace.steps[1:].any() and len(evidence.noise) > 1:
        return wrong(Finding("unknown", say("The points stand still where the rule would move.")))
    for h, _ in with_finite_differences(evidence, task.objective, guess):
        hint = say(
            "Every step follows the rule, with a gradient from finite differences (h = {h:.0e}).",
            h=h,
        )
        return PathCheck("correct", hint)
    findings = find_mistakes(evidence, intended, any_start=True)
    if findings and findings[0].mistake is None:
        hint = say("The loop follows the rule, in another common form. {how}", how=findings[0].hint)
        return PathCheck("correct", hint)
    check = wrong(*findings) if findings else _unexplained(evidence, intended)
    if not findings and len(evidence.noise) > 2:
        reading = evidence.unrecorded_gradient()
        if (
            late := _begins_late(reading, guess) or _nearly_all_follow(reading, intended)
        ) is not None:
            return late
    if check.mistake == "wrong_scale" and check.factor and whole_ratio(check.factor):
        check = check._with(*_missing_settings(check.factor, rule_of(evidence, intended)))
    # Many small steps look like one long one, so a long step may be a record with gaps.
    is_long = check.mistake == "wrong_scale" and (check.factor or 0) > 1.5
    if (is_long or check.factor is None) and (every := _recorded_every(evidence, task, method)):
        hint = say(
            "The points follow the rule, with {every} steps from each to the next.", every=every
        )
        if not is_long:
            return PathCheck("correct", hint, settings={"every": every})
        doubt = say("But if you recorded every step, the loop is wrong. {hint}", hint=check.hint)
        return check._with(doubt, hint=hint, verdict="inconclusive")
    return check


def _missing_settings(factor: float, meant: Rule | None) -> Iterator[str]:
    """Readings of a wrong scale that equals one of the rule's own numbers."""
    if meant is None:
        return
    if math.isclose(factor * meant.learning_rate, 1, rel_tol=2e-3):
        yield say("A loop that forgets to multiply by the learning rate does just this.")
    if meant.name != "adam" and math.isclose(factor, 1 - meant.momentum, rel_tol=2e-3):
        yield say(
            "A loop that multiplies the gradient by 1 - momentum does just this. The intended "
            "rule adds the whole gradient to the velocity."
        )


def _begins_late(evidence: Evidence, guess: Guess) -> PathCheck | None:
    if len(evidence.noise) < 3 or (fit := evidence.fit(guess)) is None:
        return None
    hint = say("The list begins after the first step. From there it follows the rule.")
    return PathCheck("correct", hint) if evidence.clear_numbers(fit.predict) else None


def _nearly_all_follow(reading: Evidence, intended: Predictor) -> PathCheck | None:
    """The search for the unseen gradient can fail in a component or two of a right loop."""
    late = functools.cache(reading.starts[0](intended))
    as_recorded, as_late = (
        (abs(reading.misses(predict)) <= reading.allowed(predict)).all(axis=0).mean()
        for predict in (intended, late)
    )
    if as_late < 0.9 or as_recorded > 0.5:
        return None
    hint = say(
        "The list seems to begin after the first step, and {share:.0%} of the components follow "
        "the rule from there. Put a copy of the start first in the list, and check again.",
        share=np.floor(100 * as_late) / 100,
    )
    return PathCheck("inconclusive", hint)


def _unexplained(evidence: Evidence, intended: Predictor) -> PathCheck:
    steps, misses = evidence.trace.steps, abs(evidence.misses(intended))
    if (misses < 1e-3 * largest_so_far(steps)).all():
        hint = say(
            "The steps are close to the rule, but differ from it by more than the rounding of the "
            "points. An approximate gradient or a rounded constant can do that."
        )
        return PathCheck("inconclusive", hint)
    allowed = evidence.allowed(intended)
    apart = ~(misses <= allowed).all(axis=0)
    if (abs(steps) > CLEAR * allowed)[:, ~apart].any():
        names = [component_name(evidence.like, int(i)) for i in np.flatnonzero(apart)[:6]]
        hint = say(
            "The steps are right in {right:,} of {all:,} components, and wrong in {names}. Look "
            "for a missing term in that part of the gradient, and run check_gradient on it.",
            right=int((~apart).sum()),
            all=apart.size,
            names=", ".join(names + ["..."] * (int(apart.sum()) > 6)),
        )
        return wrong(Finding("wrong_gradient", hint))
    hint = say(
        "The steps do not follow the rule, and no known mistake explains them. Pass the loop's "
        "gradient function as gradient=. Check too that f is the function that the loop "
        "minimises, and that each step uses all the data."
    )
    return wrong(Finding("unknown", hint))


def _recorded_every(evidence: Evidence, task: Task, method: Method) -> int | None:
    """k, if the points are every k-th of a right loop's, as when it prints every tenth."""
    evidence = evidence.first(8)
    points = evidence.trace.x + evidence.trace.steps
    allowed = 4 * np.cumsum(evidence.noise, axis=0) + evidence.slack * largest_so_far(points)
    if (abs(evidence.trace.steps[0]) < CLEAR * allowed[0]).all():
        return None
    most = 10_000 if task.objective.traced is not None and method.is_traceable else 300
    most = min(most, 2**20 // points.shape[1])
    path = run_method(dataclasses.replace(task, steps=most), method, every=1).flat_path
    for first in np.flatnonzero((abs(path - points[0]) <= allowed[0]).all(axis=1))[:3]:
        # `if t % k == 0` may come before or after the step.
        for every in (k for k in (first, first - 1, first + 1) if k > 1):
            rows = path[first::every][: len(points)]
            if (abs(rows - points[: len(rows)]) <= allowed[: len(rows)]).all():
                return int(every)
    return None
