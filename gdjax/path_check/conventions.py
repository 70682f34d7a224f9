"""Finds the rule behind the intended steps and the rule behind the recorded ones, and compares."""

import dataclasses
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gdjax.messages import say
from gdjax.path_check.evidence import FIRST_STEPS, Evidence, Predictor, Trace
from gdjax.path_check.rules import (
    WRONG_CORRECTIONS,
    Family,
    Rule,
    common_families,
    fit_rule,
    identify,
    miscorrected_families,
    rarer_families,
    rates_along,
    rules_that_fit,
)


class Finding(NamedTuple):
    mistake: str | None  # None for a difference that no textbook would call a mistake
    hint: str
    factor: float | None = None


def probe(evidence: Evidence, predict: Predictor, count: int = 0) -> Evidence:
    """What a method does with random gradients, whose many sizes bring out each of its numbers.

    They are small, so that they pass any clipping. There are at least `count` steps.
    """
    random, size = np.random.default_rng(0), evidence.noise.shape[1]
    x, gradients = random.normal(size=(max(count, FIRST_STEPS), 2, size)).swapaxes(0, 1)
    rising = np.geomspace(1e-4, 3e-2, 16)
    sizes = np.resize(np.r_[rising, rising[::-2] / 30], len(x))[:, None]
    trace = Trace(0.03 * x / size**0.5, sizes * gradients / size**0.5, 0 * x, 0 * x)
    trace = dataclasses.replace(trace, steps=predict(trace))
    noise = evidence.eps * (abs(trace.x) + abs(trace.steps))
    return dataclasses.replace(evidence, traces=[trace], noise=noise, gradients_at=None)


def rule_of(evidence: Evidence, predict: Predictor) -> Rule | None:
    """The formula and the numbers of a method that hides them, with its schedule as a list."""
    if (rule := identify(probe(evidence, predict))) is None or rule.schedule != "free":
        return rule
    whole = probe(evidence, predict, len(evidence.noise) + 1)
    rule = rule.but(schedule="")
    rates = rates_along(rule.steps(whole.trace.x, whole.trace.gradients), whole.trace.steps, whole)
    return rule.but(rates=tuple(rates[:, 0]))


def correction_hint(rule: Rule) -> str:
    return {
        "none": say(
            "Adam's bias correction is missing. Divide m by 1 - b1**t and v by 1 - b2**t, where "
            "t counts the steps from 1."
        ),
        "constant": say(
            "Adam's bias correction divides by 1 - b1 and 1 - b2 at every step. It must divide by "
            "1 - b1**t and 1 - b2**t, where t counts the steps from 1."
        ),
        "mean only": say("Adam's bias correction is missing for v. Divide it by 1 - b2**t."),
        "square only": say("Adam's bias correction is missing for m. Divide it by 1 - b1**t."),
        "late": say("Adam's bias correction counts the steps from 2. The first step has t = 1."),
    }[rule.correction]


def _near(rule: Rule) -> Iterator[Family]:
    """The rule with one convention changed."""
    if rule.name == "adam":
        yield from ((rule.but(correction=kind), ()) for kind in WRONG_CORRECTIONS)
    bare = rule.but(l2=0.0, weight_decay=0.0)
    if rule.eps:
        yield from ((rule.but(eps_place=place), ()) for place in ("inside", "outside", "early"))
    if rule.name == "nesterov":
        yield rule.but(looks_ahead=True), ()
    if bare != rule:
        yield bare, ()
        yield rule.but(l2=rule.weight_decay, weight_decay=rule.l2), ()
    if rule.name == "adagrad":
        yield rule.but(initial_square=0.0), ()
        yield rule.but(initial_square=0.1), ()
    # A plain step with a term in x is left to the gradient check, which calls it a penalty.
    if rule.name != "plain" or bare != rule:
        yield from ((bare, (kind,)) for kind in ("l2", "weight_decay"))
    if rule.eps:
        for place in dict.fromkeys([rule.eps_place, "inside", "outside"]):
            yield rule.but(eps_place=place, eps=1e-6), ("eps",)


