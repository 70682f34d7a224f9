"""Runs that are still moving: too fast, too slowly, too noisily, or just right."""

import bisect
import math

import jax
import numpy as np

from gdjax._types import Vector
from gdjax.curvature import curvature_at
from gdjax.diagnosis import sentences
from gdjax.diagnosis.evidence import ILL_CONDITIONED, Evidence, Finding
from gdjax.diagnosis.remedies import Remedies
from gdjax.diagnosis.symptoms import Symptoms, heights
from gdjax.diagnosis.trials import Trial, Trials, round_up
from gdjax.objective.hessian import Hessians
from gdjax.reference import layers


def overfitting(case: Evidence) -> Finding | None:
    if (best := case.seen.overfits_from()) is None:
        return None
    trial = case.trials.run(case.base.changed("stop", steps=best))
    return Finding("overfitting", sentences.overfitting(case.run, best), trial)


def thrown_beyond(case: Evidence) -> Finding | None:
    """A step jumped across a pole, to where f is lower than its minimum and means nothing."""
    trials = case.trials
    if case.run.status == "diverged" or not trials.has_run_off(trials.users_level, case.end):
        return None
    apart = Trials(case.base.task, case.run, case.landscape, trials.budget)
    apart.write_off_users_run()
    smaller = Remedies(apart, case.base, shrink_only=True)
    has_jumped = case.seen.ever_rose or _first_step_overshot(case)
    if case.method.rate and not (has_jumped or smaller.first_cure("rate", "rate_and_steps")):
        return None
    case.trials = apart
    return Finding("step_too_large", sentences.thrown_beyond(), case.mend(smaller, "rate"))


def thrown_off(case: Evidence) -> Finding | None:
    """The steps were so long that the run blew up, or landed far from where it should."""
    run, seen = case.run, case.seen
    silent = (
        set(layers.silent_leaves(case.objective.x, case.objective.gradient(case.end)))
        if run.status != "diverged"
        else set()
    )
    is_broad = 2 * len(silent) >= len(jax.tree.leaves(case.objective.x))
    killed = (
        sorted(silent - set(case.silent_at_start))
        if silent and (is_broad or case.progress < 0.8)
        else []
    )
    still_falling = (
        run.status == "diverged"
        and run.not_finite_at is None
        and seen.values[-1] < seen.values[0]
        and not seen.ever_rose
    )
    if still_falling and case.remedies.first_cure("more_steps") is not None:
        return None
    is_noise = case.task.batches.are_partial and not killed and case.is_stable
    jumped = (case.is_stalled or _drifts_away(case)) and (
        seen.ever_rose or _first_step_overshot(case)
    )
    if not (run.status == "diverged" or killed or jumped or (seen.ends_higher and not is_noise)):
        return None
    if (
        run.status != "diverged"
        and not killed
        and not jumped
        and case.trials.is_exact
        and case.remedies.first_cure("more_steps")
    ):
        return None
    smaller = Remedies(case.trials, case.base, shrink_only=True)
    text = sentences.thrown_off(run, killed, jumped, _limit(case, case.objective.start))
    if jumped and not killed and _rests_at_a_minimum(case):
        text = sentences.other_valley()
    return Finding(
        "step_too_large", f"{text} {_conditioning(case, smaller)}", case.mend(smaller, "rate")
    )


def _drifts_away(case: Evidence) -> bool:
    """Whether the ground beyond the run's end slopes on and on, away from a true minimum."""
    if case.landscape is None or (near := case.landscape.near) is None:
        return False
    best = case.landscape.best
    is_far = abs(near.x).max() > 30 * max(1, abs(best.x).max())
    return bool(
        is_far and best.is_strict_minimum and not (near.is_strict_minimum or near.unbounded)
    )


def _rests_at_a_minimum(case: Evidence) -> bool:
    if case.landscape is None or (near := case.landscape.near) is None:
        return False
    return near.is_strict_minimum and case.landscape.is_close(case.end, near, 0.02)


def _first_step_overshot(case: Evidence) -> bool:
    """Whether f was lower part of the way along the first move than where the whole run ended."""
    first, second = case.seen.path[0], case.seen.path[min(1, len(case.seen.path) - 1)]
    along = (
        case.objective.value(first + share * (second - first)) for share in 2.0 ** -np.arange(1, 24)
    )
    last = float(case.seen.values[-1])
    return min(along) < last - 0.1 * (last - case.trials.lowest)


