"""What each kind of result says about itself."""

from typing import Any

import numpy as np

from gdjax.engines.check import GradientCheck
from gdjax.engines.curvature import Curvature
from gdjax.engines.run import Run
from gdjax.engines.status import STATUSES
from gdjax.inputs import Array, component_name, flatten, is_traced
from gdjax.reports.layout import Heading, Report, Table, number, report_for, vector
from gdjax.result import counted
from gdjax.studies.compare import Comparison
from gdjax.studies.diagnosis.diagnose import Diagnosis
from gdjax.studies.fit import FitRun
from gdjax.studies.models.regression import Model
from gdjax.studies.parting import Parting
from gdjax.studies.sweep import Sweep
from gdjax.studies.walkthrough import BFGS_UP_TO, Lesson

_MOST_ROWS = 10


def _tally(codes: Array) -> str:
    counts = np.bincount(np.ravel(codes), minlength=len(STATUSES))
    return ", ".join(f"{n:,} {status}" for n, status in zip(counts, STATUSES, strict=True) if n)


def _outcome(run: Run) -> str:
    unit = "epoch" if isinstance(run, FitRun) else "step"
    if run.not_finite_at is not None:
        return f"diverged: not finite at {unit} {run.not_finite_at:,}"
    return f"{run.status} after {counted(int(run.steps), unit)}"


@report_for(Run)
def run_report(run: Run) -> Report:
    if is_traced(run.values) or not hasattr(run.values, "ndim"):
        return ["Run (traced)"]
    if run.values.ndim > 1:
        return [Heading(f"Runs of shape {run.values.shape[:-1]}: {_tally(run.status_code)}")]
    start = flatten(run.path, 1)[0]
    rows = [
        (
            "start",
            run.values[0],
            run.gradient_norms[0],
            vector(start.reshape(np.shape(run.x) if hasattr(run.x, "shape") else -1)),
        ),
        ("end", run.values[-1], run.gradient_norms[-1], vector(run.x)),
    ]
    report: Report = [
        Heading(f"Run: {_outcome(run)}"),
        Table(rows, ["", "value", "gradient norm", "x"]),
    ]
    if isinstance(run, FitRun):
        report.append(
            f"{run.updates[-1]:,} updates in batches of {run.batch_size:,}; "
            f"{run.rows_seen[-1]:,} rows seen."
        )
    return report


@report_for(GradientCheck)
def check_report(check: GradientCheck) -> Report:
    columns = {
        "yours": check.manual,
        "finite difference": check.estimate,
        "±": check.estimate_error,
    }
    if check.verdict == "kink":
        columns |= {"from the left": check.left_slope, "from the right": check.right_slope}
    columns["jax.grad"] = check.autodiff
    flat = {name: flatten(column) for name, column in columns.items() if column is not None}
    measured = np.flatnonzero(~np.isnan(flat["±"]))[: _MOST_ROWS - 1]
    rows = [
        [
            component_name(check.x, i),
            *(number(a[i], 1 if name == "±" else 12) for name, a in flat.items()),
        ]
        for i in sorted({*measured.tolist(), check.worst_index})
    ]
    absent = f" No jax.grad column. {check.autodiff_absent}" if check.autodiff_absent else ""
    return [
        Heading(f"Gradient check: {check.verdict}"),
        Table(rows, ["", *flat]),
        check.hint,
        f"Checked {check.coverage}.{absent}",
    ]


@report_for(Curvature)
def curvature_report(found: Curvature) -> Report:
    low, high = found.eigenvalues[[0, -1]]
    rows: list[tuple[str, Any]] = [
        ("eigenvalues", f"{number(low)} to {number(high)}"),
        ("condition number", found.condition_number),
    ]
    note = "This is local: it is exact for a quadratic, and otherwise holds only near this point."
    if (best := found.best_learning_rate) is None:
        note += " No learning rate is predicted, since the surface does not curve up all round."
    else:
        rows += [
            ("largest stable learning rate", found.max_learning_rate()),
            ("best learning rate", best),
            ("contraction per step at the best", found.contraction(best)),
            ("steps to shrink the error 1,000-fold", found.steps_to_shrink(1000, best)),
        ]
    if not found.complete:
        note += f" Only the extreme eigenvalues were found, to within {found.resolution:.1g}."
    return [Heading(f"Curvature: {found.kind}"), Table([r for r in rows if r[1] is not None]), note]


@report_for(Diagnosis)
def diagnosis_report(found: Diagnosis) -> Report:
    return [Heading(f"Diagnosis: {found.cause}"), found.explanation]


@report_for(Parting)
def parting_report(found: Parting) -> Report:
    return [Heading(f"Cause of parting: {found.cause}"), found.explanation]


