"""Runs a descent again at other learning rates, so that advice is never a guess."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from gdjax.engines.objective import Objective
from gdjax.engines.ranking import Cells
from gdjax.engines.status import DIVERGED
from gdjax.inputs import Array
from gdjax.result import counted
from gdjax.studies.diagnosis.symptoms import Symptoms
from gdjax.studies.tuning import STEP_DIAL, Dial

_AROUND_CURVATURE = 1.9 * 2.0 ** np.arange(-12, 4, 0.5)
_AROUND_GIVEN = 10.0 ** np.linspace(-8, 7.5, 32)
_CHEAP_UP_TO = 20_000  # numbers in the objective's largest array


class Patient(NamedTuple):
    """How a run was made, in a form that can be run again at other rates."""

    objective: Objective
    dial: Dial
    amount: float  # where the dial stood; negative if the run went uphill
    steps: int
    tol: float | None


class Trial(NamedTuple):
    amount: float
    value: float
    converged: bool
    outcome: str


class Trials:
    """One sweep, which runs only when it is first asked about."""

    def __init__(self, patient: Patient, symptoms: Symptoms) -> None:
        self._patient, self._seen = patient, symptoms

    @cached_property
    def _amounts(self) -> Array:
        patient, seen = self._patient, self._seen
        around_given, around_curvature = (abs(patient.amount) or 1.0) * _AROUND_GIVEN, []
        if patient.dial is STEP_DIAL:
            calm = seen.run.status != "diverged" and seen.falls
            curvature = seen.end_curvature if calm else seen.start_curvature
            if curvature is not None and (steepest := abs(curvature.eigenvalues).max()) > 0:
                around_curvature = list(_AROUND_CURVATURE / steepest)
        # Always as many, so that one compiled sweep serves every diagnosis.
        amounts: Array = np.resize([*around_given, *around_curvature], 2 * len(around_given))
        if patient.objective.value.program.largest_array > _CHEAP_UP_TO:
            amounts = around_curvature[11:25:2] or around_given[8:25:2]
        return np.array([float(f"{amount:.2g}") for amount in amounts])

    @cached_property
    def _cells(self) -> Cells:
        objective, dial, _, steps, tol = self._patient
        return dial.try_out(objective, self._seen.start, self._amounts, steps, tol)

    def best(self, below: float = np.inf) -> Trial | None:
        """The best rate that was tried, if it beats the run."""
        amounts, cells, values = self._amounts, self._cells, self._seen.values
        allowed = (amounts < below) & (cells.status_codes != DIVERGED) & (cells.values <= values[0])
        if not allowed.any():
            return None
        best = next(i for i in cells.ranking() if allowed[i])
        amount, value, steps = amounts[best], cells.values[best], cells.arrivals()[best]
        if steps < np.inf:
            return Trial(amount, value, True, f"converges in {counted(int(steps), 'step')}")
        if value >= values[-1]:
            return None
        return Trial(amount, value, False, f"reaches f = {value:.4g}")


def warm_up(patient: Patient, symptoms: Symptoms) -> None:
    """Compiles what a diagnosis can need for this patient, whichever way a run goes."""
    symptoms.evaluate(symptoms.path[0])
    Trials(patient, symptoms).best()
