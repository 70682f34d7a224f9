"""`diagnose`: runs a descent, and says what happened, on what evidence, and what to change."""

import dataclasses
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from gdjax.engines.check import check_gradient
from gdjax.engines.curvature import hessian_product
from gdjax.engines.objective import Objective, as_objective
from gdjax.engines.recording import descend, record
from gdjax.engines.run import Run
from gdjax.engines.tracing import Snapshot
from gdjax.inputs import Function, Point, flatten
from gdjax.result import Result, counted
from gdjax.studies.diagnosis.symptoms import Symptoms
from gdjax.studies.diagnosis.trials import Patient, Trial, Trials
from gdjax.studies.tuning import STEP_DIAL, Dial, factor_dial

_ILL_CONDITIONED = 50  # from here, the best fixed step needs hundreds of steps


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Diagnosis(Result):
    cause: str
    explanation: str
    run: Run
    suggested_learning_rate: float | None = None  # positive, and always tried first
    suggested_factor: float | None = None  # to multiply the present rate by


def diagnose(f: Function, x0: Point, **descend_arguments: Any) -> Diagnosis:
    """Takes the arguments of `descend`.

    >>> from gdjax import sum_of_squares
    >>> diagnose(sum_of_squares, [3, 4], step_size=0.01).cause
    'wrong_direction'
    """
    return diagnose_run(f, descend(f, x0, **descend_arguments), **descend_arguments)


def diagnose_run(
    f: Function, run: Run, make_dial: Callable[..., tuple[Dial, float]] | None = None, **given: Any
) -> Diagnosis:
    """`given` are the arguments that `descend` got. `make_dial(objective, x)` exposes the rate."""
    gradient, args = given.get("gradient"), given.get("args", ())
    objective = as_objective(f, run.x, gradient, args)
    symptoms = Symptoms(run, objective, hessian_if_any(f, run.x, args))
    if np.isfinite(run.gradient_norms[0]) and (gradient is not None or run.status != "converged"):
        for point in (symptoms.start, run.x)[: 1 if run.status == "diverged" else 2]:
            check = check_gradient(f, point, gradient, args=args)
            if check.verdict == "wrong":
                whose = "jax.grad" if gradient is None else "The gradient"
                text = f"{whose} does not match the finite differences of f. {check.hint}"
                return Diagnosis("wrong_gradient", text, run)
    budget = int(given.get("steps", 1000)), given.get("tol")
    if given.get("optimizer") is None:
        patient = Patient(objective, STEP_DIAL, -float(given["step_size"]), *budget)
    elif make_dial is not None:
        patient = Patient(objective, *make_dial(objective, run.x), *budget)
    else:
        patient = _with_hidden_rate(objective, given["optimizer"], symptoms, budget)
    return explain(patient, symptoms)


def hessian_if_any(f: Function, x: Point, args: Any) -> Snapshot | None:
    try:
        return hessian_product(f, x, args)
    except (TypeError, ValueError, NotImplementedError):  # JAX cannot differentiate it twice
        return None


def _with_hidden_rate(
    objective: Objective, optimizer: Any, symptoms: Symptoms, budget: tuple[int, Any]
) -> Patient:
    """Reads the rate off the first moves if they are those of plain SGD, and their direction."""
    dial = factor_dial(optimizer, objective, symptoms.start)
    path = flatten(record(objective, dial.rule, symptoms.start, 3, every=1).path, 1)
    moves = np.diff(path, axis=0)
    gradients = np.array([symptoms.evaluate(point)[1] for point in path[:-1]]).reshape(moves.shape)
    with np.errstate(all="ignore"):
        rates = -(moves * gradients).sum(axis=1) / (gradients**2).sum(axis=1)
        uphill = rates[rates != 0][:1].sum() < 0
        plain = len(rates) > 1 and np.allclose(moves, -rates[0] * gradients, 1e-7, 0) and rates[0]
    if plain:
        return Patient(objective, STEP_DIAL, float(f"{rates[0]:.6g}"), *budget)
    if uphill:
        return Patient(objective, dial._replace(sign=-1), -1.0, *budget)
    return Patient(objective, dial, 1.0, *budget)