@report_for(Sweep)
def sweep_report(grid: Sweep) -> Report:
    shape, count = grid.values.shape, grid.values.size
    shown = set(np.linspace(0, count - 1, _MOST_ROWS).astype(int).tolist())
    if grid.best_index is not None:
        shown.add(int(np.ravel_multi_index(grid.best_index, shape)))
    rows = []
    for index in (np.unravel_index(cell, shape) for cell in sorted(shown)):
        settings = [
            vector(np.asarray(v) if isinstance(v, float) else v)
            for v in grid.settings(index).values()
        ]
        steps = grid.steps_to_converge[index]
        outcome = STATUSES[grid.status_codes[index]], int(steps) if steps < np.inf else None
        rows.append([*settings, *outcome, grid.values[index], "best" * (index == grid.best_index)])
    return [
        Heading(f"Sweep of {count:,} cells, {grid.steps:,} steps: {_tally(grid.status_codes)}"),
        Table(rows, [*grid.over, "status", "steps", "final value", ""]),
        f"{len(rows)} of the cells are shown." * (len(rows) < count),
        "A positive step_size climbs. To descend, make it negative."
        * bool(np.min(grid.over.get("step_size", 0)) > 0),
    ]


@report_for(Comparison)
def comparison_report(race: Comparison) -> Report:
    rows, notes = [], []
    for name, run in race.items():
        cost, arrival = race.costs[name], run.steps_to_converge
        at = -1 if arrival is None else arrival
        measures = number(run.values[-1], 3), number(run.gradient_norms[-1], 3)
        counts = cost.function_evaluations[at], cost.gradient_evaluations[at]
        times = f"{1000 * cost.seconds[-1]:.2f}", f"{1000 * cost.compile_seconds:.0f}"
        rows.append([str(name), run.status, *measures, arrival, *counts, *times])
        if twin := race.twin(name):
            notes.append(f"{name} and {twin[0]}: the paths are {twin[1]}.")
    notes += [f"{name}: {note}" for name, note in race.notes.items()]
    notes += [f"{name} failed. {error}" for name, error in race.failures.items()]
    headers = [
        "",
        "status",
        "value",
        "|gradient|",
        "steps",
        "f calls",
        "∇ calls",
        "run ms",
        "compile ms",
    ]
    return [
        Heading(
            f"Comparison: steps and calls until the gradient norm stays within {race.tolerance:.3g}"
        ),
        Table(rows, headers),
        *notes,
    ]


@report_for(Model)
def model_report(model: Model) -> Report:
    rows = [("intercept", model.intercept), *zip(model.names, model.coefficients, strict=True)]
    kind = (
        "Linear model"
        if model.classes is None
        else f"Logistic model for {model.classes.tolist()[1]!r}"
    )
    cause = "" if model.cause == "converged" else f" ({model.cause})"
    return [
        Heading(f"{kind}: {_outcome(model.run)}{cause}, loss {number(model.run.values[-1])}"),
        Table([(name, number(value, 8)) for name, value in rows[:41]], ["", "coefficient"]),
        f"{len(rows) - 41:,} more are in `coefficients`." * (len(rows) > 41),
        *model.notes,
    ]


@report_for(Lesson)
def lesson_report(lesson: Lesson) -> Report:
    gradients = zip(lesson.point, lesson.manual, lesson.estimate, lesson.autodiff, strict=True)
    rows = [
        (v, manual, repr(float(slope)), auto, slope - manual)
        for v, manual, slope, auto in gradients
    ]
    descent = [
        ("start", vector(lesson.start, None)),
        ("end", vector(lesson.run.x, None)),
        ("distance to 0", repr(lesson.distance)),
        (
            "ratio per step",
            f"{number(lesson.measured_ratio, 12)} measured, "
            f"{number(lesson.predicted_ratio, 12)} predicted by |1 + 2·step_size|",
        ),
        ("status", _outcome(lesson.run)),
    ]
    twins = [
        (f"step_size={lesson.step_size:g}", vector(lesson.run.x, None)),
        (f"optax.sgd(learning_rate={-lesson.step_size:g})", vector(lesson.optax_x, None)),
    ]
    bfgs = f"Skipped: its matrix is too large past {BFGS_UP_TO:,} dimensions."
    if lesson.bfgs_distance is not None:
        bfgs = (
            f"From the same start it ends {lesson.bfgs_distance:.2g} from the origin, after "
            f"{lesson.bfgs_iterations} iterations and {lesson.bfgs_evaluations} evaluations."
        )
    return [
        Heading("1. Three gradients of the sum of squares"),
        Table(rows, ["v", "by hand: 2v", "forward difference", "jax.grad", "difference's error"]),
        f"The forward difference is off by its own step, h = {lesson.h:g}.",
        Heading(
            f"2. The descent: v ← v + ({lesson.step_size:g})·gradient, from seed {lesson.seed}"
        ),
        Table(descent),
        Heading("3. optax takes the same step, with the sign hidden"),
        Table(twins),
        f"Path values that differ: {lesson.optax_values_that_differ:,} of "
        f"{lesson.optax_values_compared:,}.",
        Heading("4. SciPy's BFGS adds curvature and a line search"),
        bfgs,
    ]
