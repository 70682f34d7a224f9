"""The one rule for when a run stops, and the one rule for how it ended.

Nothing here depends on the units of f. It works on many runs at once, on the host or when traced.
"""

from typing import Any, NamedTuple

import numpy as np

from gdjax._types import Array, Function, Vector

STATUSES = np.array(["converged", "unfinished", "diverged"])
CONVERGED, UNFINISHED, DIVERGED = range(3)
NO_TOLERANCE = -1.0
TREND_POINTS = 8
_LEFT_TO_GO = 1e-3  # of the distance travelled


def goes_on(value: Array, norm: Array, tol: Array) -> Array:
    """A run stops where it is no longer finite, or where its gradient norm reaches `tol`."""
    return (abs(value) < np.inf) & (norm < np.inf) & (norm > tol)


def wanted_fall(eps: float) -> float:
    """The share of its first size to which the gradient norm must fall, if there is no `tol`."""
    return min(max(1e-7, 1000 * eps), 0.03)


def trend_steps(steps: int) -> Vector:
    """Late steps that show the trend. They are 2ᵏ apart, so a bounce does not hide it."""
    spacing = 1 if steps < 16 else 1 << max(1, (steps // 14).bit_length() - 1)
    return np.maximum(steps - spacing * np.arange(TREND_POINTS - 1, -1, -1), 0)


class Ending(NamedTuple):
    """What the judge is told about some runs, with one row for each."""

    start: Array  # flat points
    x: Array
    first_value: Array
    trend: Array  # the values at `trend_steps`
    first_norm: Array
    last_norm: Array


class _Probe(NamedTuple):
    """What a short move from the end of each run has shown."""

    x: Array
    value: Array
    slopes: Array
    change: Array  # of the slopes, over the move
    reach: Array  # the move's size in each component
    length: Array  # of the next move, along a valley's floor


def judge(
    ending: Ending, tol: Array | None, gradients: Function | None, eps: float, xp: Any = np
) -> tuple[Array, Array]:
    """Each run's index into STATUSES, and the gradient norm that counts as converged for it.

    `gradients` gives the gradient at each row of flat points, if the function is at hand.
    """
    with np.errstate(all="ignore"):
        finite = xp.isfinite(ending.trend[:, -1] + ending.last_norm) & xp.isfinite(ending.x).all(
            axis=1
        )
        if tol is None:
            tolerance = _default_tolerance(ending, finite, gradients, eps, xp)
        else:
            tolerance = xp.broadcast_to(tol, finite.shape)
        converged = finite & (ending.last_norm <= tolerance)
        if xp is np and converged.all():
            return np.zeros(len(finite), np.int8), tolerance
        diverged = ~finite | _is_running_away(ending, eps, xp)
        return xp.where(converged, CONVERGED, xp.where(diverged, DIVERGED, UNFINISHED)), tolerance


def _default_tolerance(
    ending: Ending, finite: Array, gradients: Function | None, eps: float, xp: Any
) -> Array:
    """A small share of the first gradient norm, but no more than the surface near the end allows.

    A gradient can be small only beside a steep start. So it must also be small beside its own
    change over a short move, which says that the point where it is 0 is that close. A run that
    can fall no further, such as one that starts at the minimum, passes if the move is a rounding.
    """
    tolerance = wanted_fall(eps) * ending.first_norm
    reached = ending.last_norm <= tolerance
    falling = (ending.trend[:, 1:] < ending.trend[:, :-1]).all(axis=1)
    asked = finite & (reached | ~falling)
    if gradients is None or (xp is np and not asked.any()):
        return tolerance
    rows = np.flatnonzero(asked) if xp is np and not asked.all() else slice(None)
    start, x, _, trend, first_norm, last_norm = (part[rows] for part in ending)
    travel, size = abs(x - start), abs(x)
    distance, largest = travel.max(axis=1, keepdims=True), abs(start).max(axis=1, keepdims=True)
    has_fallen = last_norm <= first_norm / 10
    # Steps vanish in rounding some way short of the minimum, so a run that fell gets more slack.
    slack = xp.where(
        has_fallen, min(128 * eps, max(4 * eps, 1e-4)), min(128 * eps, max(4 * eps, 1e-12))
    )
    rounding = slack[:, None] * size + min(8 * eps, 1e-14) * xp.where(
        largest > 0, xp.minimum(largest, 1), 1
    )
    rounding = rounding.astype(x.dtype)
    share = _LEFT_TO_GO * reached[rows, None]
    slopes = gradients(x)
    heading = xp.where((slopes != 0).any(axis=1, keepdims=True), slopes, start - x)
    heading = _scaled_to_one(heading, xp)
    heading = heading / xp.sqrt(xp.maximum((heading**2).sum(axis=1, keepdims=True), eps))
    # One move follows the gradient. The other moves every component, each by its own measure.
    reach = share * distance + (abs(heading) * rounding).sum(axis=1, keepdims=True)
    turn = gradients(x - reach * heading) - slopes
    along = abs((turn * heading).sum(axis=1))
    reach = share * xp.minimum(distance, xp.maximum(travel, size)) + rounding
    change = gradients(x - reach * xp.sign(slopes)) - slopes
    matters = abs(slopes) > 1000 * eps * last_norm[:, None]
    margin = xp.where(matters, abs(change / slopes), np.inf).min(axis=1)
    allowed = xp.fmin(along, xp.where(margin < 1, margin * last_norm, np.inf))
    # At a kink the slope flips within a rounding too, but it has not fallen on the way there.
    settled = has_fallen | (travel <= 100 * rounding).all(axis=1)
    at_rest = ~reached[rows] & settled & (last_norm <= allowed) & (allowed < np.inf)
    found = xp.where(
        at_rest,
        allowed,
        xp.where(reached[rows], xp.minimum(tolerance[rows], allowed), tolerance[rows]),
    )
    length = _LEFT_TO_GO * distance + rounding.max(axis=1, keepdims=True)
    probe = _Probe(x, trend[:, -1:], slopes, change, reach, length)
    if xp is not np:
        return xp.fmin(found, last_norm * _valley_margin(gradients, eps, xp, probe))
    # A gradient that only changes its length, as on a round bowl, points straight at its 0.
    shares = turn / slopes
    is_straight = (abs(shares - shares[:, :1]) <= 8 * eps * abs(shares)).all(axis=1)
    if (passed := np.flatnonzero((last_norm <= found) & ~is_straight)).size:
        margin = _valley_margin(gradients, eps, np, _Probe(*(part[passed] for part in probe)))
        found[passed] = np.fmin(found[passed], last_norm[passed] * margin)
    tolerance[rows] = found
    return tolerance


def _scaled_to_one(rows: Array, xp: Any) -> Array:
    largest = abs(rows).max(axis=1, keepdims=True)
    return rows / (largest + (largest == 0))


def _valley_margin(gradients: Function, eps: float, xp: Any, probe: _Probe) -> Array:
    """Under 1 where x lies in a narrow valley whose floor slopes on, and otherwise infinite.

    Nearly every move climbs the valley's walls, and changes the gradient so much that its 0 seems
    close. But the components disagree about how close, and that shows the way along the floor:
    the direction that is conjugate to the move, as in the method of conjugate gradients.
    """
    x, value, slopes, change, reach, length = probe
    moved = change != 0

    def total(terms: Array) -> Array:
        return terms.sum(axis=1, keepdims=True, where=moved)

    to_go = slopes / change  # how many such moves each component asks for
    spread = to_go - total(to_go) / total(moved)
    noise = 8 * eps * (total(abs(to_go)) + total(abs(change * x)) / total(abs(change * reach)))
    is_clear = total(abs(spread)) > noise
    if xp is np and not is_clear.any():
        return np.full(len(x), np.inf)
    floor = _scaled_to_one(xp.where(moved, spread / change * total(abs(change)), 0), xp)
    slope = total(slopes * floor)
    # Finite differences find a slope of about this size even on level ground.
    faint = 1e-11 * abs(value) / xp.maximum(abs(x).max(axis=1, keepdims=True), 1)
    is_clear &= abs(slope) > faint
    move = xp.where(is_clear, length * floor, 0).astype(x.dtype)
    # The floor passes if its slope is on course to reach 0 within 100 such moves.
    margin = 100 * abs(total((gradients(x - move) - slopes) * floor) / slope)
    return xp.where(is_clear & (margin < 1), margin, np.inf)[:, 0]


def _is_running_away(ending: Ending, eps: float, xp: Any) -> Array:
    """Whether a run that is still finite climbs without levelling off, plunges or explodes."""
    start, x, first_value, trend, first_norm, last_norm = ending
    changes, last = trend[:, 1:] - trend[:, :-1], trend[:, -1]
    sustained = abs(changes[:, -1]) >= abs(changes[:, 0]) / 2
    beyond_rounding = last - trend[:, 0] > eps**0.5 * abs(last)
    climbing = (changes >= 0).all(axis=1) & sustained & beyond_rounding & (last > first_value)
    # A run that slides off a hilltop gets steeper too, but it stays close by.
    home = xp.maximum(abs(start).max(axis=1), 1)
    escaped = (last_norm > 100 * first_norm) & (abs(x - start).max(axis=1) > 3 * home)
    plunging = (changes <= 0).all(axis=1) & (changes[:, -1] < changes[:, 0])
    half = TREND_POINTS // 2
    widening = trend[:, half:].max(axis=1) > trend[:, :half].max(axis=1)
    growth = (last - first_value) / xp.maximum(abs(first_value), first_norm * home)
    return climbing | (escaped & (plunging | (widening & (growth > 1e3)) | (growth > 1e9)))


def status_name(code: Array) -> Any:
    names = STATUSES[np.asarray(code)]
    return names if names.ndim else str(names)
