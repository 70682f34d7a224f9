"""The one search over learning rates, which `compare` and `diagnose` share."""

from collections.abc import Sequence

import numpy as np

from gdjax._runtime.progress import Progress
from gdjax._types import Vector
from gdjax.cells import run_cells
from gdjax.methods import Method
from gdjax.objective import Objective
from gdjax.ranking import Cells, best_of, median
from gdjax.reference.budget import Budget
from gdjax.reference.landscape import Landscape
from gdjax.reference.layers import is_network
from gdjax.status import CONVERGED, DIVERGED, UNFINISHED
from gdjax.task import Task


def try_rates(task: Task, method: Method, rates: Vector, seeds: Sequence[int] = ()) -> Cells:
    """Every cell runs to the end, so that those which arrive and stay come out ahead.

    With seeds, each rate is tried on each of them, and the rate changes slowest.
    """
    settings = method.setting_for(np.repeat(np.asarray(rates, float), len(seeds) or 1))
    settings |= {"seed": np.tile(seeds, len(rates))} if seeds else {}
    return run_cells(task, method, settings, stop_at_tol=False)


def best_rate(task: Task, method: Method, rates: Vector, seeds: Sequence[int] = ()) -> float:
    scores = checked_scores(task, method, try_rates(task, method, rates, seeds))
    return float(rates[best_of(median(scores.reshape(2, len(rates), -1), axis=2))])


def _rises_on_the_way(objective: Objective, x: Vector) -> bool:
    """Whether f climbs anywhere on the line from the start to x, as it does beside a pole."""
    move = x - objective.start

    def look(share: float) -> tuple[float, float, float]:
        value, gradient = objective.evaluate((objective.start + share * move).astype(x.dtype))
        return share, value, gradient @ move

    seen = [look(share) for share in (0, *np.geomspace(1e-15, 1, 16))]
    for _ in range(24):  # A pole is narrow. It is where the slopes explain the fall the least.
        shares, values, slopes = np.transpose(sorted(seen))
        rounding = 100 * objective.eps * abs(values[1:])
        if not ((slopes < 0).all() and (np.diff(values) <= rounding).all()):
            return True
        misses = abs(np.diff(values) - np.diff(shares) * (slopes[1:] + slopes[:-1]) / 2)
        seen.append(look(shares[misses.argmax() :][:2].mean()))
    return False


def checked_scores(task: Task, method: Method, cells: Cells) -> Vector:
    """The cells' scores, with no credit for a low value beyond a pole, where f has no bottom.

    That takes a search with Newton's method, so it is made only if the leader is suspect.
    """
    scores = cells.scores()
    leader, objective = best_of(scores), task.objective
    is_suspect = cells.status_codes[leader] == UNFINISHED and cells.slides_on(leader)
    if not is_suspect or objective.is_random or is_network(objective.x):
        return scores
    landscape, x = Landscape(objective, None, Budget(task, method)), cells.x[leader]
    try:
        with np.errstate(all="ignore"), Progress(1):  # the search then draws no bar of its own
            is_behind_a_wall = landscape.is_dense and _rises_on_the_way(objective, x)
            if not (is_behind_a_wall and landscape.has_run_off(cells.values[leader], x)):
                return scores
    except Exception:  # f may refuse points that no cell went to, and the cells still stand
        return scores
    beyond = landscape.is_beyond_the_minimum(cells.values) & (cells.status_codes != CONVERGED)
    codes = np.where(beyond, DIVERGED, cells.status_codes)
    return scores if (codes == DIVERGED).all() else cells._replace(status_codes=codes).scores()