def _limit(case: Evidence, x: Vector) -> float | None:
    """The largest stable rate at x, where the run's own plain step is past it."""
    is_plain = case.method.is_plain_sgd
    if (
        not is_plain
        or case.landscape is None
        or not case.landscape.is_dense
        or case.method.rate is None
    ):
        return None
    shape = curvature_at(Hessians(case.objective), x)
    limit = shape and shape.max_learning_rate()
    at_a_kink = x is case.end and limit and limit < 1e-4 * case.method.rate[1]
    return limit if limit and limit <= 1.05 * case.method.rate[1] and not at_a_kink else None


def _conditioning(case: Evidence, remedies: Remedies) -> str:
    return (
        sentences.badly_scaled(case.condition)
        if case.condition > ILL_CONDITIONED and not remedies.first_cure("rate")
        else ""
    )


def on_course(case: Evidence) -> Finding | None:
    run, seen, trials = case.run, case.seen, case.trials
    if trials.is_exact:
        if _could_arrive(case) and (trial := case.remedies.first_cure("more_steps")):
            return _arriving(case, trial)
        if case.remedies.more_steps is not None or not _could_arrive(case):
            return None
    progress, halving = case.progress, seen.steps_to_halve(trials.lowest)
    is_young = 0 < run.steps * case.task.batches.per_epoch <= 1000 * progress
    all_but_done = (
        bool(case.landscape and case.landscape.is_network)
        and progress > 0.985
        and seen.noise < 0.015 * (seen.values[0] - trials.lowest)
    )
    is_steady = (
        seen.is_falling
        and (progress > 0.35 or is_young)
        and seen.noise < 0.3 * (seen.stretch(1) - trials.lowest)
    )
    if case.landscape is None:  # with no reference, only the trend can be judged
        is_steady = seen.is_falling and not case.remedies.first_cure("rate")
    elif case.has_scaling_fault:
        return None
    if not (
        all_but_done
        or (is_steady and (halving <= 5 * run.steps or is_young or not _has_quicker_way(case)))
    ):
        return None
    more = round_up(min(halving, 1000 * run.steps))
    longer = trials.run(
        case.base.changed("steps", steps=run.steps + min(max(more, run.steps // 2), run.steps))
    )
    gains = longer.level < trials.users_level - 1e-3 * (trials.users_level - trials.lowest)
    if not gains:  # as when a schedule has fallen to 0
        return (
            Finding("needs_more_steps", sentences.still_learning(run, None))
            if progress > 0.9
            else None
        )
    helps = Symptoms(longer.run, 0).overfits_from() is None
    halving = _steps_to_halve(case)  # the longer run may have found lower ground
    remedy = longer if helps else None
    if halving > 100 * run.steps:
        return Finding("needs_more_steps", sentences.learning_slowly(), remedy)
    more = round_up(halving)
    return Finding(
        "needs_more_steps", sentences.still_learning(run, more), remedy, run.steps + more
    )


def _steps_to_halve(case: Evidence) -> float:
    """A slow stretch says little of what follows it, so a long forecast is put to the test."""
    run, trials = case.run, case.trials
    forecast = case.seen.steps_to_halve(trials.lowest)
    if forecast <= 5 * run.steps or trials.budget.steps_left < 6 * run.steps:
        return forecast
    values = heights(trials.run(case.base.changed("steps", steps=6 * run.steps)).run)
    trials.done.pop()
    halved = np.flatnonzero(values[run.steps + 1 :] <= (case.seen.stretch(1) + trials.lowest) / 2)
    return float(halved[0] + 1) if halved.size else forecast


def _arriving(case: Evidence, longer: Trial) -> Finding:
    """More steps reach the best value, but on flat or kinked ground they may never converge."""
    run = case.run
    if (arrival := longer.run.steps_to_converge) is not None:
        arrival = max(arrival, run.steps + 1)
        return Finding("needs_more_steps", sentences.on_course(run, arrival), longer, arrival)
    if case.trials.is_low_enough(case.trials.users_level):
        return Finding("converged", sentences.all_but_converged())
    values = heights(longer.run)
    arrival = bisect.bisect_left(np.minimum.accumulate(values), True, key=case.trials.is_low_enough)
    arrival = max(arrival, run.steps + 1)
    return Finding("needs_more_steps", sentences.reaching(run, arrival), longer, arrival)


def _could_arrive(case: Evidence) -> bool:
    """Whether the gap is shrinking fast enough to be worth a longer run, where that is costly."""
    if case.trials.budget.steps_left > 8 * case.trials.most_steps:
        return True
    before, now = (case.seen.stretch(share) - case.trials.lowest for share in (0.5, 1))
    return not now > 0 or (
        before > now and 5 * case.run.steps / math.log(before / now) < 2 * case.trials.most_steps
    )


def _has_quicker_way(case: Evidence) -> bool:
    return case.condition > ILL_CONDITIONED or case.remedies.first_cure("rate") is not None


def batch_noise(case: Evidence) -> Finding | None:
    if not (case.task.batches.are_partial or case.objective.is_random):
        return None
    gap = case.seen.stretch(1) - case.trials.lowest
    if case.has_scaling_fault:
        return None
    if (case.progress < 0.8 and not case.is_stable) or case.seen.noise < 0.05 * gap:
        return None
    names = ("falling_rate", "larger_batches", "rate")
    cure = next(
        (t for name in names if case.trials.cures(t := getattr(case.remedies, name), share=0.6)),
        None,
    )
    return Finding(
        "batch_noise",
        sentences.batch_noise(case.run, case.seen.noise),
        cure or case.trials.best_helper(),
    )


def _reaches_the_best(case: Evidence, trial: Trial | None) -> bool:
    landscape = case.landscape
    return bool(trial and landscape and landscape.is_as_low(trial.level, case.trials.lowest))


def too_slow(case: Evidence) -> Finding:
    """The run is finite, and neither stuck nor on course. What cures it says why."""
    remedies, seen, given = case.remedies, case.seen, case.method.rate
    cure = remedies.first_cure("rate", "rate_and_steps")
    better = cure or remedies.rate
    factor = (
        better.setup.method.rate[1] / given[1]
        if better and better.setup.method.rate and given and given[1]
        else math.inf
    )
    helps = case.trials.gains(better)
    is_scaling = not case.trials.is_exact and not cure and case.has_scaling_fault
    overshoots = (
        seen.bounces
        and not (given is None and seen.ripples_down)
        and not (factor > 1 and (cure or (helps and case.task.batches.are_partial)))
        and not (
            case.condition > ILL_CONDITIONED
            and seen.is_falling
            and not seen.noise
            and not remedies.first_cure("rate")
        )
    )
    if not is_scaling and (overshoots or (helps and factor < (1 if cure else 0.1))):
        smaller = remedies if factor < 1 else Remedies(case.trials, case.base, shrink_only=True)
        text = sentences.overshoots(seen.bounces, _limit(case, case.end))
        return Finding(
            "step_too_large",
            text,
            case.mend(smaller, "rate", "rate_and_steps", "falling_rate"),
        )
    is_valley = (
        case.condition > ILL_CONDITIONED
        and not remedies.first_cure("rate")
        and not (factor > 4 and (cure or _reaches_the_best(case, better)))
    )
    if is_scaling or is_valley or (not cure and remedies.first_cure("standardized")):
        return Finding(
            "ill_conditioned",
            sentences.badly_scaled(case.condition),
            case.mend(remedies, "standardized"),
        )
    remedy = case.mend(remedies, "rate")
    if helps and factor > 1 and (cure or factor > 2 or not case.trials.is_exact):
        return Finding("step_too_small", sentences.too_short(seen.stands_still), remedy)
    is_as_steep = seen.norms[-1] > seen.norms[0] / 2 and not case.condition  # as on a side of |x|
    if is_as_steep and seen.is_falling and not seen.bounces and case.trials.is_exact:
        if case.trials.is_low_enough(case.trials.users_level):  # it has just landed on the kink
            return Finding("converged", sentences.all_but_converged())
        return Finding("step_too_small", sentences.too_short(False), remedy)
    if (
        case.landscape is not None
        and case.trials.is_exact
        and not case.landscape.best.is_strict_minimum
    ):
        return Finding("ill_conditioned", sentences.flattening(), remedy)
    if given is None and seen.is_falling and not seen.bounces:  # it has no rate to try
        return Finding("step_too_small", sentences.too_short(False), remedy)
    return Finding("unknown", sentences.undecided(), remedy)
