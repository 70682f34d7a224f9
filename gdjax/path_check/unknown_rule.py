"""Says which rule the points follow, when the user has not said what the loop was meant to do."""

from collections.abc import Iterable

from gdjax.messages import say
from gdjax.objective import Objective
from gdjax.path_check import rules
from gdjax.path_check.conventions import Finding, correction_hint
from gdjax.path_check.evidence import CLEAR, Evidence, Guess
from gdjax.path_check.mistakes import confirmed, loop_suspects, scale_hint, without_gradient
from gdjax.path_check.rounding import with_finite_differences
from gdjax.path_check.rules import Rule, rules_that_fit
from gdjax.path_check.storage_slips import integers
from gdjax.path_check.verdict import PathCheck, correct, too_coarse, wrong


def find_rule(evidence: Evidence, objective: Objective) -> PathCheck:
    trace, plain = evidence.trace, Rule("plain").predictor(evidence)
    if not (abs(trace.steps) > CLEAR * evidence.noise).any():
        is_flat = (abs(trace.gradients) <= CLEAR * abs(evidence.traces[-1].nudge)).all()
        if is_flat or trace.steps.any():
            return too_coarse()
        return wrong(
            *integers(evidence, None), Finding("same_point", say("The points never move."))
        )
    readings = [(evidence, evidence)]
    if len(evidence.noise) > 2:
        readings.append((evidence.unrecorded_start(proved=True), evidence.unrecorded_start()))
    for reading, loosely in readings:
        fitting = rules_that_fit(reading, rules.common_families())
        if rule := next(fitting, None):
            # The other rules hold the plain one as a special case, so they would fit it too.
            return _follows(evidence, rule, () if rule.name == "plain" else fitting)
        if found := list(confirmed(loosely, loop_suspects(loosely, plain), scaled=True)):
            rate = found[0].factor or 0.0
            step = evidence.departure(Rule("plain", rate).predictor(evidence))
            return wrong(*found)._with(factor=None, step=step)
        for finding in confirmed(evidence, iter([without_gradient(plain)]), scaled=True):
            return wrong(finding)._with(factor=None, step=1)
        if rule := next(rules_that_fit(reading, rules.miscorrected_families()), None):
            step = evidence.departure(rule.but(correction="full").predictor(evidence))
            finding = Finding("bias_correction", f"{rule.described()} {correction_hint(rule)}")
            return _named(wrong(finding), rule)._with(step=step)
        if rule := next(rules_that_fit(reading, rules.rarer_families()), None):
            return _follows(evidence, rule)
    for finding in integers(evidence, None):
        return wrong(finding)._with(step=1)
    guess = Guess(lambda: plain, scaled=True)
    for h, estimated in with_finite_differences(evidence, objective, guess):
        if rule := rules.fit_rule(estimated, Rule("plain")):
            remark = say("The gradient comes from finite differences (h = {h:.0e}).", h=h)
            return _follows(estimated, rule)._with(remark)
    if rule := next(rules_that_fit(evidence, rules.scheduled_families()), None):
        return _follows(evidence, rule)
    hint = say(
        "The points follow none of the rules known here: a plain step, momentum, Nesterov, a "
        "decaying rate, AdaGrad, RMSprop and Adam. Give step_size= or optimizer= to say what the "
        "loop was meant to do."
    )
    return PathCheck("inconclusive", hint, "unknown")


def _name(rule: Rule) -> str:
    return "decaying" if rule.name == "plain" and rule.schedule else rule.name


def _named(check: PathCheck, rule: Rule) -> PathCheck:
    return check._with(rule=_name(rule), settings=rule.settings)


def _follows(evidence: Evidence, rule: Rule, others: Iterable[Rule] = ()) -> PathCheck:
    if rule.learning_rate < 0:
        finding = Finding("wrong_sign", f"{rule.described()} {scale_hint(-1)}")
        return _named(wrong(finding), rule)._with(step=1)
    check = PathCheck("correct", rule.described())
    if _name(rule) == "plain":
        check = correct(evidence, rule.predictor(evidence), check.hint)
    for name, other in {_name(other): other for other in others if other.name != rule.name}.items():
        doubt = say("Another rule fits these points as well. {rule}", rule=other.described())
        check = check._with(doubt, alternatives=(*check.alternatives, name))
    return _named(check, rule)
