"""`Task`: all that a descent is given except its method. Every study reads its arguments here."""

import dataclasses

from gdjax._types import Loss, Point, Rows, Table
from gdjax.batches import Batches
from gdjax.inputs import as_count, as_tolerance
from gdjax.messages import say
from gdjax.objective import Objective, as_objective
from gdjax.objective.broadcasting import BroadcastError
from gdjax.tables import as_rows, as_validation_rows


@dataclasses.dataclass(frozen=True)
class Task:
    objective: Objective  # on all the training data, if there is any
    steps: int  # with data, these are epochs
    tol: float | None = None
    batches: Batches = dataclasses.field(default_factory=Batches)
    validation: Objective | None = None

    def batched(self, batch_size: float | None = None, seed: float | None = None) -> "Task":
        """The same task with another size of batch, or another order of rows."""
        old = self.batches
        size = (
            old.size if batch_size is None else min(old.rows, as_count(batch_size, "batch_size", 1))
        )
        seed = old.seed if seed is None else as_count(seed, "seed")
        return dataclasses.replace(self, batches=dataclasses.replace(old, size=size, seed=seed))


def as_task(
    f: Loss,
    x0: Point,
    *,
    steps: int = 1000,
    gradient: Loss | None = None,
    args: object = (),
    tol: float | None = None,
    maximize: bool = False,
    data: Table | None = None,
    batch_size: int | None = None,
    epochs: int | None = None,
    shuffle: bool = True,
    seed: int = 0,
    validation: Table | None = None,
    runs: int = 1,
    name: str = "x0",
) -> Task:
    """`runs` is about how many descents will be made, and `name` what the user calls the start."""
    steps = as_count(steps, "steps") if epochs is None else as_count(epochs, "epochs")
    if data is None and not (batch_size is epochs is validation is None):
        raise ValueError(say("batch_size, epochs and validation need data, such as data=(X, y)."))
    if batch_size is not None and epochs is None:
        raise ValueError(say("With batches, say how many passes to make over the data: epochs=10."))
    rows = () if data is None else as_rows(data)
    held_out = () if validation is None else as_validation_rows(validation, data, rows)

    def on(rows: Rows) -> Objective:
        return as_objective(
            f, x0, gradient, args, data=rows, maximize=maximize, calls=steps * runs, name=name
        )

    try:
        objective = on(rows)
    except BroadcastError:
        # Predictions shaped (n,) against a target shaped (n, 1) can only mean the flat target.
        if not rows or rows[-1].shape[1:] != (1,):
            raise
        rows, held_out = ((*part[:-1], part[-1][:, 0]) if part else () for part in (rows, held_out))
        objective = on(rows)
    objective.notice_float32_values()
    objective.require_whole_graph()
    task = Task(
        objective,
        steps,
        as_tolerance(tol),
        Batches(rows, len(rows[0]) if rows else 0, bool(shuffle)),
        objective.on_data(held_out, gradient=False) if held_out else None,
    ).batched(batch_size, seed)
    # A run with a tolerance may well stop early, so only its first steps are held against it.
    objective.require_time_for(
        runs * (steps if tol is None else min(steps, 1000)) * (1 + task.batches.are_partial)
    )
    return task
