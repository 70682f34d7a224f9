"""`convergence`: how a measure of each run falls, on a log axis where it can have one."""

from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from gdjax._types import Loss, Point, Vector
from gdjax.compare import Comparison, Cost
from gdjax.display.seeds import Spread, race_verdict, validation_values
from gdjax.inputs import as_number, match_name
from gdjax.messages import say
from gdjax.plot import style
from gdjax.plot.subjects import Runs, named_runs
from gdjax.run import FitRun, Run

_QUANTITIES = ("gradient_norm", "distance", "value")
_AGAINST = ("steps", "epochs", "evaluations", "time", "updates", "rows")
_BATCHES: style.Look = {
    "linestyle": "-",
    "linewidth": 0.9,
    "alpha": 0.4,
    "marker": "",
    "zorder": 1.8,
}
_VALIDATION: style.Look = {"linestyle": (0, (2.5, 1.5)), "marker": ""}


class Curve(NamedTuple):
    x: Vector
    heights: Vector
    look: style.Look
    label: str | None = None  # None for one that the legend does not name
    runs_away: bool = False
    band: tuple[Vector, Vector] | None = None  # the lowest and the highest over seeds


def convergence(
    runs: Runs,
    quantity: str | None = None,
    *,
    against: str = "steps",
    to: Point = None,
    predicted: float | None = None,
    predicted_label: str | None = None,
    f: Loss | None = None,
    args: object = (),
    ax: Axes | None = None,
) -> Axes:
    """Draws a measure of each run against its steps, or against what they cost.

    Fits show their validation loss too. A Comparison over seeds shows its medians and ranges.

    Args:
        runs: a run, anything that has a `.run`, a Comparison, or a dict that maps labels to runs.
        quantity: "gradient_norm", "value", or "distance" from `to`. The default is the distance
            if `to` is given, the value for fits, and otherwise the gradient norm.
        against: "steps" or "epochs"; "evaluations" or "time" for a Comparison; "updates" or "rows"
            for fits, which then show the loss of every batch.
        predicted: a contraction per step, such as 0.98, to draw from the first run's start.
        predicted_label: that line's name in the legend.
        f, args: the function, if `runs` holds plain recorded points.
        ax: where to draw.

    >>> from gdjax import descend, sum_of_squares
    >>> run = descend(sum_of_squares, [3, 4], step_size=-0.01)
    >>> convergence(run, to=0, predicted=0.98).get_yscale()
    'log'
    """
    named, race = named_runs(runs, f, args), runs if isinstance(runs, Comparison) else None
    fits = all(isinstance(run, FitRun) for run in named.values())
    default = "distance" if to is not None else "value" if fits else "gradient_norm"
    quantity = match_name(quantity or default, _QUANTITIES, say("quantity"))
    if quantity != "distance" and f is None and any(_has_no_values(run) for run in named.values()):
        raise TypeError(say("Recorded points hold no values. Give f=, or to= for their distance."))
    against = match_name(against, _AGAINST, say("horizontal axis"))
    against = "steps" if against == "epochs" else against
    has_seeds = race and len(race.seeds) > 1 and against not in ("evaluations", "time")
    repeats = race.seed_runs if race and has_seeds else {name: [run] for name, run in named.items()}
    climbs = quantity == "value" and any(run.maximize for run in named.values())
    held_out = quantity == "value" and any(validation_values(r) is not None for r in named.values())
    curves, batches, validations, steps = [], [], [], []
    for i, (name, own) in enumerate(repeats.items()):
        look = style.line_style(i, len(named)) | ({"linestyle": "-"} if held_out else {})
        longest = max(own, key=lambda run: run.steps)
        steps.append(
            longest.path_steps if quantity == "distance" else np.arange(len(longest.values))
        )
        x = _positions(longest, against, race.costs[name] if race else None)[steps[-1]]
        measures = [_measure(run, quantity, 0 if to is None else to) for run in own]
        curves.append(_median(x, measures, own, look, _label(name, own)))
        if held_out and validation_values(longest) is not None:
            measures = [np.asarray(validation_values(run)) for run in own]
            validations.append(_median(x, measures, own, look | _VALIDATION, None))
        if quantity == "value" and against in ("updates", "rows"):
            batches += _batch_curve(own[0], against, look | _BATCHES)

    ax = style.axes_or_new(ax)
    entries = draw_curves(ax, [*batches, *curves, *validations], len(named) > 1, climbs)
    keys = {say("validation"): _VALIDATION} if validations else {}
    if batches:
        keys[say("each batch, first seed") if has_seeds else say("each batch")] = _BATCHES
    if entries[0][1] == "" and (keys or predicted is not None):
        entries[0] = entries[0][0], say("training") if keys else say("measured")
    key: style.Look = {"color": style.COLORS[0] if len(named) == 1 else "#444444", "linewidth": 2}
    entries += [(Line2D([], [], **key | look), text) for text, look in keys.items()]
    if predicted is not None:
        line = _draw_forecast(ax, curves[0], steps[0], as_number(predicted, "predicted"))
        text = predicted_label or say("predicted: × {ratio:.6g} a step", ratio=predicted)
        entries.append((line, text))
    if race and has_seeds:
        note = say("The median and the range over {count} seeds.", count=len(race.seeds))
        style.caption(ax, note, race_verdict(race) * (quantity == "value"))
    _label_axes(ax, list(named.values()), quantity, against, to is not None)
    style.legend(ax, entries)
    return ax


