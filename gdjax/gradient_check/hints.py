"""Names the mistake in a gradient, where the numbers show one."""

import numpy as np

from gdjax._types import Vector
from gdjax.messages import say


def sentences(*parts: str) -> str:
    return " ".join(filter(None, parts))


def name_mistake(
    claimed: Vector,
    true: Vector,
    allowed: Vector,
    wrong: Vector,
    x: Vector,
    names: list[str],
    sampled: bool = False,
    steady: bool = True,
) -> str:
    """The pattern in the wrong components, or "" if there is none.

    All arrays cover the same components, which are only some of those in x if `sampled`.
    `names` names the first two that are wrong. Unless the ratio is `steady`, it is no factor.
    """
    if not np.isfinite(claimed[wrong]).all():
        return say(
            "It is not finite where the function is smooth. Look for 0/0, 0·inf or an overflow."
        )
    if not claimed.any():
        return say(
            "It is all zeros. Look for an array that is never filled in, or that holds integers."
        )
    count, factor = int(wrong.sum()), _best_multiple(true[wrong], claimed[wrong], allowed[wrong])
    factor *= steady

    def explains(candidate: Vector, where: Vector | slice = slice(None)) -> bool:
        slack = 4 * allowed * max(1, abs(factor)) + 1e-9 * abs(claimed)
        return not (abs(claimed - candidate) > slack)[where].any()

    # Any one number is some multiple of another, so a lone one needs a telltale factor.
    telltale = count > 1 or _is_whole(factor) or (factor != 0 and _is_whole(1 / factor))
    if factor and telltale and explains(factor * true):
        return _name_factor(factor)
    if count > 1 and (claimed == np.trunc(true + np.sign(true) * allowed)).all():
        return held_in_integers()
    gaps = abs(np.sort(claimed[wrong]) - np.sort(true[wrong]))
    if count > 1 and (gaps <= 2 * allowed[wrong].max()).all():
        if count == 2:
            return say(
                "The components {one} and {other} are swapped.", one=names[0], other=names[1]
            )
        return say(
            "The right numbers are in the wrong order: look for swapped indices or a transpose."
        )
    strength = _best_multiple(x[wrong], (true - claimed)[wrong], allowed[wrong])
    if count > 1 and explains(true - strength * x):
        return say(
            "A term proportional to x is missing: add {strength:.6g}·x. A penalty c·sum(x²) adds "
            "2·c·x to the gradient.",
            strength=strength,
        )
    if count == 1 and len(wrong) > 1:
        lone = (
            say("Of the components that were measured, only {name} is wrong.", name=names[0])
            if sampled
            else say("Only one component is wrong, {name}.", name=names[0])
        )
        return sentences(lone, _name_factor(factor) if telltale and factor else "")
    if factor and count > 1 and explains(factor * true, wrong):
        some = say(
            "Of {total:,} components that were measured, {count:,} are wrong in the same way.",
            total=len(wrong),
            count=count,
        )
        return sentences(some, _name_factor(factor))
    return ""


def held_in_integers() -> str:
    return say(
        "It is held in integers, which cut off fractions. Make its array with dtype=float, and "
        "note that np.zeros_like copies the type of its argument."
    )


def _best_multiple(base: Vector, target: Vector, allowed: Vector) -> float:
    """target / base, read where it is known best."""
    best = np.argmax(abs(base) / allowed)
    ratio = target[best] / base[best]
    doubt = allowed[best] / abs(base[best])  # as a share of the ratio
    if not (np.isfinite(ratio) and ratio and doubt < 1):
        return 0.0
    size = max(abs(ratio), 1 / abs(ratio))
    if abs(size - round(size)) < doubt * size < 0.25:  # a whole number, within the error bars
        return float(np.sign(ratio) * round(size) ** (1.0 if abs(ratio) > 1 else -1.0))
    return float(ratio)


def _is_whole(number: float) -> bool:
    return 0.5 < abs(number) < 1e6 and abs(number - round(number)) < min(1e-3 * abs(number), 0.01)


def _name_factor(factor: float) -> str:
    if abs(factor + 1) < 1e-3:
        return say(
            "The sign is flipped. A gradient should point uphill: the step supplies the minus."
        )
    large = abs(factor) > 1
    ratio = abs(factor) if large else 1 / abs(factor)
    if ratio < 1.001:
        return say(
            "It is off by only one part in {parts:,.0f}. Look for a rounded constant, or for a "
            "tiny number that f adds for safety, which does no harm.",
            parts=1 / max(ratio - 1, 1e-16),
        )
    whole = round(ratio) if _is_whole(ratio) and ratio > 1.5 else 0
    shown = str(whole) if whole else f"{ratio:.6g}"
    text = (
        say("It is too large by a constant factor of {factor}.", factor=shown)
        if large
        else say("It is too small by a constant factor of {factor}.", factor=shown)
    )
    cause = ""
    if whole == 2:
        cause = say("The derivative of u² is 2·u, and that of u²/2 is u.")
    elif whole and large:
        cause = say("If the function is a mean over {n} items, the 1/{n} is missing.", n=whole)
    elif whole:
        cause = say("If the function is a sum over {n} items, do not divide by {n}.", n=whole)
    return sentences(text, say("Its sign is flipped too.") if factor < 0 else "", cause)
