"""How runs, sweeps, comparisons and the lesson print."""

import numpy as np

from gdjax._types import Array
from gdjax.compare import Comparison
from gdjax.display import seeds
from gdjax.display.layout import Heading, Report, Table, number, report_for, vector
from gdjax.inputs import is_traced
from gdjax.messages import counted_steps, say, say_count
from gdjax.run import FitRun, Run
from gdjax.status import STATUSES
from gdjax.sweep import Sweep
from gdjax.walkthrough import BFGS_UP_TO, Lesson

_MOST_ROWS = 10


def _tally(codes: Array) -> str:
    counts = np.bincount(np.ravel(codes), minlength=len(STATUSES))
    return ", ".join(
        f"{number(n)} {status}" for n, status in zip(counts, STATUSES, strict=True) if n
    )


def outcome_of(run: Run) -> str:
    if (step := run.not_finite_at) is not None and isinstance(run, FitRun):
        return say("{status}: not finite at epoch {epoch:,}", status=run.status, epoch=step)
    if step is not None and run.status == "diverged":
        return say("{status}: not finite at step {step:,}", status=run.status, step=step)
    taken = counted_steps(int(run.steps), isinstance(run, FitRun))
    return say("{status} after {steps}", status=run.status, steps=taken)


def _sentences(*parts: str) -> str:
    return " ".join(filter(None, parts))


def _loop(compiled: bool) -> str:
    return say("It ran as lax.scan.") if compiled else say("It ran as a Python loop.")


def _gradient_source(source: str) -> str:
    return {
        "given": say("The gradient is yours."),
        "jax": say("The gradient is from jax.grad."),
        "torch": say("The gradient is from torch."),
        "differences": say("The gradient is from finite differences."),
    }.get(source, "")


def _goal(maximize: bool) -> str:
    return say("The goal is a maximum, so a higher value is better.") * maximize


def how_it_ran(run: Run) -> str:
    if not run.gradient_source:  # it was not recorded
        return run.note
    return _sentences(_loop(run.compiled), _gradient_source(run.gradient_source), run.note)


@report_for(Run)
def run_report(run: Run) -> Report:
    if is_traced(run.values) or not hasattr(run.values, "ndim"):
        return [say("Run (traced)")]
    if run.values.ndim > 1:
        shape, tally = run.values.shape[:-1], _tally(run.status_code)
        return [Heading(say("Runs of shape {shape}: {tally}", shape=shape, tally=tally))]
    columns = {say("value"): run.values, say("gradient norm"): run.gradient_norms}
    if (held_out := seeds.validation_values(run)) is not None:
        columns[say("validation")] = held_out
    start = run.flat_path[0].reshape(getattr(run.x, "shape", -1))
    rows = [
        [name, *(column[at] for column in columns.values()), vector(x)]
        for name, at, x in ((say("start"), 0, start), (say("end"), -1, run.x))
    ]
    never_moved = (
        bool(run.steps)
        and not run.gradient_norms.any()
        and bool((run.flat_path[-1] == run.flat_path[0]).all())
    )
    report: Report = [
        Heading(say("Run: {outcome}", outcome=outcome_of(run))),
        Table(rows, ["", *columns, "x"]),
        _sentences(_goal(run.maximize), how_it_ran(run)),
        _sentences(
            say("The gradient is 0 at the start, so the run never moved.") * never_moved,
            say("To find out why, call diagnose with the same arguments.")
            * (never_moved or run.status == "diverged"),
        ),
    ]
    if isinstance(run, FitRun):
        report.append(
            say_count(
                "{count:,} update in batches of {size:,}. Rows seen: {rows:,}.",
                "{count:,} updates in batches of {size:,}. Rows seen: {rows:,}.",
                int(run.updates[-1]),
                size=run.batch_size,
                rows=run.rows_seen[-1],
            )
        )
    return report


def _range(spread: seeds.Spread, index: int | tuple[int, ...]) -> list[str]:
    """Two cells of a table: the median, and the range."""
    middle, low, high = (number(part[index], 4) for part in spread)
    if not np.isfinite([part[index] for part in spread]).any():
        return ["-", "-"]
    return [middle, say("{low} to {high}", low=low, high=high)]