def _differ(a: float, b: float, share: float = 2e-3) -> bool:
    return not math.isclose(a, b, rel_tol=share)


def _numbers_that_differ(meant: Rule, found: Rule) -> Iterator[str]:
    if meant.maximum != found.maximum and meant.maximum and found.maximum:
        yield say(
            "One takes AMSGrad's maximum before the bias correction, as torch does, and the other "
            "after it, as optax does."
        )
    elif meant.maximum != found.maximum:
        yield say("Only one of the two keeps the largest mean square so far, as AMSGrad does.")
    ours, theirs = meant.settings, found.settings
    for name in dict.fromkeys([*ours, *theirs]):
        a, b = ours.get(name, 0.0), theirs.get(name, 0.0)
        is_near_one = name in ("b2", "decay")
        if name not in ("eps", "l2", "weight_decay") and (
            _differ(1 - a, 1 - b, 0.02) if is_near_one else _differ(a, b)
        ):
            yield say(
                "Its {name} is {found:.4g}, and not {meant:.4g}.", name=name, found=b, meant=a
            )


def _eps_hint(meant: Rule, found: Rule) -> str:
    if meant.eps_place == found.eps_place and not _differ(meant.eps, found.eps, 0.05):
        return ""
    places = {
        "inside": say("inside the square root"),
        "outside": say("outside the square root"),
        "early": say("outside the square root, before the bias correction"),
    }
    return say(
        "Its eps is {found:.2g} ({found_place}), and the intended one is {meant:.2g} "
        "({meant_place}).",
        found=found.eps,
        found_place=places[found.eps_place],
        meant=meant.eps,
        meant_place=places[meant.eps_place],
    )


def compared(meant: Rule, found: Rule) -> Finding | None:
    """How the rule that was found differs from the one that was meant."""
    if (meant.name, meant.schedule, meant.rates) != (found.name, found.schedule, found.rates):
        hint = say("Your loop follows a different rule. {rule}", rule=found.described())
        return Finding("unknown", hint)
    numbers = list(_numbers_that_differ(meant, found))
    hints = [*numbers, _eps_hint(meant, found)]
    mistake = "unknown" if numbers or (hints[-1] and max(meant.eps, found.eps) > 2e-5) else None
    decays = [
        (rule.l2, rule.weight_decay) if rule.name != "plain" else (rule.l2 + rule.weight_decay,)
        for rule in (meant, found)
    ]
    if any(map(_differ, *decays)):
        mistake = "weight_decay"
        hints = [found.decay_described(), meant.decay_described(is_intended=True), *hints]
    if found.correction != meant.correction:
        mistake = "bias_correction"
        if found.correction == "full":
            hints[:0] = say("It is the intended rule that is at fault."), correction_hint(meant)
        else:
            hints.insert(0, correction_hint(found))
    if found.looks_ahead:
        hints.append(say("It takes the gradient at the look-ahead point, as Nesterov wrote it."))
    return Finding(mistake, hint) if (hint := " ".join(filter(None, hints))) else None


def differing_convention(evidence: Evidence, meant: Rule) -> Iterator[Finding]:
    near = filter(None, (fit_rule(evidence, rule, *free) for rule, free in _near(meant)))
    # Without the start each fit is slow, so only the common rules are tried then.
    groups = common_families(), rarer_families(), miscorrected_families()
    others = rules_that_fit(evidence, *groups[: 3 if len(evidence.starts) == 1 else 1])
    for found in itertools.islice(itertools.chain(near, others), 1):
        # An eps is reported only if the record shows it.
        found = fit_rule(evidence, found.but(eps=meant.eps, eps_place=meant.eps_place)) or found
        if finding := compared(meant, found):
            yield finding
