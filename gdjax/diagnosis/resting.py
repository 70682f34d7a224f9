"""Runs that have come to rest: at a minimum, or stuck somewhere else."""

import numpy as np

from gdjax.diagnosis import sentences
from gdjax.diagnosis.evidence import Evidence, Finding
from gdjax.diagnosis.symptoms import level
from gdjax.objective.hessian import Hessians
from gdjax.points import as_point
from gdjax.reference import layers
from gdjax.reference.landscape import Bottom
from gdjax.status import wanted_fall


def nothing_to_gain(case: Evidence) -> Finding | None:
    """Comfort needs proof: a search from the run's end must find nothing lower."""
    run, seen, landscape = case.run, case.seen, case.landscape
    if landscape is None or (near := landscape.near) is None or near.unbounded:
        return None
    value, eps, converged = seen.values[-1], case.objective.eps, run.status == "converged"
    higher = level(run, False, steady=True)
    if higher > value and higher - near.value > 1e-3 * (seen.values[0] - near.value):
        return None  # it hops to and fro, and ended on the minimum by luck
    within_rounding = _is_within_rounding(case, near)
    as_low = landscape.is_as_low(value, near.value)
    is_there = within_rounding or (
        as_low and (landscape.is_close(case.end, near, 0.02) or not near.is_strict_minimum)
    )
    if _is_as_near_as_its_method_goes(case, near):
        return Finding("converged", sentences.all_but_converged())
    if converged and case.task.tol and case.trials.meets_users_tol(value, case.end, near):
        is_there = True
    if (
        not is_there
        or (seen.ends_higher and not within_rounding)
        or not (near.settled or converged)
    ):
        return None
    best = landscape.best
    if not best.unbounded and not landscape.is_as_low(near.value, best.value):
        # A lower place far off leaves a true minimum a minimum, unless the run jumped out of it.
        gap, drop = near.value - best.value, seen.values[0] - best.value
        is_slight = (
            landscape.is_network and gap < 0.1 * drop and gap < max(abs(best.value), 1e-3 * drop)
        )
        if not is_slight and (seen.ever_rose or not (near.is_strict_minimum or near.kinked)):
            return None
    if not seen.norms.any() and not near.is_strict_minimum and _is_flat_all_round(case):
        return Finding("plateau", sentences.no_slope())
    wanted = wanted_fall(eps) * seen.norms[0]
    if not converged and run.note and seen.norms[-1] > 1e-3 * seen.norms[0]:  # it ended at a kink
        return Finding("converged", sentences.converged(run, near, best, landscape))
    has_travelled = (abs(case.end - landscape.start) > 1e4 * eps * abs(case.end).max()).any()
    if (converged and (case.task.tol or seen.norms[-1] <= wanted or not has_travelled)) or (
        case.task.batches.are_partial and not within_rounding
    ):
        return Finding("converged", sentences.converged(run, near, best, landscape))
    if within_rounding and (
        converged or not (seen.gradient_is_shrinking or (near.kinked and seen.bounces))
    ):
        if has_travelled and seen.norms[-1] > seen.norms[0] / 3:  # it has landed on a kink
            return Finding("converged", sentences.converged(run, near, best, landscape))
        return Finding("precision_floor", sentences.precision_floor(run, case.end.dtype))
    return None


def _is_within_rounding(case: Evidence, near: Bottom) -> bool:
    """Steps vanish in rounding short of the minimum, but only after the slope has fallen."""
    seen, eps, left = case.seen, case.objective.eps, abs(case.end - near.x)
    journey = abs(case.objective.start) + abs(near.x)
    size = np.maximum(abs(near.x), np.minimum(1e-3 * abs(near.x).max(), journey))
    if not (
        case.run.status == "converged" or case.run.note or seen.norms[-1] <= 0.02 * seen.norms[0]
    ):
        return bool((left <= 64 * min(eps, 1e-8) * size).all())
    gap = seen.values[-1] - near.value
    return bool(gap <= 64 * eps * abs(seen.values[-1]) or (left <= 256 * eps * size).all())


def _is_as_near_as_its_method_goes(case: Evidence, near: Bottom) -> bool:
    """Batches, or an optimizer's own weight decay, keep a run a hair away from the minimum."""
    seen, landscape = case.seen, case.landscape
    assert landscape is not None
    if not near.is_strict_minimum or case.run.status == "converged" or landscape.is_network:
        return False
    gap, drop = seen.values[-1] - near.value, seen.values[0] - near.value
    if case.task.batches.are_partial:
        return bool(
            gap <= 1e-3 * min(abs(near.value), drop) and landscape.is_close(case.end, near, 0.02)
        )
    is_creeping = seen.norms[-1] > seen.norms[-seen.quarter] / 2
    is_settled = is_creeping and not (case.method.is_plain_sgd or case.run.note or seen.bounces)
    is_slight = gap <= 1e-8 * drop and (
        gap <= 1e-6 * abs(near.value) or abs(near.value) <= 1e-3 * gap
    )
    return bool(
        is_settled
        and is_slight
        and landscape.is_close(case.end, near, 1e-3)
        and not _is_within_rounding(case, near)
    )


def _is_flat_all_round(case: Evidence) -> bool:
    nudged = next(layers.other_starts(case.objective.x))
    return not case.objective.gradient(
        case.end + 1e-3 * (nudged - case.end).astype(case.end.dtype)
    ).any()


