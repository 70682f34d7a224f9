"""`Plan`: a task and a method in the form that compiled code takes, as one pytree."""

from typing import Any, NamedTuple

from gdjax._runtime.tracing import Snapshot
from gdjax._types import Array, Point, Rows
from gdjax.methods import Method, Update
from gdjax.objective import Traced
from gdjax.task import Task


class State(NamedTuple):
    x: Point
    memory: Any  # the optimizer's own pytree; a fixed step has none


class Stage(NamedTuple):
    objective: Traced
    update: Update


class Plan(NamedTuple):
    stage: Stage  # on all the data
    batch_stages: tuple[Stage, ...]  # on a full batch, and on the short one that ends an epoch
    data: Rows
    validation: Snapshot | None

    def varied(self, settings: dict[str, Array]) -> "Plan":
        stage, *stages = (
            Stage(o, u.varied(**settings)) for o, u in (self.stage, *self.batch_stages)
        )
        return self._replace(stage=stage, batch_stages=tuple(stages))

    @property
    def work(self) -> float:
        """About how many operations one step takes. An epoch goes over the data twice."""
        whole = self.stage.objective.work
        if not self.batch_stages:
            return whole + self.stage.update.work
        objective, update = self.batch_stages[0]
        batches = len(self.data[0]) / objective.value.program.inputs[1].shape[0]
        return float(whole + batches * (objective.work + update.work))


def make_plan(task: Task, method: Method) -> Plan | None:
    """None if the function or the method can only run in a Python loop."""
    objective, batches = task.objective, task.batches
    if objective.traced is None or (task.validation and task.validation.traced is None):
        return None
    if (update := method.compiled(objective.x, objective.traced)) is None:
        return None
    stages = []
    for size in batches.sizes if batches.are_partial else ():
        rows = tuple(array[:size] for array in batches.data)
        if (on_batch := objective.traced_on(rows)) is None:
            return None
        own = (
            method.compiled(objective.x, on_batch, *rows)
            if method.searches(objective.x)
            else update
        )
        stages.append(Stage(on_batch, own or update))
    held_out = task.validation.traced if task.validation else None
    validation = held_out.value if held_out else None
    return Plan(
        Stage(objective.traced, update), tuple(stages), batches.data if stages else (), validation
    )