def explain(patient: Patient, symptoms: Symptoms) -> Diagnosis:
    with np.errstate(all="ignore"):
        return _Examination(patient, symptoms).conclude()


class _Examination:
    def __init__(self, patient: Patient, symptoms: Symptoms) -> None:
        self.patient, self.symptoms, self.run = patient, symptoms, symptoms.run
        self._trials = Trials(patient, symptoms)

    def conclude(self) -> Diagnosis:
        run, seen = self.run, self.symptoms
        first, last = seen.values[0], seen.values[-1]
        if run.not_finite_at == 0:
            what = "gradient" if np.isfinite(first) else "value"
            remedy = "Start inside the domain of f."
            if what == "gradient":
                remedy = "Look for a square root, norm or jnp.where at 0, or start a little aside."
            return self._say("not_finite", f"The {what} is not finite at the start. {remedy}")
        if self.patient.amount < 0 and seen.norms[0] > 0:
            return self._advise(
                "wrong_direction",
                f"The run steps uphill, along the gradient: f went from {first:.4g} to {last:.4g}. "
                "To descend, a step_size is negative and a learning_rate is positive.",
            )
        if run.status == "converged":
            return self._came_to_rest()
        if run.steps == 0:
            return self._say("unknown", "The run took no steps. Give it some.")
        if seen.left_the_domain:
            what = "the gradient" if np.isfinite(last) else "f"
            text = (
                f"At step {run.not_finite_at} the run reached a point where {what} is not finite."
            )
            return self._advise("not_finite", f"{text} It left the domain of f, or met its edge.")
        # A long step can jump the hill between a good minimum and a bottomless slope.
        if seen.has_no_bottom and not (run.status == "diverged" and self._rescued):
            return self._say(
                "unbounded",
                f"f fell from {first:.4g} to {last:.4g}, and keeps falling however far one looks. "
                "It has no minimum this way: check its signs, or add a penalty.",
            )
        if run.status == "diverged":
            if seen.falls and not seen.has_no_bottom:
                return self._advise("step_too_small", "The run is still gathering speed downhill.")
            ending = "kept growing" if run.not_finite_at is None else "overflowed"
            text = (
                f"Each step overshoots: f started at {first:.4g} and {ending} by step {run.steps}."
            )
            return self._advise("step_too_large", text + self._limit(seen.start_curvature))
        return self._ran_out_of_steps()

    def _came_to_rest(self) -> Diagnosis:
        run, seen = self.run, self.symptoms
        curvature = seen.end_curvature
        # On the tail of a bump the curvature is negative too, but as faint as the slope.
        if seen.downward_curvature > 1000 * seen.norms[-1]:
            return self._saddle()
        if seen.ends_higher:
            text = (
                f"The run jumped out of its valley and came to rest higher up, at "
                f"f = {seen.values[-1]:.4g} against {seen.values[0]:.4g} at the start."
            )
            return self._advise("step_too_large", text)
        if not seen.norms.any() and not (curvature and curvature.kind == "minimum"):
            return self._say(
                "unknown",
                "The gradient is 0 at the start, so the run never moved, and the surface is flat "
                "there. If f rounds, compares or clips its input, it has no slope to follow.",
            )
        trial = self._trials.best(below=self.patient.amount) if seen.rests_on_a_plateau else None
        slack = 1e-9 * (seen.values[0] - seen.values[-1]) + 10 * seen.norms[-1] * seen.travelled
        if trial is not None and trial.value < seen.values[-1] - slack:
            text = f"The run jumped past the minimum onto a plateau at f = {seen.values[-1]:.4g}."
            return self._advise("step_too_large", f"{text} There is no slope to lead it back.")
        text = (
            f"The run converged: the gradient norm fell from {seen.norms[0]:.3g} to "
            f"{seen.norms[-1]:.3g} in {counted(run.steps, 'step')}, and f is "
            f"{seen.values[-1]:.6g}. "
        )
        if curvature is not None and curvature.kind == "minimum":
            return self._say("converged", text + "The surface curves up in every direction here.")
        return self._say("converged", text + "The curvature cannot confirm a strict minimum here.")

    def _saddle(self) -> Diagnosis:
        curvature = self.symptoms.end_curvature
        assert curvature is not None
        place = "a maximum" if curvature.kind == "maximum" else "a saddle point"
        return self._say(
            "saddle",
            f"The run stalled at {place}: the gradient norm is {self.symptoms.norms[-1]:.3g}, but "
            f"the surface still curves down, with an eigenvalue of {curvature.eigenvalues[0]:.3g}. "
            "Move the start a little in a random direction.",
        )

    def _ran_out_of_steps(self) -> Diagnosis:
        run, seen = self.run, self.symptoms
        state = (
            f"After {counted(run.steps, 'step')} the gradient norm is still {seen.norms[-1]:.3g}"
        )
        if seen.at_precision_floor:
            return self._say(
                "precision_floor",
                f"{state}, and rounding in {seen.path.dtype} allows no less here. "
                f"The answer is as good as it can get: accept it with tol={3 * seen.norms[-1]:.1g}"
                + (", or use float64." if seen.eps > 1e-10 else "."),
            )
        curvature, trial = seen.end_curvature, self.trial
        lingers = seen.norms[-1] < min(0.01 * seen.norms.max(), 0.1 * seen.downward_curvature)
        if lingers and not seen.bounces:
            return self._saddle()
        rescued = self._rescued
        shrinking = seen.falls and seen.norms[-1] < seen.norms[0]
        if seen.bounces and not shrinking:
            text = f"{state}, because the run bounces across the minimum."
            limit = self._limit(curvature) or ("" if rescued else " Try a decaying schedule too.")
            return self._advise("step_too_large", text + limit)
        # A tenth of the rate can only get further in the same time if long steps did harm.
        if seen.ends_higher or (trial is not None and trial.amount < self.patient.amount / 10):
            text = f"{state}, because a long step overshot, and the run is not back yet."
            return self._advise("step_too_large", text)
        condition = curvature.condition_number if curvature and curvature.kind == "minimum" else 0
        if not rescued and condition and condition > _ILL_CONDITIONED:
            return self._advise(
                "ill_conditioned",
                f"{state}: the surface is {condition:,.0f} times more curved one way than another, "
                "so no stable fixed step is fast. Rescale the variables, or use momentum or "
                "L-BFGS.",
            )
        if trial is not None and trial.amount > self.patient.amount:
            return self._advise("step_too_small", f"{state}, because each step moves too little.")
        if trial is not None and (rescued or seen.bounces):
            text = f"{state}, because each step overshoots and must be undone."
            return self._advise("step_too_large", text + self._limit(curvature))
        return self._advise("unknown", f"{state}, and no one cause stands out. Try more steps.")

    def _limit(self, curvature: Any) -> str:
        limit = curvature and curvature.max_learning_rate()
        if self.patient.dial is not STEP_DIAL or not limit or limit > 1.05 * self.patient.amount:
            return ""
        if self.trial is not None and self.trial.amount > limit:  # it is flatter further on
            return ""
        return f" The curvature allows learning rates below {limit:.4g}."

    @cached_property
    def trial(self) -> Trial | None:
        return self._trials.best()

    @property
    def _rescued(self) -> bool:
        return self.trial is not None and self.trial.converged

    def _say(self, cause: str, text: str) -> Diagnosis:
        return Diagnosis(cause, text, self.run)

    def _advise(self, cause: str, text: str) -> Diagnosis:
        trial, patient = self.trial, self.patient
        if cause == "step_too_large":  # a longer step that does better is luck
            trial = self._trials.best(below=patient.amount)
            text += " Too much momentum has the same effect." * (patient.dial is not STEP_DIAL)
        if trial is None:
            return self._say(cause, text)
        factor = float(trial.amount / patient.amount) if patient.amount else None
        rate = None if patient.dial.setting == "factor" else float(trial.amount)
        change = (
            f"the learning rate times {factor:g}" if rate is None else f"learning rate {rate:g}"
        )
        if patient.dial is STEP_DIAL:
            change += f" (step_size={-trial.amount:g})"
        return Diagnosis(cause, f"{text} Tried: {change} {trial.outcome}.", self.run, rate, factor)
