"""Faults in the setting up, which no learning rate explains."""

import dataclasses

import numpy as np

from gdjax._types import Vector
from gdjax.descent import run_method
from gdjax.diagnosis import sentences
from gdjax.diagnosis.evidence import Evidence, Finding
from gdjax.diagnosis.gradient_along_path import gradient_fault
from gdjax.diagnosis.not_finite import failed_point, how_not_finite
from gdjax.diagnosis.remedies import Remedies
from gdjax.diagnosis.trials import Trials
from gdjax.run import FitRun


def bad_start(case: Evidence) -> Finding | None:
    if case.run.not_finite_at != 0:
        return None
    case.landscape = None
    case.trials = Trials(case.task, case.run, None, case.trials.budget)
    how = how_not_finite(case.objective, case.end)
    trial = case.remedies.nudged if how == "slope" else None
    return Finding("not_finite", sentences.not_finite(how, 0), trial)


def wrong_gradient(case: Evidence) -> Finding | None:
    if not (fault := gradient_fault(case.objective, case.run)):
        return None
    text = f"{fault} {sentences.silent(case.silent_at_start)}"
    if case.objective.given_gradient is None:
        case.landscape = None  # a search would follow the same wrong gradient
        return Finding("wrong_gradient", text)
    automatic = case.objective.on_data(case.objective.data, gradient=False)
    if automatic.source == "differences" and automatic.size > 100:
        case.landscape = None
        return Finding("wrong_gradient", text)
    case.prepare(case.base.changed("gradient", objective=automatic))
    return Finding("wrong_gradient", text, case.mend(case.remedies, "as_it_is", "rate"))


def wrong_direction(case: Evidence) -> Finding | None:
    rate, seen = case.method.rate, case.seen
    if not seen.norms[0] or not case.run.steps:
        return None
    if rate is None or rate[0] == "factor":  # the sign is hidden, so the first moves must show it
        if seen.values[-1] < seen.values[0] or not _first_move_is_uphill(case):
            return None
        if case.objective.is_random and seen.stretch(1) - seen.values[0] < 5 * seen.noise:
            return None  # another draw can make any move look uphill
    elif rate[1] >= 0:
        return None
    is_newton = getattr(case.method, "asks_for_hessian", False) and case.gradient_vanished
    if is_newton and (shape := case.shape_at_end) and shape.kind in ("saddle", "maximum"):
        # Newton's method heads for any point where the slope is 0, uphill as readily as down.
        return Finding("saddle", sentences.saddle(shape), case.mend(case.remedies, "new_start"))
    text = sentences.wrong_direction(case.run)
    if rate is None:
        return Finding("wrong_direction", text, case.mend(case.remedies))
    sign = -1 if rate[0] == "factor" else 1
    turned = Remedies(case.trials, case.base.at_rate(sign * abs(rate[1])), sign=sign)
    return Finding("wrong_direction", text, case.mend(turned, "as_it_is", "rate"))


def _first_move_is_uphill(case: Evidence) -> bool:
    whole = dataclasses.replace(
        case.task.batched(case.task.batches.rows or None), steps=3, tol=None
    )
    path = run_method(whole, case.method, every=1).flat_path
    slopes = [
        case.objective.gradient(path[i]) @ (path[i + 1] - path[i]) for i in range(len(path) - 1)
    ]
    return bool(next((slope for slope in slopes if slope), 0) > 0)


def left_the_domain(case: Evidence) -> Finding | None:
    if case.run.not_finite_at is None:
        return None
    seen, values = case.seen, case.seen.values
    if case.task.batches.are_partial:
        assert isinstance(case.run, FitRun) and case.run.batch_values is not None
        values = abs(case.run.batch_values[np.isfinite(case.run.batch_values)])
    if values.size and values[-1] - values[0] > 1e6 * max(abs(values[0]), seen.norms[0]):
        return None  # it blew up
    end: Vector | None = case.end
    if case.task.batches.are_partial and not np.isfinite(case.end).all():
        # Rounding can send a second run another way, so it gets longer to fail in.
        end = failed_point(dataclasses.replace(case.task, steps=10 * case.run.steps), case.method)
    how = "" if end is None else how_not_finite(case.objective, end)
    # An overflow after a steady fall, at an ordinary point, is a fault in how f is computed.
    gentle = (
        len(seen.values) > 5 and not seen.ever_rose and end is not None and abs(end).max() < 1e6
    )
    if how == "overflow" and not (gentle and not case.is_unbounded):
        return None
    smaller = Remedies(case.trials, case.base, shrink_only=True)
    return Finding(
        "not_finite",
        sentences.not_finite(how, case.run.not_finite_at),
        case.mend(smaller, "rate"),
    )


def unbounded(case: Evidence) -> Finding | None:
    if case.landscape is None:
        return None
    near = case.landscape.near
    slides_on = near is not None and near.unbounded and not case.seen.ever_rose
    if not (case.is_unbounded or (slides_on and case.gradient_vanished)):
        return None
    shape = case.shape_at_end if case.gradient_vanished else None
    if shape is not None and shape.kind in ("saddle", "maximum"):
        return Finding("saddle", f"{sentences.saddle(shape)} {sentences.no_bottom_beyond()}")
    if near is not None and (near.passed_flat_point or case.run.status == "converged"):
        return Finding("plateau", f"{sentences.flat_point()} {sentences.no_bottom_beyond()}")
    return Finding("unbounded", sentences.unbounded(case.run))


def no_steps(case: Evidence) -> Finding | None:
    return Finding("unknown", sentences.no_steps()) if not case.task.steps else None
