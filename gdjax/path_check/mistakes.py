"""Names the mistake that turns the intended steps into the recorded ones.

Each mistake is made on purpose, and kept if it then predicts every recorded step.
"""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gdjax._types import Function, Point, Vector
from gdjax.gradient_check.hints import name_mistake
from gdjax.messages import say
from gdjax.path_check.conventions import Finding, differing_convention, rule_of
from gdjax.path_check.evidence import Evidence, Fit, Guess, Predictor, Trace
from gdjax.path_check.rules import rates_along, with_any_rates
from gdjax.points import component_name, leaf_slices

_MOST_GRADIENTS = 20_000  # for testing one order of updates


class Suspect(NamedTuple):
    mistake: str
    guess: Guess
    hint: Callable[[Fit], str]


def whole_ratio(factor: float) -> int | None:
    """n, if the factor is n or 1/n."""
    ratio = max(abs(factor), 1 / abs(factor))
    return round(ratio) if abs(ratio - round(ratio)) < 2e-3 * ratio and 1.5 < ratio < 1e7 else None


def scale_hint(factor: float) -> str:
    whole, size = whole_ratio(factor), abs(factor)
    sentences = []
    if factor < 0:
        sentences.append(
            say(
                "The steps go the opposite way: the sign is flipped. To descend, subtract "
                "learning_rate * gradient, or add step_size * gradient with a negative step_size."
            )
        )
    if abs(size - 1) > 2e-3 or factor > 0:
        shown = f"1/{whole}" if whole and size < 1 else str(whole or f"{size:.6g}")
        sentences.append(say("Every step is {factor} times the intended one.", factor=shown))
    if whole == 2:
        sentences.append(say("Look for a 2: the derivative of u² is 2·u, and that of u²/2 is u."))
    elif whole and size > 1:
        sentences.append(
            say("Check the rate. If f is a mean of {n} terms, the loop takes their sum.", n=whole)
        )
    elif whole:
        sentences.append(
            say("Check the rate. If f is a sum of {n} terms, the loop takes their mean.", n=whole)
        )
    elif factor > 0:
        sentences.append(say("Check the rate, and any constant in the gradient."))
    return " ".join(sentences)


def _fed(intended: Predictor, change: Function) -> Callable[..., Predictor]:
    """The intended rule, fed `change(trace, *numbers)` in place of the gradients."""
    return lambda *numbers: lambda trace: intended(trace.with_gradients(change(trace, *numbers)))


def _update_orders(like: Point, size: int) -> Iterator[Sequence[slice]]:
    """The orders in which a loop might update the parts of a point."""
    singles = [slice(i, i + 1) for i in range(size)]
    leaves = list(leaf_slices(like).values())
    splits = [leaves, singles] if len(leaves) > 1 else [singles]
    if len(leaves) == 1 and 2 < size <= 200:  # the weights and the bias, in one vector
        splits += [[slice(0, cut), slice(cut, size)] for cut in (size - 1, 1)]
    for parts in splits[: 1 if len(leaves) == size else None]:
        if 1 < len(parts) <= 4:
            yield from itertools.permutations(parts)
        elif 1 < len(parts) <= 200:
            yield from (parts, parts[::-1])


def _one_after_another(evidence: Evidence, order: Sequence[slice]) -> Function:
    """Gives the gradients that a loop sees if it updates the parts in this order."""
    record, changes = evidence.trace, [0 * evidence.trace.x[:0]]

    def gradients(trace: Trace) -> Vector:
        assert evidence.gradients_at is not None
        if len(changes[0]) < (count := len(trace.x) - trace.unrecorded):
            x, seen = record.x[:count].copy(), record.gradients[:count].copy()
            for earlier, part in itertools.pairwise(order):
                x[:, earlier] += record.steps[:count, earlier]
                seen[:, part] = evidence.gradients_at(x)[:, part]
            changes[0] = seen - record.gradients[:count]
        return trace.gradients + np.pad(changes[0][:count], [(trace.unrecorded, 0), (0, 0)])  # type: ignore[no-any-return]

    return gradients


def _order_hint(like: Point, order: Sequence[slice]) -> str:
    def name(part: slice) -> str:
        leaves = [leaf for leaf, place in leaf_slices(like).items() if place == part]
        is_single = part.stop == part.start + 1
        other = component_name(like, part.start) if is_single else f"x[{part.start}:{part.stop}]"
        return leaves[0] if leaves else other

    return say(
        "{later} was updated using the new {earlier}. Compute the whole gradient first, then step.",
        later=name(order[1]),
        earlier=name(order[0]),
    )