@report_for(Sweep)
def sweep_report(grid: Sweep) -> Report:
    axis, best = seeds.seed_axis(grid), seeds.best_setting(grid)
    measures = {
        say("final loss")
        if grid.has_data and not grid.maximize
        else say("final value"): grid.values
    }
    if grid.validation_values is not None:
        measures[say("validation")] = grid.validation_values
    spreads = [seeds.sweep_spread(grid, values) for values in measures.values()]
    arrivals = seeds.sweep_spread(grid, grid.steps_to_converge, counts_steps=True).median
    has_arrivals = not grid.has_data or bool(np.isfinite(arrivals).any())
    close, count = seeds.close_to_best(grid), arrivals.size
    shown = {
        *np.linspace(0, count - 1, _MOST_ROWS).astype(int).tolist(),
        *np.flatnonzero(close)[:3].tolist(),
    }
    shown |= set() if best is None else {int(np.ravel_multi_index(best, arrivals.shape))}
    names, rows = [name for i, name in enumerate(grid.over) if i != axis], []
    for index in (
        tuple(map(int, np.unravel_index(cell, arrivals.shape))) for cell in sorted(shown)
    ):
        settings = grid.settings(index)
        row: list[object] = [_setting(settings[name]) for name in names]
        codes = grid.status_codes[
            tuple(slice(None) if i == axis else n for i, n in enumerate(index))
        ]
        row.append(_tally(codes) if np.ptp(codes) else STATUSES[np.ravel(codes)[0]])
        row += [int(np.ceil(arrivals[index])) if arrivals[index] < np.inf else None] * has_arrivals
        for values, spread in zip(measures.values(), spreads, strict=True):
            row += [values[index]] if axis is None else _range(spread, index)
        rows.append([*row, say("best") if index == best else say("close") * bool(close[index])])
    headers = [
        *names,
        say("status"),
        *[say("epochs") if grid.has_data else say("steps")] * has_arrivals,
    ]
    for name in measures:
        headers += [name] if axis is None else [name, say("range")]
    heading = say_count(
        "Sweep of {count:,} cell, {steps}: {tally}",
        "Sweep of {count:,} cells, {steps}: {tally}",
        grid.values.size,
        steps=counted_steps(grid.steps, grid.has_data),
        tally=_tally(grid.status_codes),
    )
    return [
        Heading(heading),
        Table(rows, [*headers, ""]),
        say("{shown} of the {count:,} settings are shown.", shown=len(rows), count=count)
        * (len(rows) < count),
        *_sweep_notes(grid, int(close.sum())),
    ]


def _setting(value: object) -> object:
    return value if isinstance(value, int | float) else vector(value)


def _sweep_notes(grid: Sweep, close: int) -> list[str]:
    notes = []
    if seeds.seed_axis(grid) is not None:
        notes.append(_over_seeds(len(grid.over["seed"])))
        if close:
            notes.append(
                say_count(
                    "{count:,} other setting is close: its difference from the best is within the "
                    "spread over seeds.",
                    "{count:,} other settings are close: their difference from the best is within "
                    "the spread over seeds.",
                    close,
                )
            )
    elif len(grid.over.get("seed", ())) > 1:
        spread = seeds.Spread.of(seeds.final_losses(grid), grid.status == "diverged", grid.maximize)
        middle, ends = _range(spread, ())
        notes.append(
            say(
                "Over the seeds, the median is {median} and the range is {range}.",
                median=middle,
                range=ends,
            )
        )
    if grid.validation_values is not None and grid.best_index is not None:
        notes.append(say("The best is chosen by the validation loss."))
    sizes = np.asarray(grid.over.get("step_size", 0))
    if sizes.min() > 0 and not grid.maximize:
        notes.append(say("A positive step_size climbs. To descend, make it negative."))
    if sizes.max() < 0 and grid.maximize:
        notes.append(say("A negative step_size descends. To climb, make it positive."))
    source = _gradient_source(grid.gradient_source)
    return [_sentences(*notes), _sentences(_goal(grid.maximize), _loop(grid.compiled), source)]


def _over_seeds(count: int) -> str:
    return say("Each row gives the median and the range over {count} seeds.", count=count)


@report_for(Comparison)
def comparison_report(race: Comparison) -> Report:
    notes = []
    for name in race:
        if twin := race.twin(name):
            same = say("{name} and {other}: the paths are identical.", name=name, other=twin[0])
            near = say(
                "{name} and {other}: the paths are equal to rounding.", name=name, other=twin[0]
            )
            notes.append(same if twin[1] == "identical" else near)
    notes += [f"{name}: {note}" for name, note in race.notes.items()]
    notes += [
        say("{name} failed. {error}", name=name, error=error)
        for name, error in race.failures.items()
    ]
    if not race:
        return [Heading(say("Comparison: every method failed")), *notes]
    first = next(iter(race.values()))
    in_python = [str(name) for name, run in race.items() if not run.compiled]
    loops = _loop(not in_python)
    if 0 < len(in_python) < len(race):
        loops = say(
            "These ran as a Python loop: {names}. The rest ran as lax.scan.",
            names=", ".join(in_python),
        )
    source = _gradient_source(first.gradient_source)
    table = _over_seeds_table(race, first) if len(race.seeds) > 1 else _race_table(race, first)
    return [*table, *notes, _sentences(_goal(first.maximize), loops, source) * bool(source)]


