"""Mistakes in how the points are kept: one object appended many times, or an array of integers."""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from gdjax._types import Point, Vector
from gdjax.messages import say
from gdjax.path_check.conventions import Finding
from gdjax.path_check.evidence import Evidence, Guess, Predictor
from gdjax.path_check.recording import Recording
from gdjax.path_check.verdict import PathCheck, wrong
from gdjax.points import is_tensor, is_vector


def _leaves(point: Point) -> list[Any]:
    return jax.tree.leaves(point, is_leaf=is_vector)


def _is_shared(a: Any, b: Any) -> bool:
    if is_tensor(a) and is_tensor(b):
        return bool(a.data_ptr() == b.data_ptr())
    if isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
        return np.shares_memory(a, b)
    return isinstance(a, list) and a is b


def _is_whole(numbers: Vector) -> bool:
    return bool((numbers == np.round(numbers)).all())


def _holds_integers(point: Point) -> bool:
    kinds = [str(getattr(leaf, "dtype", type(leaf))) for leaf in jax.tree.leaves(point)]
    return any("int" in kind for kind in kinds)


def same_point(recording: Recording, check: PathCheck) -> PathCheck:
    """Changes the verdict if the list shows the marks of appending x itself."""
    path, given = recording.path, recording.given
    earlier = given[1 if len(given) > 2 else 0]
    shared = [*map(_is_shared, _leaves(earlier), _leaves(given[-1]))]
    advice = say(
        "The loop changes x in place, so every entry of the list shows its last value. Append a "
        "copy, such as list(x), x.copy() or x.detach().clone(). In a dict, copy each array."
    )
    found = wrong(Finding("same_point", advice))._with(step=1)
    if check.ok:
        return check
    if any(shared):
        return found
    stands_still = (path[1:] == path[-1]).all() and (len(path) > 2 or (path[0] == path[1]).all())
    if stands_still and check.mistake == "integers" and _holds_integers(given[-1]):
        return check
    if stands_still and check.verdict == "inconclusive":
        doubt = say("The points are all at a minimum. Either the loop began there, or this holds:")
        return found._with(hint=f"{doubt} {advice}", verdict="inconclusive")
    if stands_still and (path[0] != path[1]).any():
        return found._with(
            say("A loop that stops moving after its first step would look the same.")
        )
    if stands_still:
        return found._with(say("A loop that never assigns the new point to x would look the same."))
    if len(path) > 3 and (path[0] == path[-1]).all() and not (path[0] == path[1:-2]).all(1).any():
        hint = say(
            "The first entry equals the last, because the loop changes the start in place. Begin "
            "the list with a copy of it, such as list(x) or x.copy()."
        )
        return check if check.mistake == "integers" else found._with(hint=hint)
    return check


def integers(evidence: Evidence, intended: Predictor | None, step: int = 1) -> Iterator[Finding]:
    """`step` is the first at which the points leave the intended rule."""
    trace = evidence.trace
    if _is_whole(trace.x) and _is_whole(trace.steps):
        part = evidence.first(min(step, 2))
        if intended is None or (abs(part.misses(intended)) < 1 + part.allowed(intended)).all():
            hint = say(
                "Every point holds whole numbers, so each update was cut to an integer. Start "
                "from floats, such as [3.0, 4.0] or np.array(x, dtype=float)."
            )
            yield Finding("integers", hint)
    elif intended is not None:
        # A gradient beside a whole number could be cut either way, so only a few steps count.
        cut = Guess(lambda: lambda t: intended(t.with_gradients(np.trunc(t.gradients))))
        part = evidence.first(step + 6)
        fit = part.fit(cut)
        if fit and abs(part.misses(fit.predict)).sum() < abs(part.misses(intended)).sum() / 2:
            hint = say(
                "The gradient was cut to whole numbers. np.zeros_like(x) holds integers if x "
                "does, so make it with np.zeros(len(x))."
            )
            yield Finding("integers", hint)
