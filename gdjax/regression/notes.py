"""What only a regression can say about its answer. Why a run failed is for `diagnose` to say."""

import numpy as np

from gdjax._types import Vector
from gdjax.diagnosis import Diagnosis, sentences
from gdjax.messages import say
from gdjax.regression.whitening import Whitening


def on_diagnosis(found: Diagnosis, step_size: float | None) -> list[str]:
    """The explanation, and the better rate if there is one, as `fit_linear` would take it."""
    if found.cause == "converged":
        return []
    rate = found.suggested_learning_rate
    # A regression has no maximum to offer.
    text = sentences.uphill() if found.cause == "wrong_direction" else found.explanation
    if step_size is None or rate is None:
        return [text]
    return [text, say("A better step for this fit is step_size={step:g}.", step=-rate)]


def on_distance(found: Vector, best: Vector, columns: Whitening, spread: float) -> list[str]:
    """How far the intercept and coefficients are from the best, for a target of this spread."""
    # Coefficients that have no single answer cannot be said to be off.
    has_answer = ~(columns.collinear | columns.constant)
    has_answer = np.append(has_answer.all(), has_answer)
    # A gap counts if it moves the predictions: a best value of 1e-17 is only a rounded 0.
    effects = np.append(1, columns.scale)
    with np.errstate(all="ignore"):
        size = max(spread, abs(best * effects)[1:].max())
        is_off = has_answer & (abs(found - best) * effects > 1e-6 * size)
        worst = np.max(abs(found / best - 1)[is_off], initial=0)
    if worst < 1e-6:
        return []
    if worst > 0.99:
        return [say("The coefficients have not settled: one is off by more than its size.")]
    return [
        say(
            "The coefficients have not settled: one is off by about {percent:.2g}%.",
            percent=100 * worst,
        )
    ]


def on_columns(columns: Whitening, names: list[str], l2: float) -> list[str]:
    def listed(chosen: Vector) -> str:
        found = [name for name, is_in in zip(names, chosen, strict=True) if is_in]
        return ", ".join(found[:20]) + ", ..." * (len(found) > 20)

    notes = []
    if columns.constant.any() and not l2:
        notes.append(
            say(
                "Constant columns repeat the intercept, so there is no single answer for {names}. "
                "Drop them.",
                names=listed(columns.constant),
            )
        )
    if columns.collinear.any():
        notes.append(
            say(
                "The columns {names} are collinear, so there is no single answer: many sets of "
                "coefficients give the same predictions on these rows. Drop the columns that "
                "repeat others, or add l2.",
                names=listed(columns.collinear),
            )
        )
    if columns.nearly_collinear.any():
        notes.append(
            say(
                "The columns {names} almost repeat one another. Their coefficients rest on the "
                "small differences between them, so keep every digit of them.",
                names=listed(columns.nearly_collinear),
            )
        )
    return notes


def on_separable_classes() -> str:
    return say(
        "The classes can be separated, so the coefficients grow without end and there is no "
        "single answer. Add a penalty, such as l2=0.001."
    )
