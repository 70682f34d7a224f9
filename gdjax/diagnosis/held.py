"""Runs that their own method holds back: by bounds, by weight decay, or by a spent schedule."""

import contextlib

import jax.numpy as jnp
import numpy as np

from gdjax._types import Array, Point, Vector
from gdjax.descent import run_method
from gdjax.diagnosis import sentences
from gdjax.diagnosis.evidence import Evidence, Finding
from gdjax.diagnosis.resting import nothing_to_gain
from gdjax.lesson import length, pure
from gdjax.methods.own import GeneratorMethod
from gdjax.points import as_point, flatten, unflatten
from gdjax.task import as_task


def held_by_constraints(case: Evidence) -> Finding | None:
    """With bounds, f may have to rise, and what lies outside them says nothing of the run."""
    is_bounded = bool({"bounds", "constraints"} & set(getattr(case.method, "keywords", ())))
    if not (is_bounded and case.run.note) or nothing_to_gain(case):
        return None
    return Finding("unknown", sentences.ended_within_bounds(case.run.note))


def forgets_the_point(case: Evidence) -> Finding | None:
    """Each point of the user's method is just a multiple of the gradient, with no x added."""
    path = case.seen.path[:4]
    if not isinstance(case.method, GeneratorMethod) or len(path) < 4:
        return None
    slopes = case.objective.gradients(path[:-1])
    rate = (slopes * path[1:]).sum() / (slopes * slopes).sum()
    if not np.allclose(path[1:], rate * slopes, rtol=1e-4, atol=0) or nothing_to_gain(case):
        return None
    # On a round bowl the right rule looks so too, but on level ground it stays put.
    far = 1 + abs(case.objective.start)
    for x in (far, -far):  # a projection can send one of these to 0, but not both
        if (x + _moves_without_gradient(case, unflatten(x, case.objective.x))[0]).any():
            return None
    return Finding("unknown", sentences.forgotten_point())


def held_by_projection(case: Evidence) -> Finding | None:
    """f rose because the method moves x once, with no gradient, as from outside a feasible set."""
    seen, objective = case.seen, case.objective
    if case.method.is_plain_sgd or case.run.status == "diverged" or not seen.ever_rose:
        return None
    if seen.bounces and not case.task.batches.are_partial:
        return None
    first, *later = _moves_without_gradient(case, objective.x)
    is_once = length(sum(later)) < 1e-3 * length(first)
    if not (is_once and objective.value(objective.start + first) > seen.values[0]):
        return None
    return nothing_to_gain(case) or Finding("unknown", sentences.projected())


def held_by_weight_decay(case: Evidence) -> Finding | None:
    """The optimizer pulls x towards 0, and that pull matches or beats the gradient's."""
    seen, end, landscape = case.seen, case.end, case.landscape
    if case.method.is_plain_sgd or case.run.status == "converged" or case.run.note:
        return None
    if landscape is None or landscape.is_network or case.run.not_finite_at is not None:
        return None
    if len(seen.path) < 3 or (slope := case.objective.gradient(end)) @ end >= 0:
        return None
    late_move = end - seen.path[-max(2, len(seen.path) // 4)]
    is_dragged = bool(slope @ late_move > 0 > end @ late_move)
    if not (is_dragged or length(late_move) < 0.05 * length(end)) or nothing_to_gain(case):
        return None
    gap = seen.values[-1] - case.trials.lowest
    if seen.noise > 0.1 * gap or case.is_stalled:  # then something else keeps it away
        return None
    pull = max(_moves_without_gradient(case, as_point(case.run.x)), key=length)
    gains = abs(slope * (landscape.best.x - end))
    if pull @ end >= -0.3 * length(pull) * length(end) or gains[pull == 0].sum() > gains.sum() / 2:
        return None
    # A schedule that has run out would look the same, but it starts again in a new run.
    setup = case.base.changed("start", objective=case.objective.started_at(end))
    again = run_method(setup.task, setup.method).flat_path[-1] - end
    whole_pull = length(pull) * case.run.steps * case.task.batches.per_epoch
    is_balanced = max(4 * length(late_move), length(again)) < whole_pull / 50
    goes_on = is_dragged and slope @ again > 0 and length(again) < 2 * whole_pull
    return Finding("unknown", sentences.weight_decay()) if is_balanced or goes_on else None


def held_at_the_best_rate(case: Evidence) -> Finding | None:
    """A slow run is not the rate's fault, if weight decay leaves most of the gap at any rate."""
    if case.method.is_plain_sgd or (better := case.remedies.rate) is None:
        return None
    if not 2 * better.level > case.trials.users_level + case.trials.lowest:
        return None
    return held_by_weight_decay(Evidence(better.setup.task, better.setup.method, better.run))


@pure
def _level_ground(x: Point) -> Array:
    return 0 * flatten(x, xp=jnp).sum()


def _moves_without_gradient(case: Evidence, start: Point) -> Vector:
    """The optimizer's first five moves on level ground, by when a warm-up has begun."""
    moves = np.zeros((5, case.end.size), case.end.dtype)
    if not case.method.searches(start):
        with contextlib.suppress(Exception):  # a user's method may divide by the gradient
            path = run_method(as_task(_level_ground, start, steps=5), case.method).flat_path
            moves[: len(path) - 1] = np.nan_to_num(np.diff(path, axis=0))
    return moves


def held_back(case: Evidence) -> Finding | None:
    """The method itself ended the run, or keeps the point still, as a bound does."""
    if case.method.is_plain_sgd:
        return None
    if case.run.note:
        return Finding("unknown", sentences.ended_itself(case.run.note), case.mend(case.remedies))
    if not _holds_some_components(case):
        return None
    if cure := case.remedies.first_cure("rate"):
        return Finding("step_too_small", sentences.held_still(), cure)
    case.trials.done.clear()  # any other method, or a multiple of its steps, could break its bounds
    return Finding("unknown", sentences.held_still())


def _holds_some_components(case: Evidence) -> bool:
    """Whether components that moved, or sit at 0, now stand still on most of the slope."""
    path = case.seen.path
    if case.landscape is None or len(path) < 3:
        return False
    if case.landscape.is_network:  # some of its units may well stand still
        return case.seen.stands_still and bool((path[0] != case.end).any() and case.seen.norms[-1])
    still = (path[-max(2, len(path) // 4) :] == case.end).all(axis=0) & (
        (path[0] != case.end) | (case.end == 0)
    )
    gains = abs(case.objective.gradient(case.end) * (case.landscape.best.x - case.end))
    return bool(gains[still].sum() > 0.5 * gains.sum())