def stuck_network(case: Evidence) -> Finding | None:
    """Faults in the start of a network, which no learning rate mends."""
    if case.landscape is None or case.run.status == "diverged":
        return None
    start, end = case.objective.x, as_point(case.run.x)
    if not case.landscape.is_network:
        return _interchangeable_parts(case) or _symmetric_vector(case)
    silent = [
        name
        for name in layers.silent_leaves(end, case.objective.gradient(case.end))
        if name in case.silent_at_start
    ]
    twins = [name for name in layers.twin_leaves(end) if name in layers.twin_leaves(start)]
    if twins and case.progress < 0.98:
        return Finding(
            "symmetry",
            f"{sentences.symmetry(twins)} {sentences.silent(silent)}",
            case.mend(case.remedies, "new_start"),
        )
    leaf, gain = layers.largest_gain(start)
    if silent and case.progress < 0.9:
        # Shrinking every weight wakes a saturated unit, and leaves a dead ReLU dead.
        shrunk = layers.silent_leaves(
            start, case.objective.gradient(case.objective.start / (10 * max(gain, 1)))
        )
        text = (
            sentences.dead(silent)
            if set(silent) & set(shrunk)
            else sentences.saturated(leaf, gain, silent)
        )
        return Finding("plateau", text, case.mend(case.remedies, "new_start"))
    is_large = gain > (4 if case.progress < 0.8 else 10) and layers.can_saturate(case.objective)
    if is_large and case.trials.cures(case.remedies.new_start, share=0.35):
        return Finding("plateau", sentences.saturated(leaf, gain, silent), case.remedies.new_start)
    return None


def _interchangeable_parts(case: Evidence) -> Finding | None:
    """The run came to rest with parameters still equal, and f is the same if they change places."""
    assert case.landscape is not None
    objective, end, norms = case.objective, case.end, case.seen.norms
    if not (case.landscape.is_dense and norms[-1] < 0.02 * norms.max() and case.is_stalled):
        return None
    twins = objective.start[:, None] == objective.start
    for trait in (end, Hessians(objective).dense(end).diagonal()):
        twins &= abs(trait[:, None] - trait) <= objective.eps**0.4 * abs(trait).max()
    places = np.arange(end.size)
    following = np.array([(i + 1 + np.roll(twins[i], -i - 1).argmax()) % end.size for i in places])
    best = case.landscape.best.x
    if not abs(best[following] - best).max() > 0.01 * abs(best - end).max():
        return None
    apart = np.where(following != places, best, end)
    value, swapped = objective.value(apart), objective.value(apart[following])
    if not abs(swapped - value) <= 1e-4 * (case.seen.values[-1] - case.landscape.best.value):
        return None
    return Finding("symmetry", sentences.copies(), case.mend(case.remedies, "new_start"))


def _symmetric_vector(case: Evidence) -> Finding | None:
    """A network whose weights are kept in one vector shows its twins as equal components."""
    assert case.landscape is not None
    best, size = case.landscape.best, case.end.size
    if (
        size < 5
        or best.is_strict_minimum
        or not case.landscape.is_dense
        or layers.count_distinct(case.landscape.start) > 2
    ):
        return None
    if not layers.count_distinct(case.end) <= 0.7 * size < layers.count_distinct(
        best.x
    ) or not layers.can_saturate(case.objective):
        return None
    return Finding("symmetry", sentences.symmetry(["x"]), case.mend(case.remedies, "new_start"))


def stalled(case: Evidence) -> Finding | None:
    if not case.is_stalled or (
        case.landscape and case.landscape.is_network and case.progress > 0.8
    ):
        return None
    shape = case.shape_at_end
    assert case.landscape is not None
    # At a saddle the downward curve soon leads somewhere. On a plateau it is as faint as the slope.
    distance, gap = (
        np.linalg.norm(case.landscape.best.x - case.end),
        case.seen.values[-1] - case.landscape.best.value,
    )
    if (
        shape is not None
        and -shape.eigenvalues[0] * distance**2 > 0.5 * gap
        and shape.eigenvalues[0] < -shape.resolution
        and (
            case.gradient_vanished
            or case.seen.norms[-1] < 0.02 * case.seen.norms[1:].max(initial=0)
        )
    ):
        return Finding("saddle", sentences.saddle(shape), case.mend(case.remedies, "new_start"))
    if (
        case.landscape.is_network
        and case.run.status != "converged"
        and case.remedies.first_cure("rate")
    ):
        return None
    text = sentences.no_slope() if not case.seen.norms.any() else sentences.plateau()
    return Finding("plateau", text, case.mend(case.remedies, "new_start"))


def stopped_by_tol(case: Evidence) -> Finding | None:
    """A loose `tol` ended the run well short of the minimum. From here on, it is left out."""
    if case.run.status != "converged" or not case.task.tol:
        return None
    case.base = case.base.changed("tol", tol=None)
    vars(case).pop("remedies", None)
    if (trial := case.remedies.first_cure("as_it_is", "more_steps")) is None:
        return None
    return Finding(
        "needs_more_steps", sentences.loose_tol(case.task.tol), trial, trial.run.steps_to_converge
    )