def _label_axes(ax: Axes, runs: list[Run], quantity: str, against: str, has_target: bool) -> None:
    across = {
        "steps": style.step_label(*runs),
        "evaluations": say("evaluations"),
        "time": say("milliseconds"),
        "updates": say("updates"),
        "rows": say("rows seen"),
    }
    is_loss = all(isinstance(run, FitRun) and not run.maximize for run in runs)
    up = {
        "gradient_norm": say("gradient norm"),
        "distance": say("distance") if has_target else say("distance from the origin"),
        "value": say("loss") if is_loss else say("value"),
    }
    style.label(ax, across[against], up[quantity])
    if against != "time":
        style.count_along(ax)


def _has_no_values(run: Run) -> bool:
    return not run.gradient_source and bool(np.isnan(run.values).all())


def _measure(run: Run, quantity: str, to: Point) -> Vector:
    if quantity == "distance":
        return np.asarray(run.distances(to), float)
    return np.asarray(run.values if quantity == "value" else run.gradient_norms, float)


def _label(name: str, repeats: list[Run]) -> str:
    failed = sum(run.status == "diverged" for run in repeats)
    if failed in (0, len(repeats)):
        return style.run_label(name, repeats[0])
    return style.remarked(
        name, say("{count} of {seeds} diverged", count=failed, seeds=len(repeats))
    )


def _median(
    x: Vector, measures: list[Vector], repeats: list[Run], look: style.Look, label: str | None
) -> Curve:
    """One run's curve, or the median over seeds. A run that ended early stays where it ended."""
    runs_away = any(run.status == "diverged" for run in repeats)
    if len(measures) == 1:
        return Curve(x, measures[0], look, label, runs_away)
    table = np.array(
        [np.pad(row[: len(x)], (0, max(0, len(x) - len(row))), "edge") for row in measures]
    )
    spread = Spread.of(table, ~np.isfinite(table), repeats[0].maximize, axis=0)
    return Curve(x, spread.median, look, label, runs_away, (spread.low, spread.high))


def _positions(run: Run, against: str, cost: Cost | None) -> Vector:
    if against == "steps":
        return np.arange(len(run.values))
    if against in ("updates", "rows") and isinstance(run, FitRun):
        return run.updates if against == "updates" else run.rows_seen
    if against in ("evaluations", "time") and cost is not None:
        calls = np.maximum(cost.function_evaluations, cost.gradient_evaluations)
        return 1000 * cost.seconds if against == "time" else calls
    raise ValueError(
        say('"evaluations" and "time" need a Comparison; "updates" and "rows" need fits.')
    )