def _race_table(race: Comparison, first: Run) -> Report:
    """Each row holds one moment of its run: where it converged, or else its end."""
    rows, is_fit = [], isinstance(first, FitRun)
    has_validation = seeds.validation_values(first) is not None
    for name, run in race.items():
        cost, arrival = race.costs[name], run.steps_to_converge
        at = int(run.steps) if arrival is None else arrival
        curves = [
            run.values,
            run.gradient_norms,
            *[np.asarray(seeds.validation_values(run))] * has_validation,
        ]
        calls = cost.function_evaluations[at], cost.gradient_evaluations[at]
        times = f"{1000 * cost.seconds[at]:.2f}", f"{1000 * cost.compile_seconds:.0f}"
        rows.append(
            [str(name), run.status, at, *(number(curve[at], 3) for curve in curves), *calls, *times]
        )
    headers = [
        "",
        say("status"),
        say("epochs") if is_fit else say("steps"),
        say("value"),
        say("|gradient|"),
    ]
    headers += [say("validation")] * has_validation
    headers += [say("f calls"), say("∇ calls"), say("run ms"), say("compile ms")]
    tolerances = {
        number(run.tolerance, 3): run.tolerance
        for run in race.values()
        if run.status == "converged"
    }
    finish = ""
    if len(tolerances) == 1:
        finish = say(
            "Converged means that the gradient norm stays within {tolerance}.",
            tolerance=min(tolerances),
        )
    elif tolerances:
        low, *_, high = sorted(tolerances, key=tolerances.__getitem__)
        finish = say(
            "Each run that converged has its own tolerance for the gradient norm, from {low} "
            "to {high}. Give tol= to set one finish line.",
            low=low,
            high=high,
        )
    return [
        Heading(say("Comparison: each run at the moment that it converged, or else at its end")),
        Table(rows, headers),
        finish,
    ]


def _over_seeds_table(race: Comparison, first: Run) -> Report:
    has_validation = seeds.validation_values(first) is not None
    spreads = [
        seeds.final_spread(race, held_out) for held_out in (False, True)[: 1 + has_validation]
    ]
    rows = [
        [
            str(name),
            _tally([run.status_code for run in race.seed_runs[name]]),
            *(cell for spread in spreads for cell in _range(spread, i)),
        ]
        for i, name in enumerate(race)
    ]
    headers = [
        "",
        say("status"),
        say("final value") if first.maximize else say("final loss"),
        say("range"),
    ]
    headers += [say("validation"), say("range")] * has_validation
    return [
        Heading(say("Comparison: each run at its end")),
        Table(rows, headers),
        _sentences(
            _over_seeds(len(race.seeds)),
            say("The validation loss decides.") * has_validation,
            seeds.race_verdict(race),
        ),
    ]


@report_for(Lesson)
def lesson_report(lesson: Lesson) -> Report:
    gradients = zip(lesson.point, lesson.manual, lesson.estimate, lesson.autodiff, strict=True)
    rows = [
        (v, manual, repr(float(slope)), auto, slope - manual)
        for v, manual, slope, auto in gradients
    ]
    headers = [
        "v",
        say("by hand: 2v"),
        say("forward difference"),
        "jax.grad",
        say("difference's error"),
    ]
    ratios = say(
        "{measured} measured, {predicted} predicted by |1 + 2·step_size|",
        measured=number(lesson.measured_ratio, 12),
        predicted=number(lesson.predicted_ratio, 12),
    )
    descent = [
        (say("start"), vector(lesson.start, None)),
        (say("end"), vector(lesson.run.x, None)),
        (say("distance to 0"), repr(lesson.distance)),
        (say("ratio per step"), ratios),
        (say("status"), outcome_of(lesson.run)),
    ]
    twins = [
        (f"step_size={lesson.step_size:g}", vector(lesson.run.x, None)),
        (f"optax.sgd(learning_rate={-lesson.step_size:g})", vector(lesson.optax_x, None)),
    ]
    bfgs = say("Skipped: its matrix is too large past {most:,} dimensions.", most=BFGS_UP_TO)
    if lesson.bfgs_distance is not None:
        bfgs = say(
            "From the same start it ends {distance:.2g} from the origin, after {iterations} "
            "iterations and {evaluations} evaluations.",
            distance=lesson.bfgs_distance,
            iterations=lesson.bfgs_iterations,
            evaluations=lesson.bfgs_evaluations,
        )
    return [
        Heading(say("1. Three gradients of the sum of squares")),
        Table(rows, headers),
        say("The forward difference is off by its own step, h = {h:g}.", h=lesson.h),
        Heading(
            say(
                "2. The descent: v ← v + ({step_size:g})·gradient, from seed {seed}",
                step_size=lesson.step_size,
                seed=lesson.seed,
            )
        ),
        Table(descent),
        Heading(say("3. optax takes the same step, with the sign hidden")),
        Table(twins),
        say(
            "Path values that differ: {differ:,} of {compared:,}.",
            differ=lesson.optax_values_that_differ,
            compared=lesson.optax_values_compared,
        ),
        Heading(say("4. SciPy's BFGS adds curvature and a line search")),
        bfgs,
    ]