def loop_suspects(evidence: Evidence, intended: Predictor) -> Iterator[Suspect]:
    """Mistakes in when the gradient is computed."""

    def suspect(mistake: str, change: Function, hint: str) -> Suspect:
        return Suspect(mistake, Guess(_fed(intended, change)), lambda _: hint)

    yield suspect(
        "stale_gradient",
        lambda trace: trace.gradients[[0] * len(trace.x)],
        say(
            "Every step uses the gradient at the start. Compute the gradient inside the loop, "
            "from the current x."
        ),
    )
    yield suspect(
        "stale_gradient",
        lambda trace: trace.gradients[[0, *range(len(trace.x) - 1)]],
        say(
            "Each step uses the gradient at the point before the current one. Compute the "
            "gradient after x has been updated."
        ),
    )
    yield suspect(
        "accumulated_gradient",
        lambda trace: np.cumsum(trace.gradients, axis=0),
        say(
            "Each step uses the sum of all the gradients so far. Set the gradient to zero at the "
            "start of each step. In torch, call optimizer.zero_grad() or x.grad.zero_()."
        ),
    )
    if evidence.gradients_at is not None:
        for order in _update_orders(evidence.like, evidence.noise.shape[1]):
            change = _one_after_another(evidence, order)
            yield suspect("not_simultaneous", change, _order_hint(evidence.like, order))


def without_gradient(intended: Predictor) -> Suspect:
    hint = say(
        "The steps follow x, and not the gradient of f. Either the loop uses x where the gradient "
        "belongs, or its formula for the gradient is wrong."
    )
    return Suspect("wrong_gradient", Guess(_fed(intended, lambda trace: trace.x)), lambda _: hint)


def _step_in_place_of_x(intended: Predictor) -> Suspect:
    hint = say("The loop puts the step in place of x. Add it to x: write -= or +=, and not =.")
    return Suspect("unknown", Guess(lambda: lambda t: intended(t) - t.x), lambda _: hint)


def _update_slips(evidence: Evidence, intended: Predictor) -> Iterator[Finding]:
    """Slips in the line that updates x, which would otherwise pass for an odd gradient."""
    suspects = [without_gradient(intended)]
    moves = evidence.trace.steps.any(axis=0)
    if moves.any() and not moves.all():
        names = [component_name(evidence.like, int(i)) for i in np.flatnonzero(~moves)[:6]]
        stuck = say(
            "The loop never changes {names}. That update may be missing, or that part of the "
            "gradient always 0, or a bound may hold it. The other components are right.",
            names=", ".join(names + ["..."] * (int((~moves).sum()) > 6)),
        )
        guess = Guess(lambda: lambda trace: intended(trace) * moves)
        suspects.append(Suspect("wrong_gradient", guess, lambda _: stuck))
    yield from itertools.islice(confirmed(evidence, iter(suspects)), 1)


def _pattern(evidence: Evidence, claimed: Vector) -> str:
    """The gradient check's name for the mistake, unless it holds only at one point, by chance."""
    x, true = evidence.trace.x, evidence.trace.gradients
    allowed = 2e-4 * np.maximum(abs(true), abs(claimed)) + 1e-300
    wrong = abs(claimed - true) > 4 * allowed
    rows = np.argsort(-wrong.sum(axis=1), kind="stable")[:2]
    names = [component_name(evidence.like, int(i)) for i in np.flatnonzero(wrong[rows[0]])]
    if not wrong[rows].any(axis=1).all():
        return ""
    found = {name_mistake(claimed[i], true[i], allowed[i], wrong[i], x[i], names) for i in rows}
    return (len(found) == 1 and found.pop()) or say(
        "It differs in {names}. Run check_gradient on it.", names=", ".join(names[:6])
    )


def _gradient_suspects(evidence: Evidence, intended: Predictor) -> Iterator[Suspect]:
    """Mistakes in the gradient itself. The gradient check gives them their names."""
    record, size = evidence.trace, evidence.noise.shape[1]

    def suspect(change: Function, *numbers: float) -> Suspect:
        def hint(fit: Fit) -> str:
            pattern = _pattern(evidence, change(record, *fit.numbers))
            return pattern and say(
                "The steps follow the rule, but with a gradient that is not the gradient of f. "
                "{pattern}",
                pattern=pattern,
            )

        return Suspect("wrong_gradient", Guess(_fed(intended, change), numbers), hint)

    swaps = itertools.combinations(range(size), 2) if size <= 6 else ()
    for i, j in swaps:
        order = [j if k == i else i if k == j else k for k in range(size)]
        yield suspect(lambda trace, order=order: trace.gradients[:, order])
    if size > 3:
        yield suspect(lambda trace: trace.gradients[:, ::-1])
    if size > 1:
        # A factor for each component. An adaptive rule shows only their signs, and zeros.
        opening = evidence.opening
        unit, steps = (
            a / opening.rough_allowance for a in (intended(opening.trace), opening.trace.steps)
        )
        factors = np.nan_to_num((unit * steps).sum(axis=0) / (unit * unit).sum(axis=0), nan=1)
        if len(record.x) > 1:
            yield suspect(lambda trace: trace.gradients * factors)
        if size <= 8:
            yield suspect(lambda trace, *each: trace.gradients * each, *factors)
    yield suspect(lambda trace, strength: trace.gradients - strength * trace.x, 0.0)
    if size <= 8:
        yield suspect(lambda trace, *offsets: trace.gradients + offsets, *np.zeros(size))