def _batch_curve(run: Run, against: str, look: style.Look) -> list[Curve]:
    """The loss of each batch, if the run took its rows in batches."""
    assert isinstance(run, FitRun)
    if run.batch_values is None or run.batch_updates is None or run.batch_size >= run.rows:
        return []
    epochs, updates = np.divmod(run.batch_updates, -(-run.rows // run.batch_size))
    x = run.batch_updates if against == "updates" else epochs * run.rows + updates * run.batch_size
    heights = np.asarray(run.batch_values, float)
    return [Curve(x, heights, look, runs_away=run.status == "diverged")] * bool(len(x))


def _draw_forecast(ax: Axes, curve: Curve, steps: Vector, ratio: float) -> Line2D:
    kept = style.outline(curve.heights)
    with np.errstate(all="ignore"):
        forecast = _drawable(curve.heights[0] * ratio ** steps[kept], ax)
    return ax.plot(curve.x[kept], forecast, color="black", linestyle=(0, (6, 6)), linewidth=1.5)[0]


def draw_curves(
    ax: Axes, curves: list[Curve], crowded: bool, linear: bool = False
) -> style.Entries:
    """Chooses the scale and the limits, and draws. If `crowded`, no curve may flatten the rest."""
    logarithmic = not linear and not any((curve.heights < 0).any() for curve in curves)
    ax.set_yscale("log" if logarithmic else "linear")
    ax.set_ylim(_limits(curves, logarithmic, crowded))
    style.plain_log_ticks(ax)
    entries: style.Entries = []
    for x, heights, look, text, _, band in curves:
        kept = style.outline(heights)
        dots: style.Look = {"marker": "o" * (len(x) < 40)}
        line = ax.plot(x[kept], _drawable(heights[kept], ax), **dots | look)[0]
        if band is not None:
            low, high = (_drawable(edge[kept], ax) for edge in band)
            ax.fill_between(x[kept], low, high, color=look["color"], alpha=0.18, linewidth=0)
        if text is None:
            continue
        if logarithmic and heights[-1] == 0:
            first_zero = x[len(heights) - np.argmax(heights[::-1] != 0) if heights.any() else 0]
            mark: style.Look = {"color": look["color"], "markersize": 11, "clip_on": False}
            ax.plot(first_zero, ax.get_ylim()[0], "v", **mark)
            text = style.remarked(
                text, say("reaches exactly 0") if heights.any() else say("always 0")
            )
        entries.append((line, text))
    ax.grid(alpha=0.25)
    return entries


def _limits(curves: list[Curve], logarithmic: bool, crowded: bool) -> tuple[float, float]:
    start = max((abs(c.heights[0]) for c in curves if np.isfinite(c.heights[0])), default=1) or 1
    parts = []
    for curve in curves:
        heights = curve.heights if curve.band is None else np.concatenate(curve.band)
        heights = heights[(abs(heights) < 1e150) & ((heights > 1e-150) | (not logarithmic))]
        if crowded and curve.runs_away:
            most = 1e8 * start if logarithmic else 100 * max(start, 1)
            heights = np.clip(heights, -most, most)
        parts.append(heights)
    heights = np.concatenate(parts)
    if not heights.size:
        return 1e-3, 10
    low, high = heights.min(), heights.max()
    if not logarithmic:
        margin = 0.05 * (high - low) + 1e-9 * abs(high) or 1
        return low - margin, high + margin
    low = max(low, min(1e-20 * start, high)) if crowded else low
    factor = 10 ** max((np.log10(high) - np.log10(low)) * 0.04, 0.02)
    return low / factor, high * factor


def _drawable(heights: Vector, ax: Axes) -> Vector:
    """Far outliers are pulled in, still off the page, where matplotlib's arithmetic holds."""
    low, high = ax.get_ylim()
    if ax.get_yscale() == "log":
        return np.clip(heights, low * 1e-100, high * 1e100)
    return np.clip(heights, low - 1e6 * (high - low), high + 1e6 * (high - low))
