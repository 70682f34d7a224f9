"""`torch.optim`, as a method for `compare`."""

import dataclasses
import importlib.util
from typing import Any

import jax
import numpy as np

from gdjax.inputs import Array, Function, Point, flatten, match_name, unflatten
from gdjax.studies.frameworks.track import ForeignMethod, Track


def has_torch() -> bool:
    return importlib.util.find_spec("torch") is not None


@dataclasses.dataclass(frozen=True)
class TorchOptimizer(ForeignMethod):
    name: str
    arguments: dict[str, Any]
    scheduler: Function | None

    def with_learning_rate(self, rate: float) -> "TorchOptimizer | None":
        if self.name == "LBFGS":
            return None
        return dataclasses.replace(self, arguments=self.arguments | {"lr": rate})

    def _stepper(self, x: Point) -> tuple[Array, Array, Function]:
        """A flat point and gradient that share memory with torch's tensors, and one step."""
        import torch

        point = flatten(x).copy()
        gradient = np.zeros_like(point)
        tensors = [torch.from_numpy(leaf) for leaf in jax.tree.leaves(unflatten(point, x))]
        for tensor, slope in zip(tensors, jax.tree.leaves(unflatten(gradient, x)), strict=True):
            tensor.requires_grad_().grad = torch.from_numpy(slope)
        optimizer = getattr(torch.optim, self.name)(tensors, **self.arguments)
        schedule = None if self.scheduler is None else self.scheduler(optimizer)

        def step(evaluate: Function) -> None:
            value = optimizer.step(evaluate)
            if isinstance(schedule, torch.optim.lr_scheduler.ReduceLROnPlateau):
                schedule.step(value)
            elif schedule is not None:
                schedule.step()

        return point, gradient, step

    def drive(self, track: Track) -> str:
        point, gradient, step = self._stepper(track.like)
        searches = self.name == "LBFGS"

        def evaluate() -> float:
            gradient[:] = track.gradient(point)
            return track.value(point)

        while track.arrive(point, stop_at_tol=searches):
            before = point.copy() if searches else None
            step(evaluate)
            if searches and (before == point).all():
                return "torch stopped: its own tolerance_grad or tolerance_change was met."
        return ""

    def replay(self, x: Point, values: Array, gradients: Array) -> Array:
        if self.name == "LBFGS":
            return None
        point, gradient, step = self._stepper(x)
        path = [point.copy()]
        for value, given in zip(values, gradients, strict=True):
            gradient[:] = given
            step(lambda value=value: value)
            path.append(point.copy())
        return np.array(path)


def torch_optimizer(
    name: str, *, scheduler: Function | None = None, **arguments: Any
) -> TorchOptimizer:
    """`torch.optim.<name>(parameters, **arguments)`.

    `scheduler` takes that optimizer and returns a scheduler, which advances after each step.
    """
    if not has_torch():
        raise ModuleNotFoundError(
            'torch is not installed. In the gdjax folder, run: pip install ".[torch]"'
        )
    import torch

    names = [
        n for n, kind in vars(torch.optim).items() if isinstance(kind, type) and n != "Optimizer"
    ]
    method = TorchOptimizer(match_name(name, names, "torch optimizer"), arguments, scheduler)
    method._stepper(np.zeros((1, 1)))  # torch refuses bad arguments now, not in mid-race
    return method