def _fits(evidence: Evidence, suspect: Suspect, scaled: bool = False) -> Fit | None:
    if suspect.mistake == "not_simultaneous":
        evidence = evidence.first(max(3, _MOST_GRADIENTS // evidence.noise.shape[1]))
    return evidence.fit(suspect.guess._replace(scaled=scaled))


def confirmed(
    evidence: Evidence, suspects: Iterator[Suspect], scaled: bool = False
) -> Iterator[Finding]:
    """The suspects that predict every step, one for each mistake. `scaled` frees the rate too."""
    named = set()
    for suspect in suspects:
        if suspect.mistake in named or (fit := _fits(evidence, suspect, scaled)) is None:
            continue
        trace = evidence.trace
        if scaled and abs(fit.scale * trace.gradients).max() < 1e-4 * abs(trace.steps).max():
            continue  # at a rate of 0, an unseen first gradient is doing all the work
        if hint := suspect.hint(fit):
            named.add(suspect.mistake)
            yield Finding(suspect.mistake, hint, fit.scale if scaled else None)


def _wrong_scale(evidence: Evidence, intended: Predictor) -> Iterator[Finding]:
    # Flipping the gradient differs from flipping the step, if the rule has weight decay.
    if evidence.fit(Guess(_fed(intended, lambda trace: -trace.gradients))):
        yield Finding("wrong_sign", scale_hint(-1), -1.0)
    elif (fit := evidence.fit(Guess(lambda: intended, scaled=True))) and fit.scale:
        if len(evidence.starts) > 1 and abs(fit.scale - 1) < 0.01:
            return
        mistake = "wrong_scale" if fit.scale > 0 else "wrong_sign"
        yield Finding(mistake, scale_hint(fit.scale), fit.scale)


def _other_rates(evidence: Evidence, intended: Predictor) -> Iterator[Finding]:
    """The right directions, at a rate that is wrong by another factor at each step."""
    trace, step = evidence.trace, evidence.departure(intended)
    predict = with_any_rates(intended, evidence)
    if (
        step
        and evidence.departure(predict) is None
        and evidence.clear_numbers(predict) > len(trace.x)
    ):
        rates = rates_along(intended(trace), trace.steps, evidence)[:, 0]
        worst = int(abs(evidence.misses(intended)).max(axis=1).argmax())
        hint = say(
            "The directions are right, but the rates differ: compare schedules and clipping."
        )
        ratios = (
            say("Step {t:,} is {ratio:.6g} times the intended one.", t=row + 1, ratio=rates[row])
            for row in dict.fromkeys([step - 1, worst])
        )
        yield Finding("wrong_scale", " ".join([hint, *ratios]))


def find_mistakes(
    evidence: Evidence, intended: Predictor, any_start: bool = False
) -> list[Finding]:
    """The simplest mistakes that explain the record, the likeliest first.

    With `any_start`, the record may begin after the first step.
    """
    is_whole = evidence.columns == slice(None)
    readings = [evidence] + [evidence.unrecorded_start()] * (any_start and len(evidence.noise) > 2)
    meant = functools.cache(lambda: rule_of(evidence, intended))

    def simple(reading: Evidence) -> Iterator[Finding]:
        yield from confirmed(reading, loop_suspects(reading, intended))
        yield from _wrong_scale(reading, intended)
        if reading is evidence and is_whole:
            yield from confirmed(reading, iter([_step_in_place_of_x(intended)]))

    def in_the_gradient(reading: Evidence) -> Iterator[Finding]:
        if is_whole and reading.gradients_at is not None:
            yield from confirmed(reading, _gradient_suspects(reading, intended))

    def two_at_once(reading: Evidence) -> Iterator[Finding]:
        for found in confirmed(reading, loop_suspects(reading, intended), scaled=True):
            if found.factor:
                yield found._replace(hint=f"{found.hint} {scale_hint(found.factor)}")

    def in_the_rule(reading: Evidence) -> Iterator[Finding]:
        if (rule := meant()) is not None:
            yield from differing_convention(reading, rule)

    searches: list[tuple[Evidence, Function]] = [(reading, simple) for reading in readings]
    if is_whole:
        searches.append((evidence, lambda reading: _update_slips(reading, intended)))
    for reading, search in [
        *searches,
        *itertools.product(readings, (in_the_rule, in_the_gradient)),
    ]:
        if found := list(search(reading)):
            return found
    return list(two_at_once(evidence)) or list(_other_rates(evidence, intended))
